import socket
import subprocess
import sys

import pytest


@pytest.mark.parametrize("is_pid_received", [False, True])
def test_actor_host_exits_during_launch_prints_nothing(is_pid_received):
    host_socket, actor_socket = socket.socketpair()
    with host_socket, actor_socket:
        if not is_pid_received:
            host_socket.close()
        command = [sys.executable, "-m", "yak.actors.process.main", str(actor_socket.fileno())]
        with subprocess.Popen(command, pass_fds=[actor_socket.fileno()], stderr=subprocess.PIPE) as actor:
            if is_pid_received:
                assert int(host_socket.recv(64)) == actor.pid
                host_socket.close()
            assert actor.communicate(timeout=30)[1] == b""
