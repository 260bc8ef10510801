"""What the tests' two fork servers share: starting one, and forking it for each request."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

SERVER_ENVIRONMENT = {"LANG": "C.UTF-8"}
_STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "DYLD_")
"""The interpreter reads these variables only when it starts."""
_REQUEST_DESCRIPTOR_COUNT = 3


def is_forkable_environment(env):
    """Return whether an interpreter that is started with `env` is configured as a server's is."""
    startup_variables = {name: value for name, value in env.items() if name.startswith(_STARTUP_VARIABLE_PREFIXES)}
    return startup_variables == SERVER_ENVIRONMENT


def start_server(module_name, *shared_sockets, env=SERVER_ENVIRONMENT):
    """Run `module_name`, and return its process and the socket for requests.

    Its arguments are the descriptors of the other end of that socket and of `shared_sockets`.
    """
    request_socket, server_socket = socket.socketpair()
    with server_socket:
        descriptors = [inherited.fileno() for inherited in (server_socket, *shared_sockets)]
        command = [sys.executable, "-m", module_name, *map(str, descriptors)]
        checkout = Path(__file__).parents[2]
        process = subprocess.Popen(command, env=env, cwd=checkout, pass_fds=descriptors, stdin=subprocess.DEVNULL)
    return process, request_socket


def fork_for_each_request(server_socket):
    """Return the descriptors of a request in a new process. Exit once `server_socket` is closed."""
    del sys.path[0]  # the checkout, which the installed programs do not search
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the children
    while descriptors := socket.recv_fds(server_socket, 1, _REQUEST_DESCRIPTOR_COUNT)[1]:
        if not os.fork():
            server_socket.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def redirect_streams(*descriptors):
    """Make the three `descriptors` the standard input, output and error, and close them."""
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
