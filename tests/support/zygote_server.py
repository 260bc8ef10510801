"""A server that has imported all that a zygote loads, and forks one for each host. `zygote_launcher.py` calls it."""

import ctypes
import json
import os
import resource
import socket
import sys
import uuid
from pathlib import Path
from typing import get_args

from tests.support.forking import fork_for_each_request, redirect_streams
from yak.actors.process.main import block_unused_imports
from yak.wire.protocol.history_feed import HISTORY_READER_MODULE
from yak.wire.protocol.script_worker import SCRIPT_WORKER_MODULE
from yak.wire.settings import BackendName
from yak.wire.system.processes import PROCESS_TAG_VARIABLE
lazy from yak.actors.process.zygote import serve_fork_requests

_ENV_START_INDEX = 47
"""The index of `env_start` among the fields after the name in /proc/PID/stat. `env_end` follows it."""


def _import_actor_modules():
    """Serve a preload request for each backend and worker, as a zygote does."""
    os.environ[PROCESS_TAG_VARIABLE] = f"{uuid.uuid4()}/"  # the zygote ends by killing the processes with its tag
    host_socket, zygote_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with host_socket:
        for name in *get_args(BackendName), SCRIPT_WORKER_MODULE, HISTORY_READER_MODULE:
            host_socket.send(name.encode())
    with zygote_socket:
        serve_fork_requests(zygote_socket)


def _replace_environment(env):
    """Make `env` the environment, also in /proc, where a host and the tests look for its actors."""
    os.environ.clear()
    os.environ.update(env)
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    start_address, end_address = map(int, fields[_ENV_START_INDEX : _ENV_START_INDEX + 2])
    initial_environment = (ctypes.c_char * (end_address - start_address)).from_address(start_address)
    assignments = os.fsencode("".join(f"{name}={value}\0" for name, value in env.items()))
    initial_environment.raw = assignments.ljust(len(initial_environment), b"\0")


def _run_zygote(connection_descriptor, host_descriptor, stderr_descriptor):
    """Give this process the state of a zygote that the caller has spawned, reply with its pid, and serve the host."""
    os.setsid()
    os.chdir("/")
    redirect_streams(os.open(os.devnull, os.O_RDONLY), os.open(os.devnull, os.O_WRONLY), stderr_descriptor)
    with open(connection_descriptor) as request:
        env, open_file_limits = json.load(request)
        _replace_environment(env)
        resource.setrlimit(resource.RLIMIT_NOFILE, open_file_limits)
        os.write(connection_descriptor, b"%d\n" % os.getpid())
    serve_fork_requests(socket.socket(fileno=host_descriptor))
    os._exit(0)


if __name__ == "__main__" and sys.platform == "linux":  # no other system has a zygote
    block_unused_imports()
    _import_actor_modules()
    _run_zygote(*fork_for_each_request(socket.socket(fileno=int(sys.argv[1]))))
