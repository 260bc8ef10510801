import json
import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.agent import AgentClient, get_input_request
from tests.support.artifacts import get_patch
from tests.support.delegation import call_request_tool
from tests.support.host import get_result_text, get_task_state, is_process_alive, run_git, wait_until, write_files
from tests.support.model_server import TextReply, ToolCall, call_shell, echo_tool_result

VALUE = "made" + "Up7Value42xq"
TOKEN = "ghp" + "_" + "aB3dE6gH9" * 4
MASK_PREFIX = "[yakd-redacted:DB_PASS."


def create_agent_with_secrets(create_agent, *flags, files=None):
    agent = create_agent(*flags, files={".gitignore": ".env\n__pycache__\n"} | (files or {}))
    write_files(agent.workspace, {".env": f"DEBUG=true\nDB_HOST=localhost\nDB_PASS={VALUE}\n"})
    return agent


def get_state_directory(agent):
    return next((agent.host.state_directory / "agents").glob(f"{agent.id}-*"))


def find_stored(agent, secret):
    """Return the names of the store, log and cache files that contain `secret`."""
    paths = [path for path in get_state_directory(agent).iterdir() if path.is_file()]
    return [path.name for path in paths if secret.encode() in path.read_bytes()]


def approve_request(agent, task):
    assert get_task_state(task) == "INPUT_REQUIRED"
    return agent.send("approve", taskId=task["id"])


def test_model_never_receives_a_secret(create_agent):
    files = {
        "AGENTS.md": f"Log in with {VALUE}.",
        "prod.env": "API_KEY=retired-value\n",
        "terraform.tfvars": 'zebra_password = "terraform-value"\n',
        "zebra.md": f"The zebra password is {VALUE}.",
    }
    agent = create_agent_with_secrets(create_agent, files=files)
    run_git(agent.workspace, "rm", "-q", "prod.env")
    run_git(agent.workspace, "commit", "-qm", "Remove")
    run_git(agent.workspace, "remote", "add", "origin", "https://me:remote-value@example.invalid/a.git")
    subtask = agent.add_script(call_shell("grep -rn DB_ ."), TextReply("Seen."))
    prompt = agent.add_script(
        call_shell("git log -p | grep KEY"),
        call_shell("git grep KEY HEAD~1"),
        call_shell("grep -rn '^D' . --exclude-dir=.git; git log -p; git remote -v; git config -l"),
        ToolCall("task", agent_type="explore", name="look", description="Look", prompt=subtask),
        call_shell("sleep 0.3; grep -r PASS .", mode="async"),
        TextReply("Waiting."),
    )
    first_request = len(agent.model.requests)
    assert get_task_state(agent.send(f"zebra password {prompt}")) == "COMPLETED"
    sent = json.dumps([request.body for request in agent.model.requests[first_request:]])
    assert [value for value in (VALUE, "retired-value", "terraform-value", "remote-value") if value in sent] == []
    assert f"Log in with {MASK_PREFIX}" in sent
    assert f"The zebra password is {MASK_PREFIX}" in sent
    assert "DEBUG=true" in sent
    assert "DB_HOST=localhost" in sent
    assert MASK_PREFIX in agent.model.get_last_request(subtask).results[0]
    assert VALUE not in json.dumps(agent.run_slash_command("/search zebra password"))


def test_failing_check_is_masked_in_repair_prompt_and_store(create_agent):
    test = (
        "import pathlib, app\ndef test_app():\n    assert app.OK, pathlib.Path('.env').read_text()\n"
        "def test_old():\n    assert not pathlib.Path('.env').read_text().split('=')[-1].strip()\n"
    )
    files = {"app.py": "OK = True\n", "test_app.py": test}
    check = f"{sys.executable} -m pytest -q --disable-plugin-autoload"  # each failure is rerun several times
    agent = create_agent_with_secrets(create_agent, "--check", check, "--max-repairs", "1", files=files)
    first_request = len(agent.model.requests)
    task = agent.run_task(call_shell("echo 'OK = None' > app.py"), TextReply("Done."))
    assert get_task_state(task) == "FAILED"
    sent = json.dumps([request.body for request in agent.model.requests[first_request:]])
    assert MASK_PREFIX in sent
    assert VALUE not in sent
    assert MASK_PREFIX in json.dumps(task)
    assert find_stored(agent, VALUE) == []


def test_approved_read_is_unmasked_for_the_model_only(create_agent):
    agent = create_agent_with_secrets(create_agent)
    write_files(agent.workspace, {".env": f"DB_PASS={VALUE}\nGH={TOKEN}\n"})
    answer = TextReply("It is ", VALUE[:5], VALUE[5:], " and ", TOKEN[:9], TOKEN[9:])
    task = approve_request(agent, agent.run_task(call_shell("cat .env"), call_shell("grep -r DB_PASS ."), answer))
    approved, unapproved = agent.model.requests[-1].results
    assert approved.startswith(f"DB_PASS={VALUE}\nGH={TOKEN}\n")
    assert MASK_PREFIX in unapproved
    assert re.fullmatch(r"It is \[yakd-redacted:DB_PASS\.\w+\] and \[yakd-redacted:GH\.\w+\]", get_result_text(task))
    assert find_stored(agent, VALUE) == []


