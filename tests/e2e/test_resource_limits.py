"""Clients that disconnect or open too many connections, and commands that hide from the host."""

import json
import socket
import sys
from contextlib import ExitStack

import psutil
import pytest
import zmq
from msgspec import msgpack

from tests.support.host import build_message, get_task_state, is_process_alive, wait_until
from tests.support.model_server import Barrier, TextReply, call_shell
from yak.wire.protocol.control import CONTROL_SOCKET, CallAgent, ControlRequest, GetStatus
from yak.wire.protocol.operations import SendMessage, SubscribeToTask
from yak.wire.state.paths import HostPaths
from yak.wire.version import BUILD_ID

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="It needs `prlimit` or `setsid`.")


def get_control_address(host):
    return HostPaths.locate(None, None, host.env).get_socket_address(CONTROL_SOCKET)


def count_open_calls(host):
    lines = host.http.get("/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith("yakd_calls_open "))


def open_post(host, path, body):
    """Send `body` to `path`, and return the socket without reading the response."""
    content = json.dumps(body)
    connection = socket.create_connection(("127.0.0.1", host.port))
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{host.port}\r\nA2A-Version: 1.0\r\n"
        f"Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(content)}\r\n\r\n{content}".encode()
    )
    return connection


def test_calls_of_disconnected_clients_are_dropped_and_their_tasks_continue(copilot_host, model):
    host = copilot_host
    host.add_agent("app")
    barrier = Barrier()
    task_id = host.send("app", model.add_script("ponder", [barrier, TextReply("Done.")]), wait=False)["id"]
    assert barrier.reached.wait(60)
    follow_task = {"name": "follow_task", "arguments": {"agent": "app", "task": task_id}}
    with ExitStack() as clients:
        context = zmq.Context()
        clients.callback(context.destroy, linger=0)
        dealer = clients.enter_context(context.socket(zmq.DEALER))
        dealer.connect(get_control_address(host))
        for command in (
            CallAgent("app", SubscribeToTask(task_id), streamed=True),
            CallAgent("app", SendMessage(json.dumps({"message": build_message("hello")}).encode())),
        ):
            dealer.send_multipart([BUILD_ID.encode(), msgpack.encode(ControlRequest(1, command))])
        for path, body in {
            "/agents/app/message:send": {"message": build_message("hello")},
            "/agents/app/message:stream": {"message": build_message("hello")},
            "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": follow_task},
        }.items():
            clients.enter_context(open_post(host, path, body))
        clients.enter_context(host.http.stream("GET", f"/ui/api/overview?agent=app&task={task_id}"))
        wait_until(lambda: count_open_calls(host) >= 6)
    with host.http.stream("GET", f"/agents/app/tasks/{task_id}:subscribe") as response:
        wait_until(lambda: count_open_calls(host) == 1 and host.get_agent("app")["queued"] == 3)
        barrier.release.set()
        assert "TASK_STATE_COMPLETED" in response.read().decode()
    wait_until(
        lambda: list(map(get_task_state, host.http.get("/agents/app/tasks").json()["tasks"])) == ["COMPLETED"] * 4
    )


@linux_only
def test_host_survives_more_connections_than_it_has_descriptors(host):
    host.add_agent("app", "--backend", "echo")
    host.process.rlimit(psutil.RLIMIT_NOFILE, (256, 256))
    with ExitStack() as clients:
        connections = [
            clients.enter_context(socket.create_connection(("127.0.0.1", host.port), 20)) for _ in range(400)
        ]
        assert b"too many open connections" in connections[-1].recv(1000)
        assert host.run_program("yakctl", "run", "--agent", "app", "hello").stdout.startswith("hello")
        for _ in range(300):
            connection = clients.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(get_control_address(host).removeprefix("ipc://"))
            connection.recv(1)  # ZeroMQ's greeting
            wait_until(lambda: host.process.num_fds() < 230)
    wait_until(lambda: host.process.num_fds() < 100)
    assert host.call_control(GetStatus())["pid"] == host.process.pid
    assert get_task_state(host.send("app", "hello")) == "COMPLETED"
    assert host.run_program("yakctl", "logs").stdout.count("Refusing") == 2


@linux_only
def test_stop_kills_an_orphan_that_has_cleared_its_environment(copilot_host, model):
    workspace = copilot_host.add_agent("app", "--policy", "open")
    orphan = "setsid env -i /bin/sh -c 'echo $$ >pid; exec /bin/sleep 60'"
    command = f"({orphan} >/dev/null 2>&1 &); until [ -s pid ]; do sleep 0.01; done"
    task = copilot_host.send("app", model.add_script("detach", call_shell(command), TextReply("Done.")))
    assert get_task_state(task) == "COMPLETED"
    pid = int((workspace / "pid").read_text())
    assert is_process_alive(pid)
    copilot_host.stop()
    wait_until(lambda: not is_process_alive(pid))
