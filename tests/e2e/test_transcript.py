"""Transcripts and progress lines, with the real runtime."""

import json
import sys

import psutil

from tests.support.host import BIN_DIRECTORY, get_result_text, get_task_state, wait_until
from tests.support.model_server import ReasoningReply, TextReply, ToolCall, call_shell, echo_tool_result

SECRET = "kq7Zr2vXw9Lm4Tb8Hs3d"
DONE = TextReply("Done.")


def get_transcript(agent, task):
    return agent.run_slash_command(f"/transcript {task['id']}")["transcript"]


def list_outcomes(entries):
    return [(entry["tool"], entry["status"], entry["exitCode"]) for entry in entries]


def start_blocking_command(agent):
    """Start a task whose command runs until it is killed, and return it once its output is in the transcript."""
    task = agent.run_task(call_shell("echo started; sleep 600"), DONE, wait=False)
    (entry,) = wait_until(lambda: [entry for entry in get_transcript(agent, task) if entry["output"]])
    assert (entry["status"], entry["output"]) == ("running", "started\n")
    return task


def test_run_names_each_call_and_show_lists_them_with_the_checks(create_agent):
    agent = create_agent("--policy", "open", "--check", "echo checked", files={".env": f"DB_PASS={SECRET}\n"})
    prompt = agent.add_script(
        [ReasoningReply("private thought"), call_shell("cat .env\nprintf '\033[2J'; exit 3")],
        call_shell("seq 100000"),
        ToolCall("create", path=f"{agent.workspace}/new.txt", file_text="text"),
        ToolCall("view", path=f"{agent.workspace}/missing.txt"),
        call_shell("echo [yakd-redacted:A.123456]"),
        DONE,
    )
    result = agent.host.run_program("yakctl", "run", "--accept", "test -f new.txt", prompt, cwd=agent.workspace)
    assert "· Running command: cat .env printf '\\x1b[2J'; exit 3\n" in result.stderr
    assert "· Creating file: new.txt\n" in result.stderr
    (task,) = agent.run_yakctl_json("tasks")
    entries = agent.run_yakctl_json("show", task["id"], "--transcript")
    calls = [entry for entry in entries if entry["source"] == "model"]
    assert list_outcomes(calls) == [
        ("bash", "failed", 3),
        ("bash", "completed", 0),
        ("create", "completed", None),
        ("view", "failed", None),
        ("bash", "refused", None),
    ]
    assert calls[0]["output"].startswith("DB_PASS=[yakd-redacted:")
    full_output = "".join(f"{number}\n" for number in range(1, 100_001))
    assert calls[1]["output"] == full_output[calls[1]["omittedCharacters"] :] == full_output[-2000:]
    assert calls[2]["path"] == "new.txt"
    host_commands = [(entry["tool"], entry["command"]) for entry in entries if entry["source"] == "host"]
    assert host_commands == [
        ("baseline-check", "echo checked"),
        ("check", "echo checked"),
        ("acceptance", "test -f new.txt"),
    ]
    text = agent.host.run_program("yakctl", "show", task["id"], "--transcript", cwd=agent.workspace).stdout
    assert "  $ seq 100000\n  [586,895 characters of output dropped]\n" in text
    assert text == agent.send("/transcript")["parts"][0]["text"] + "\n"
    for private_text in (SECRET, "private thought"):
        assert private_text not in json.dumps([entries, task])


def test_background_commands_and_sub_agents_are_recorded(create_agent):
    agent = create_agent("--policy", "open")
    sub_agent_prompt = agent.add_script(call_shell("echo nested"), DONE)
    task = agent.run_task(
        call_shell("until [ -e .git/go ]; do sleep 0.05; done; echo late; exit 4", mode="async", shellId="late"),
        call_shell("touch .git/go"),
        ToolCall("read_bash", shellId="late", delay=20),
        call_shell("sleep 600", mode="async", shellId="server"),
        ToolCall("stop_bash", shellId="server"),
        ToolCall("task", agent_type="general-purpose", name="nested", description="Nest", prompt=sub_agent_prompt),
        DONE,
    )
    entries = [entry for entry in get_transcript(agent, task) if entry["tool"] == "bash"]
    assert [(entry["source"], entry["status"], entry["exitCode"], entry["output"]) for entry in entries] == [
        ("model", "failed", 4, "late\n"),
        ("model", "completed", 0, ""),
        ("model", "canceled", None, ""),
        ("sub-agent", "completed", 0, "nested\n"),
    ]


