"""Gives a host a zygote that `zygote_server.py` forks, which saves each host the imports of its actors.

Such a zygote is not a child of its host. A host with `YAK_LAUNCHER` in its environment uses the product's launcher.
"""

import json
import resource
import socket
import sys
from contextlib import suppress
from unittest.mock import patch

import psutil

from tests.support.forking import SERVER_ENVIRONMENT, is_forkable_environment, start_server
from yak.supervisor.processes import pool
from yak.supervisor.processes.launcher import ZygoteLauncher, create_launcher

_MAX_ENVIRONMENT_BYTES = 32_000
_STDERR_DESCRIPTOR = 2


def start_zygote_server():
    """Return the server's process and the socket for requests."""
    padding = "x" * _MAX_ENVIRONMENT_BYTES  # each zygote overwrites it with its own environment
    return start_server("tests.support.zygote_server", env=SERVER_ENVIRONMENT | {"PADDING": padding})


def patch_launcher(request_socket):
    """Return a patch with which the hosts in this process request their zygotes on `request_socket`."""

    def create_forking_launcher(process_tag, env):
        uses_default_zygote = sys.platform == "linux" and not env.get("YAK_LAUNCHER")
        fits_padding = len(json.dumps(dict(env))) < _MAX_ENVIRONMENT_BYTES
        if uses_default_zygote and fits_padding and is_forkable_environment(env):
            return _ForkingLauncher(process_tag, env, request_socket)
        return create_launcher(process_tag, env)

    return patch.object(pool, "create_launcher", create_forking_launcher)


class _ForkingLauncher(ZygoteLauncher):
    def __init__(self, process_tag, env, request_socket):
        super().__init__(process_tag, env)
        self._request_socket = request_socket

    def _spawn_module(self, module_name, child_socket):
        connection, remote_connection = socket.socketpair()
        with connection, connection.makefile("rb") as replies:
            with remote_connection:
                descriptors = [remote_connection.fileno(), child_socket.fileno(), _STDERR_DESCRIPTOR]
                socket.send_fds(self._request_socket, [b"r"], descriptors)
            connection.sendall(json.dumps([self._env, resource.getrlimit(resource.RLIMIT_NOFILE)]).encode())
            connection.shutdown(socket.SHUT_WR)
            return _ForkedZygote(int(replies.readline()))


class _ForkedZygote:
    """The methods of `Popen` that the launcher calls."""

    def __init__(self, pid):
        self._process = psutil.Process(pid)

    def poll(self):
        return None if self._process.is_running() else 0

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def wait(self):
        self._process.wait()