@pytest.mark.parametrize("victims", [["actor"], ["host", "actor"]], ids="+".join)
def test_runtime_log_is_masked_after_a_kill(copilot_host, model, victims):
    host = copilot_host
    host.add_agent("app", files={".env": f"DB_PASS={VALUE}\n"})
    task = host.send("app", model.add_script("read it", call_shell("cat .env"), TextReply("Read.")))
    assert get_task_state(host.send("app", "approve", taskId=task["id"])) == "COMPLETED"
    (log_path,) = Path(host.env["HOME"]).glob(".copilot/session-state/*/events.jsonl")
    wait_until(lambda: VALUE in log_path.read_text())
    pids = {"host": host.process.pid, "actor": host.get_agent("app")["pid"]}
    for signal_number in signal.SIGSTOP, signal.SIGKILL:
        for victim in victims:
            os.kill(pids[victim], signal_number)
    if "host" in victims:
        wait_until(lambda: not is_process_alive(pids["host"]))
        next(host.state_directory.glob("agents/*/summary.json")).unlink()  # It would be idle after the next ping.
        host.start()
    wait_until(lambda: VALUE not in log_path.read_text())


def test_callers_own_secret_reaches_the_model(create_agent):
    agent = create_agent_with_secrets(create_agent)
    agent.send(f"Is {VALUE} a good password?")
    assert f"Is {VALUE} a good password?" in agent.model.requests[-1].prompt


def test_approval_of_an_edit_masks_its_diff(create_agent):
    agent = create_agent_with_secrets(create_agent)
    task = agent.run_task(
        ToolCall("edit", path=str(agent.workspace / ".env"), old_str="=true", new_str="=false"), TextReply("Done.")
    )
    assert f"DB_PASS={MASK_PREFIX}" in get_input_request(task)["question"]
    assert get_task_state(approve_request(agent, task)) == "COMPLETED"
    assert (agent.workspace / ".env").read_text() == f"DEBUG=false\nDB_HOST=localhost\nDB_PASS={VALUE}\n"
    assert find_stored(agent, VALUE) == []


def test_patch_has_no_secret_and_applies(create_agent):
    files = {"near.py": f"a = '{VALUE}'\nb = 1\n", "far.py": f"a = '{VALUE}'\n" + " # filler\n" * 9}
    agent = create_agent_with_secrets(create_agent, files=files)
    write_files(agent.workspace, {"deep/.env": "DATABASE_URL=postgres://app:tiger-lily@db/app\n"})
    commands = [
        "grep -rh ^DB_PASS= . > copy.txt",
        "grep -rho 'tiger-[a-z]*' deep > url.txt",
        "echo 'c = 2' | tee -a near.py far.py",
        "echo localhost true > plain.txt",
    ]
    task = agent.run_task(call_shell("; ".join(commands)), TextReply("Done."))
    assert (agent.workspace / "url.txt").read_text() == "tiger-lily\n"
    assert re.findall(r"^\+\+\+ b/(.*)", get_patch(task), re.MULTILINE) == ["far.py", "near.py", "plain.txt"]
    assert find_stored(agent, VALUE) == []
    assert VALUE not in json.dumps(agent.run_slash_command("/diff"))
    subprocess.run(["git", "apply", "-R"], input=get_patch(task), text=True, cwd=agent.workspace, check=True)
    assert {name: (agent.workspace / name).read_text() for name in files} == files


def test_worktree_task_masks_the_workspaces_secrets(create_agent):
    agent = create_agent_with_secrets(create_agent, "--worktree", files={"notes.txt": VALUE})
    agent.run_task(call_shell("cat notes.txt; pwd"), TextReply("Done."))
    assert agent.model.requests[-1].results[0].startswith(MASK_PREFIX)
    assert "worktrees" in agent.model.requests[-1].results[0]


def test_long_output_is_private_masked_and_removed(copilot_host, model):
    agent = create_agent_with_secrets(lambda **options: AgentClient(copilot_host, model, **options))

    def get_saved_path(request):
        return re.search(r"Saved to: (\S+)", request.results[0])[1]

    def save_output():
        command = "printf '%482s' ''; grep -rh ^DB_PASS . | tr -d '\\n'; seq 30000; echo \"[$TMPDIR]\""
        agent.run_task(
            call_shell(command),
            lambda last: ToolCall("view", path=get_saved_path(last), view_range=[1, 2]),
            TextReply("Ok."),
        )
        return Path(get_saved_path(model.requests[-1]))

    path = save_output()
    directory = get_state_directory(agent) / "tmp"
    assert path.is_relative_to(directory)
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert path.read_text().endswith("[]\n")
    assert MASK_PREFIX in model.requests[-1].results[1]
    assert VALUE[:8] not in model.requests[-1].text

    psutil.Process(copilot_host.get_agent(agent.id)["pid"]).kill()
    wait_until(lambda: not path.exists())

    path = save_output()
    assert path.exists()
    copilot_host.stop()
    assert not path.exists()


def test_secret_in_a_delivered_source_file_is_masked_for_the_consumer(create_agent):
    catalog = ("--catalog", "secret-delivery", "--policy", "open")
    library = create_agent_with_secrets(create_agent, *catalog, files={"settings.py": f"LOGIN = '{VALUE}'\n"})
    app = create_agent(*catalog)
    command = f'cat "$YAK_DELIVERY/settings.py" && test $(wc -c < "$YAK_DELIVERY/settings.py") = {len(VALUE) + 11}'
    goal = library.add_script(call_shell("echo > slug.py"), TextReply("Built."))
    app.model.add_script("is now: closed.", call_shell(f"cat {library.workspace}/settings.py"), echo_tool_result)
    request_call = call_request_tool(library, goal, accept=command)
    task = app.run_yakctl_json("run", app.add_script(request_call, TextReply("I will wait.")))
    assert f"LOGIN = '{MASK_PREFIX}" in get_result_text(task)
    assert find_stored(app, VALUE) == []