def test_approved_read_stays_masked_and_denied_call_is_marked(create_agent):
    agent = create_agent("--policy", "ask", files={".env": f"DB_PASS={SECRET}\n"})
    task = agent.run_task(call_shell("cat .env"), echo_tool_result)
    assert list_outcomes(get_transcript(agent, task)) == [("bash", "waiting", None)]
    assert get_task_state(agent.send("approve", taskId=task["id"])) == "COMPLETED"
    assert SECRET in agent.model.get_last_request().text
    assert get_transcript(agent, task)[-1]["output"].startswith("DB_PASS=[yakd-redacted:")

    task = agent.run_task(call_shell("touch denied"), DONE)
    agent.send("deny", taskId=task["id"])
    (entry,) = get_transcript(agent, task)
    assert (entry["command"], entry["status"], entry["exitCode"]) == ("touch denied", "denied", None)


def test_worktree_setup_and_denied_host_command_are_recorded(create_agent):
    agent = create_agent("--worktree-setup", "echo prepared")
    arguments = ("run", "--worktree", "--accept", "git push nowhere", agent.add_script(call_shell("touch new"), DONE))
    task = agent.run_yakctl_json(*arguments, expect=3)
    agent.run_yakctl_json("reply", task["id"], "n", expect=None)
    entries = [entry for entry in get_transcript(agent, task) if entry["source"] == "host"]
    assert list_outcomes(entries) == [("worktree-setup", "completed", 0), ("host-command", "denied", None)]
    assert [entry["command"] for entry in entries] == ["echo prepared", "git push nowhere"]
    assert entries[0]["output"] == "prepared\n"


def test_cancel_and_kill_mark_the_running_call_and_keep_its_output(create_agent):
    agent = create_agent("--policy", "open")
    task = start_blocking_command(agent)
    agent.cancel_task(task)
    assert list_outcomes(get_transcript(agent, task)) == [("bash", "canceled", None)]

    task = start_blocking_command(agent)
    psutil.Process(agent.host.get_agent(agent.id)["pid"]).kill()
    agent.wait_for_state(task, "FAILED")
    (entry,) = get_transcript(agent, task)
    assert (entry["status"], entry["output"]) == ("interrupted", "started\n")


def test_agent_shell_gets_no_arguments_or_output(create_agent):
    agent = create_agent("--policy", "open")
    task = agent.run_task(call_shell("echo private-argument"), DONE)
    assert "Running command: echo private-argument" in json.dumps(agent.get_task(task))
    yakctl = BIN_DIRECTORY / "yakctl"
    options = f"--json -a {agent.id}"
    fetch_task = (
        "import urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open("
        f"r.Request('{agent.host.url}/agents/{agent.id}/tasks/{task['id']}', headers={{'A2A-Version': '1.0'}})).read())"
    )
    commands = [
        f"{yakctl} show {task['id']} {options}",
        f"{yakctl} tasks {options}",
        f'{sys.executable} -c "{fetch_task}"',
    ]
    prefix = f"YAK_HOME={agent.host.state_directory}"
    for command in commands:
        output = get_result_text(agent.run_task(call_shell(f"{prefix} {command}"), echo_tool_result))
        assert "Running command" in output
        assert "private-argument" not in output
    command = f"{prefix} {yakctl} show {task['id']} --transcript {options}"
    assert "Only a person" in get_result_text(agent.run_task(call_shell(command), echo_tool_result))
