"""A fork server that has imported everything an actor needs, and so starts one in milliseconds. Linux only."""

import gc
import os
import signal
import socket
import sys

import psutil

from yak.actors.process.main import block_unused_imports
from yak.actors.process.preloading import load_entry_point, preload_actor
from yak.wire.system.import_guard import install_import_guard
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, find_tagged_processes, kill_tagged_processes

_ORPHAN_TIMEOUT_SECONDS = 3.0


def serve_fork_requests(host_socket: socket.socket) -> None:
    """Fork an actor for each backend name and liveness socket received on `host_socket`, until the host closes it."""
    gc.disable()  # imports make little garbage, and a collection in an actor would copy every page that it visits
    preload_actor()
    install_import_guard("actors", "wire")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps; the supervisor watches the liveness sockets
    while True:
        backend_name, descriptors, _, _ = socket.recv_fds(host_socket, 64, 1)
        if not backend_name:
            break
        run_process = load_entry_point(backend_name.decode())
        gc.freeze()
        for descriptor in descriptors:
            if not os.fork():
                host_socket.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.setsid()
                gc.enable()
                run_process(descriptor)
            os.close(descriptor)
    # The host was killed. Healthy actors stop by themselves; this is for those that cannot.
    psutil.wait_procs(find_tagged_processes(os.environ[PROCESS_TAG_VARIABLE]), _ORPHAN_TIMEOUT_SECONDS)
    kill_tagged_processes(os.environ[PROCESS_TAG_VARIABLE])


if __name__ == "__main__":
    block_unused_imports()
    serve_fork_requests(socket.socket(fileno=int(sys.argv[1])))
