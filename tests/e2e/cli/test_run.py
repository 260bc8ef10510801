"""`yakctl run`, `ask`, `tasks`, `show` and `cancel` for one agent."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.agent import AgentClient
from tests.support.host import create_repository, get_result_text, get_task_state
from tests.support.model_server import Barrier, HttpError, TextReply, call_shell
from yak.wire.protocol.operations import MAX_REQUEST_BYTES

PIPED_OUTPUT = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(scope="module")
def echo_workspace(module_host):
    return module_host.add_agent("echo", "--backend", "echo", files={"src/deep/a.txt": "a"})


def test_run_selects_the_innermost_workspace(module_host, echo_workspace):
    inner_workspace = module_host.add_agent("echo/src/inner", "--backend", "echo")
    output = module_host.run_program("yakctl", "ask", "outer", "one", cwd=echo_workspace / "src/deep").stdout
    assert output == "outer one\n"
    task = module_host.run_yakctl_json("run", "inner one", cwd=inner_workspace)
    assert (get_task_state(task), get_result_text(task)) == ("COMPLETED", "inner one")
    assert module_host.run_yakctl_json("tasks", "-a", "inner") == [task]
    assert "--agent" in module_host.run_program("yakctl", "run", "lost", expect=5).stderr


def test_stdin_with_a_bom_and_crlf_is_read_and_the_answer_is_plain_text(module_host, echo_workspace):
    text = "\ufeff[red]café\x1b]0;title\x07\x1b[2J\r\nend\r\n"
    assert module_host.run_program("yakctl", "run", "-", input=text, cwd=echo_workspace).stdout == "[red]café\nend\n"


def test_oversized_text_is_rejected(module_host, echo_workspace):
    for size in (MAX_REQUEST_BYTES, MAX_REQUEST_BYTES + 1):
        error = module_host.run_yakctl_json("run", "-", input="x" * size, cwd=echo_workspace, expect=2)["error"]
        assert error["reason"] == "TOO_LARGE"


def test_slash_command_prints_its_message(module_host, echo_workspace):
    assert "/status" in module_host.run_program("yakctl", "run", "/help", cwd=echo_workspace).stdout
    assert module_host.run_yakctl_json("run", "/help", cwd=echo_workspace)["role"] == "ROLE_AGENT"


def test_tasks_are_paginated_and_selected_by_id_suffix(module_host):
    workspace = module_host.add_agent("busy", "--backend", "echo")
    task_ids = [module_host.send("busy", f"job {number}")["id"] for number in range(105)]
    assert sorted(task["id"] for task in module_host.run_yakctl_json("tasks", cwd=workspace)) == sorted(task_ids)

    table = module_host.run_program("yakctl", "tasks", "--limit", "2", cwd=workspace)
    _, newest_row, _ = table.stdout.splitlines()
    assert newest_row.startswith(task_ids[-1][-8:])
    assert "job 104" in newest_row
    assert "2 of 105" in table.stderr

    assert module_host.run_yakctl_json("show", task_ids[0][-8:], cwd=workspace)["id"] == task_ids[0]
    assert "Result:\njob 0" in module_host.run_program("yakctl", "show", task_ids[0], cwd=workspace).stdout
    last_characters = [task_id[-1] for task_id in task_ids]
    module_host.run_yakctl_json("show", max(last_characters, key=last_characters.count), cwd=workspace, expect=2)
    module_host.run_yakctl_json("show", "nothing", cwd=workspace, expect=5)
    module_host.run_yakctl_json("cancel", task_ids[0][-8:], cwd=workspace, expect=4)


def test_run_starts_the_host_and_registers_the_repository_under_an_unused_id(
    unstarted_host, copilot_runtime_path, model
):
    unstarted_host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), **model.env}
    first_workspace = create_repository(unstarted_host.root / "a/shop", {"src/a.txt": "a"})
    second_workspace = create_repository(unstarted_host.root / "b/shop")
    prompt = model.add_script(
        "look around", [TextReply("Let me ", "look."), call_shell("ls")], TextReply("One ", "file.")
    )

    result = unstarted_host.run_program("yakctl", "run", prompt, cwd=first_workspace / "src")
    assert result.stdout == "One file.\n"
    assert "Started the host" in result.stderr
    assert f"Registered {first_workspace}" in result.stderr
    assert "Let me look." in result.stderr

    failed_result = unstarted_host.run_program(
        "yakctl", "ask", model.add_script("refuse", HttpError(message="No way.")), cwd=second_workspace, expect=1
    )
    assert failed_result.stdout == ""
    assert "agent shop-2" in failed_result.stderr
    assert "No way." in failed_result.stderr


def script_blocked_turn(agent):
    """Return a barrier, and the `yakctl` arguments for a task whose answer blocks halfway at that barrier."""
    barrier = Barrier()
    prompt = agent.add_script([TextReply("So far"), barrier, TextReply(" so good")])
    return barrier, ["run", prompt, "-a", agent.id]


def test_run_streams_the_answer_to_a_terminal(create_agent):
    agent = create_agent()
    barrier, arguments = script_blocked_turn(agent)
    controller_fd, device_fd = pty.openpty()
    with (
        agent.host.spawn_yakctl(*arguments, stdout=device_fd, stderr=subprocess.PIPE) as process,
        open(controller_fd, "rb", buffering=0) as reader,
    ):
        os.close(device_fd)
        output = b""
        while b"So far" not in output:
            output += reader.read(100)
        barrier.release.set()
        with suppress(OSError):  # Linux reports the end of a terminal's output as EIO
            while chunk := reader.read(100):
                output += chunk
        assert (output, process.wait()) == (b"So far so good\r\n", 0)


def test_ctrl_c_cancels_the_task_and_its_model_request(create_agent):
    agent = create_agent()
    barrier, arguments = script_blocked_turn(agent)
    with agent.host.spawn_yakctl(*arguments, "--json", **PIPED_OUTPUT) as process:
        assert barrier.reached.wait(60)
        process.send_signal(signal.SIGINT)
        assert get_task_state(json.loads(process.communicate()[0])) == "CANCELED"
        assert process.returncode == 130
        assert barrier.dropped.wait(60)


def test_run_fails_if_another_client_cancels_the_task(create_agent):
    agent = create_agent()
    barrier, arguments = script_blocked_turn(agent)
    with agent.host.spawn_yakctl(*arguments, **PIPED_OUTPUT) as process:
        assert barrier.reached.wait(60)
        (task,) = agent.host.run_yakctl_json("tasks", "-a", agent.id, "--limit", "1")
        assert get_task_state(agent.host.run_yakctl_json("cancel", task["id"][-8:], "-a", agent.id)) == "CANCELED"
        assert (process.communicate()[0], process.returncode) == ("", 1)


def test_run_suggests_show_if_the_host_dies(copilot_host, model):
    barrier, arguments = script_blocked_turn(AgentClient(copilot_host, model))
    with copilot_host.spawn_yakctl(*arguments, **PIPED_OUTPUT) as process:
        assert barrier.reached.wait(60)
        copilot_host.process.kill()
        stdout, stderr = process.communicate()
        assert (stdout, process.returncode) == ("", 6)
        assert "yakctl show" in stderr
