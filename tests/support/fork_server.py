"""Runs `yakctl` and `yakd` in processes forked from one interpreter that has already imported them.

Imports take most of the CPU time of a short command and of a host's start, and the tests have thousands of these. Each
still has its own process, environment, working directory and standard streams. /proc shows the server's environment.
"""

import gc
import importlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from tests.support.forking import fork_for_each_request, redirect_streams, start_server
from tests.support.zygote_launcher import patch_launcher, start_zygote_server
from yak.cli.client.daemon import READINESS_FD_VARIABLE
from yak.wire.protocol.frames import CallError, CallResult


class ForkServer:
    """The server's process and the zygote server's, which end with `close`. Any thread may call its methods."""

    def __init__(self):
        self._zygote_server, self.zygote_socket = start_zygote_server()
        self._process, self._socket = start_server(__name__, self.zygote_socket)

    def run_command(self, command, env, cwd):
        """Run `command` with an empty standard input, and return a `CompletedProcess` with its output as text."""
        reply, stdout, stderr = self._send_request(command, env, cwd, is_host=False)
        return subprocess.CompletedProcess(command, int(reply), stdout, stderr)

    def start_host(self, command, env):
        """Start the host that the `yakd start` in `command` would spawn with `--background`, and return its pid."""
        reply, _, stderr = self._send_request([*command, "--detached"], env, "/", is_host=True)
        assert reply, f"the host crashed as it started: {stderr}"
        result = msgspec.json.decode(reply, type=CallResult | CallError)
        assert isinstance(result, CallResult), result
        return json.loads(result.body)["pid"]

    def _send_request(self, command, env, cwd, is_host):
        """Return the reply, which is an exit code or a host's readiness message, and the stdout and stderr so far."""
        connection, remote_connection = socket.socketpair()
        with connection, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            with remote_connection:
                socket.send_fds(self._socket, [b"r"], [file.fileno() for file in (remote_connection, stdout, stderr)])
            connection.sendall(json.dumps([command, env, cwd, is_host], default=os.fspath).encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as replies:
                reply = replies.readline()
            stdout.seek(0)
            stderr.seek(0)
            return reply, stdout.read(), stderr.read()

    def close(self):
        self._socket.close()
        self._process.wait()
        self.zygote_socket.close()
        self._zygote_server.kill()  # a host that a failed test left would keep its socket open
        self._zygote_server.wait()


def _import_programs():
    gc.disable()
    for program in "yakctl", "yakd":
        for modules in importlib.import_module(f"yak.cli.{program}").COMMANDS.values():
            for module in modules:
                importlib.import_module(f"yak.cli.commands.{module}")
    for module in "yak.supervisor.host", "anyio._backends._asyncio", "uvloop":
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _run_request(zygote_socket, connection_descriptor, *output_descriptors):
    """Run the requested program. A host replies by itself, and for any other program a parent sends the exit code."""
    with open(connection_descriptor, closefd=False) as request:
        sys.argv, env, cwd, is_host = json.load(request)
    if is_host:
        os.setsid()
        patch_launcher(zygote_socket).start()
        env[READINESS_FD_VARIABLE] = str(connection_descriptor)
    elif pid := os.fork():
        os.write(connection_descriptor, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    else:
        os.close(connection_descriptor)
    stdin_descriptor, write_descriptor = os.pipe()
    os.close(write_descriptor)
    redirect_streams(stdin_descriptor, *output_descriptors)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    try:
        sys.modules[f"yak.cli.{Path(sys.argv[0]).name}"].main()
    except SystemExit as exit_request:
        sys.stdout.flush()
        os._exit(exit_request.code or 0)  # finalization would copy every page that is shared with the server


if __name__ == "__main__":
    _import_programs()
    server_socket, zygote_socket = (socket.socket(fileno=int(argument)) for argument in sys.argv[1:])
    zygote_socket.set_inheritable(False)
    _run_request(zygote_socket, *fork_for_each_request(server_socket))
