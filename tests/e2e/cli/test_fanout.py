"""`yakctl run` and `ask` with `--catalog` or `--all`."""

import json
import signal
import subprocess

from tests.support.host import BIN_DIRECTORY, get_result_text, get_task_state, wait_until
from tests.support.model_server import Barrier, HttpError, TextReply, ToolCall, call_shell


def test_fan_out_returns_the_result_of_every_selected_agent(host):
    for name in ("one", "two"):
        host.add_agent(name, "--backend", "echo", "--catalog", "pair")
    host.add_agent("three", "--backend", "echo")

    outcomes = host.run_yakctl_json("ask", "--catalog", "pair", "hello")
    assert [(outcome["agent"], get_result_text(outcome["task"])) for outcome in outcomes] == [
        ("one", "hello"),
        ("two", "hello"),
    ]
    result = host.run_program("yakctl", "run", "--all", "hello")
    assert result.stdout.count(": completed\nhello\n") == 3
    assert result.stderr == "3 completed\n"
    assert "only one of" in host.run_program("yakctl", "run", "--all", "-a", "one", "hello", expect=2).stderr
    host.run_program("yakctl", "run", "--catalog", "absent", "hello", expect=5)


def test_failure_or_question_does_not_block_the_other_agents(shared_host):
    host, model = shared_host
    for name in ("asks", "breaks", "writes"):
        host.add_agent(name, "--check", "true", "--catalog", "mixed")

    def reply_by_agent(request):
        if "repos/asks" in request.system:
            return ToolCall("ask_user", question="Which year?")
        return HttpError() if "repos/breaks" in request.system else call_shell("echo 2027 > YEAR")

    prompt = model.add_script("set the year", reply_by_agent, TextReply("Set."))
    output = host.run_program("yakctl", "run", "--catalog", "mixed", "--jobs", "1", prompt, expect=1).stdout
    question_section, failure_section, success_section = output.split("## ")[1:]

    assert "Which year?" in question_section
    assert "yakctl reply" in question_section
    assert failure_section.startswith("breaks: failed")
    assert "The script refuses this." in failure_section
    assert success_section.startswith("writes: completed (verified)\nSet.")
    assert "added    YEAR" in success_section


def test_jobs_limits_concurrency_and_ctrl_c_cancels_the_started_tasks(copilot_host, model):
    host = copilot_host
    host.register_agents(["a", "b", "c"])
    prompt = model.add_script("think it over", Barrier())
    command = [BIN_DIRECTORY / "yakctl", "run", "--all", "--jobs", "2", "--json", prompt]
    with subprocess.Popen(command, env=host.env, stdout=subprocess.PIPE) as process:
        wait_until(lambda: len(model.requests) == 2)
        process.send_signal(signal.SIGINT)
        first, second, third = json.load(process.stdout)

    assert process.returncode == 130
    assert [get_task_state(first["task"]), get_task_state(second["task"])] == ["CANCELED", "CANCELED"]
    assert "Nothing was sent" in third["error"]["message"]
    assert host.run_yakctl_json("tasks", "-a", "c") == []


def test_task_blocked_on_a_decision_is_reported_and_left_open(create_agent):
    app = create_agent("--catalog", "deciding")
    decision = ToolCall("yak_request", type="decision", title="A name", goal="Which name?", options=["yak", "gnu"])
    prompt = app.add_script(decision, TextReply("I will wait."))
    output = app.host.run_program("yakctl", "run", "--catalog", "deciding", prompt, expect=3, timeout=60).stdout
    assert output.startswith(f"## {app.id}: held up")
    assert "Which name?" in output
    app.cancel_task(*app.run_yakctl_json("tasks"))
