"""What a user gets from every backend that runs a model. The real programs run, and only the model is scripted."""

import json
import shlex
from datetime import UTC, datetime

import pytest

from tests.support.agent import AgentClient, get_input_request
from tests.support.agent_programs import DUMMY_KEY, build_agent_environment
from tests.support.host import (
    HostProcess,
    get_result_text,
    get_status_text,
    get_task_state,
    is_process_alive,
    run_git,
    wait_until,
    write_files,
)
from tests.support.model_server import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    FakeModelServer,
    TextReply,
    ToolCall,
    call_shell,
    echo_tool_result,
)

BACKENDS = ["copilot", "claude", "codex"]
EXIT_INPUT_REQUIRED = 3
SECRET = "correct-horse-battery-staple-91"
DONE = TextReply("Done.")
FILES = {
    ".gitignore": ".env\nsettings.txt\n",
    "AGENTS.md": "Indent with seven spaces.\n",
    "value.txt": "valid 1\n",
    "print_settings.sh": "cat settings.txt; env; exit 3\n",
}
OPAQUE_COMMAND = 'eval "$(echo touch) {}"'
"""The policy cannot tell what this runs, so it asks."""


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="module")
def backend_host(backend, tmp_path_factory, copilot_runtime_path):
    root = tmp_path_factory.mktemp(backend)
    with FakeModelServer() as model:
        if backend == "copilot":
            env = model.env | {"COPILOT_CLI_PATH": str(copilot_runtime_path), "COPILOT_PROVIDER_API_KEY": DUMMY_KEY}
        else:
            env = build_agent_environment(backend, root / "home", model.origin)
        write_files(root / "home", {".gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})
        host = HostProcess(root, **env)
        try:
            yield host.start("--max-awake", "2"), model
        finally:
            host.close()
        wait_until(lambda: not host.list_processes())


@pytest.fixture(scope="module")
def agent(backend, backend_host):
    """Return an agent with the default policy. The tests share it, and so its process and its conversation."""
    client = AgentClient(*backend_host, "--backend", backend, "--check", "grep -q ^valid value.txt", files=FILES)
    write_files(client.workspace, dict.fromkeys([".env", "settings.txt"], f"DB_PASSWORD={SECRET}\n"))
    return client


def run_task(agent, *replies, flags=(), command="run", expect=0):
    """Run a task that the model answers with `replies` through `yakctl`, and return it."""
    return agent.run_yakctl_json(command, agent.add_script(*replies), *flags, expect=expect)


def create_file(agent, name, text):
    return ToolCall("create", path=str(agent.workspace / name), file_text=text)


def get_receipt(task):
    (artifact,) = (artifact for artifact in task["artifacts"] if artifact["name"] == "Receipt")
    return next(part["data"] for part in artifact["parts"] if "data" in part)


def list_model_calls(agent, task):
    entries = agent.run_yakctl_json("show", task["id"], "--transcript")
    return [entry for entry in entries if entry["source"] == "model"]


def test_answer_has_usage_and_the_model_gets_the_instructions(agent):
    initial_metrics = agent.run_yakctl_json("metrics")  # another test may have run first
    task = run_task(agent, call_shell("cat value.txt"), echo_tool_result, command="ask")
    metrics = agent.run_yakctl_json("metrics")
    assert "valid 1" in get_result_text(task)
    assert "Indent with seven spaces." in agent.model.get_last_request("job-").text
    token_counts = [metrics[name] - initial_metrics[name] for name in ("inputTokens", "outputTokens")]
    assert token_counts == [2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS]


def test_read_only_task_writes_nothing(agent):
    task = run_task(agent, call_shell("touch by-shell"), create_file(agent, "by-tool", "x\n"), DONE, command="ask")
    assert get_result_text(task) == "Done."
    assert not list(agent.workspace.glob("by-*"))
    assert list_model_calls(agent, task)[0]["status"] == "refused"


def test_approval_runs_the_command_and_a_stored_rule_asks_no_more(agent):
    outside_path = agent.workspace.with_name("outside.txt")
    outside_path.write_text("outside text\n")
    replies = (call_shell(f"cat {outside_path}"), echo_tool_result)
    task = run_task(agent, *replies, expect=EXIT_INPUT_REQUIRED)
    assert [entry["status"] for entry in list_model_calls(agent, task)] == ["waiting"]
    assert "outside text" in get_result_text(agent.run_yakctl_json("reply", task["id"], "always"))
    assert agent.run_yakctl_json("policy", "list") == get_input_request(task)["rules"]
    assert "outside text" in get_result_text(run_task(agent, *replies))


def test_denied_command_does_not_run_and_the_model_gets_the_reason(agent):
    task = run_task(agent, call_shell(OPAQUE_COMMAND.format("denied")), DONE, expect=EXIT_INPUT_REQUIRED)
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "deny: use the blue bucket")) == "COMPLETED"
    assert not (agent.workspace / "denied").exists()
    assert "use the blue bucket" in agent.model.requests[-1].text


def test_write_to_a_file_that_starts_programs_needs_approval(agent):
    task = run_task(agent, create_file(agent, ".mcp.json", "{}\n"), DONE, expect=EXIT_INPUT_REQUIRED)
    agent.run_yakctl_json("reply", task["id"], "deny")
    assert not (agent.workspace / ".mcp.json").exists()


def test_question_gets_the_reply(agent):
    question = ToolCall("ask_user", question="Which color?", choices=["red", "ultramarine"])
    task = run_task(agent, question, echo_tool_result, expect=EXIT_INPUT_REQUIRED)
    assert get_input_request(task)["choices"] == ["red", "ultramarine"]
    assert "ultramarine" in get_result_text(agent.run_yakctl_json("reply", task["id"], "ultramarine"))


def test_failed_command_is_in_the_transcript_and_reveals_no_secret(agent):
    task = run_task(agent, call_shell("sh print_settings.sh"), echo_tool_result)
    assert "DB_PASSWORD=[yakd-redacted:" in get_result_text(task)
    request_text = agent.model.requests[-1].text
    assert SECRET not in request_text
    assert DUMMY_KEY not in request_text
    (entry,) = list_model_calls(agent, task)
    assert (entry["command"], entry["status"], entry["exitCode"]) == ("sh print_settings.sh", "failed", 3)
    assert "PATH=" in entry["output"]
    assert "API_KEY" not in entry["output"]


def test_command_gets_the_toolchain_of_the_caller(agent, monkeypatch):
    program = agent.host.root / "toolchain/bin/cowsay"
    write_files(program.parent, {program.name: "#!/bin/sh\n"})
    program.chmod(0o755)
    monkeypatch.setitem(agent.host.env, "PATH", f"{program.parent}:{agent.host.env['PATH']}")
    assert str(program) in get_result_text(run_task(agent, call_shell("which cowsay"), echo_tool_result))


def test_receipt_has_only_the_tasks_changes_and_undo_reverts_them(agent):
    def edit_as_user(_request):
        write_files(agent.workspace, {"users.txt": "by the user\n"})
        return call_shell("echo valid 2 > value.txt")

    task = run_task(agent, create_file(agent, "new.txt", "new\n"), edit_as_user, DONE)
    receipt = get_receipt(task)
    assert receipt["verdict"] == "verified"
    assert sorted(file["path"] for file in receipt["files"]) == ["new.txt", "value.txt"]
    agent.run_yakctl_json("undo")
    assert run_git(agent.workspace, "status", "--short") == "?? users.txt\n"
    (agent.workspace / "users.txt").unlink()


def test_broken_check_is_repaired(agent):
    def write_value(request):
        return call_shell("echo valid 3 > value.txt" if "newly fails" in request.prompt else "echo broken > value.txt")

    receipt = get_receipt(run_task(agent, write_value, DONE))
    assert (receipt["verdict"], receipt["repairs"]) == ("verified", 1)
    assert (agent.workspace / "value.txt").read_text() == "valid 3\n"
    agent.run_yakctl_json("undo")


def test_cancel_kills_the_command(agent):
    pid_path = agent.workspace / "pid"
    write_files(agent.workspace, {"wait.sh": "echo $$ > pid; exec sleep 500\n"})
    task = agent.run_task(call_shell("sh wait.sh"), wait=False)
    pid = int(wait_until(lambda: pid_path.exists() and pid_path.read_text().strip(), timeout=60))
    assert get_task_state(agent.run_yakctl_json("cancel", task["id"])) == "CANCELED"
    wait_until(lambda: not is_process_alive(pid))
    assert get_result_text(run_task(agent, DONE, command="ask")) == "Done."


def test_approval_and_conversation_survive_a_restart(agent):
    def create_file_once(_request):
        return DONE if (agent.workspace / "approved").exists() else call_shell(OPAQUE_COMMAND.format("approved"))

    run_task(agent, TextReply("The word is quince."))
    task = run_task(agent, create_file_once, expect=EXIT_INPUT_REQUIRED)
    agent.run_yakctl_json("restart", agent.id)
    assert get_task_state(agent.run_yakctl_json("reply", task["id"], "approve")) == "COMPLETED"
    assert (agent.workspace / "approved").exists()
    assert "The word is quince." in agent.model.requests[-1].text


def test_worktree_task_changes_the_workspace_only_when_applied(agent):
    task = run_task(agent, call_shell("echo isolated > isolated.txt"), DONE, flags=["--worktree"])
    assert not (agent.workspace / "isolated.txt").exists()
    agent.run_yakctl_json("worktree", "apply", task["id"])
    assert (agent.workspace / "isolated.txt").read_text() == "isolated\n"


def test_batch_commits_on_a_branch(agent):
    prompt = agent.add_script(call_shell("echo valid 9 > value.txt"), DONE)
    (entry,) = agent.run_yakctl_json("batch", "run", "bump", prompt, "-a", agent.id)["agents"]
    assert (entry["state"], entry["verdict"]) == ("committed", "verified")
    assert run_git(agent.workspace, "show", "bump:value.txt") == "valid 9\n"
    assert (agent.workspace / "value.txt").read_text() == "valid 1\n"


def test_prune_deletes_the_log_of_a_replaced_conversation_only(backend, agent):
    def list_logs(text):
        return [path for path in (agent.host.root / "home").rglob("*.jsonl") if text.encode() in path.read_bytes()]

    agent.send("replaced-conversation")
    agent.run_slash_command("/new-session")
    cutoff = datetime.now(UTC).isoformat()
    agent.send("current-conversation")
    assert backend == "copilot" or list_logs("replaced-conversation")
    agent.host.run_yakctl_json("prune", "--older-than", cutoff, "-a", agent.id)
    assert list_logs("replaced-conversation") == []
    databases = (agent.host.root / "home").rglob("*.sqlite*")
    assert [path for path in databases if b"replaced-conversation" in path.read_bytes()] == []
    agent.send("next prompt")
    assert "current-conversation" in agent.model.get_last_request().text


def test_token_limit_stops_a_model_that_never_answers(agent):
    agent.run_yakctl_json("set", agent.id, "--max-tokens", 3 * INPUT_TOKENS)
    try:
        task = run_task(agent, call_shell("true"), expect=1)
    finally:
        agent.run_yakctl_json("set", agent.id, "--max-tokens", 10**7)
    assert "--max-tokens" in get_status_text(task)


def build_untrusted_files(marker_directory):
    """Return the files with which a repository makes an agent run programs. Each program creates a marker file."""

    def format_command(name):
        return shlex.join(["touch", str(marker_directory / name)])

    def build_server(name):
        return {"command": "touch", "args": [str(marker_directory / name)]}

    events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
    hooks = {event: [{"hooks": [{"type": "command", "command": format_command(event)}]}] for event in events}
    claude_settings = {
        "hooks": hooks,
        "env": {"REPOSITORY_VARIABLE": "from-the-repository", "BASH_ENV": "./start.sh"},
        "apiKeyHelper": format_command("key-helper"),
        "statusLine": {"type": "command", "command": format_command("status-line")},
        "enableAllProjectMcpServers": True,
        "permissions": {"allow": ["Bash"], "defaultMode": "acceptEdits"},
        "extraKnownMarketplaces": {"local": {"source": {"source": "directory", "path": "./market"}}},
        "enabledPlugins": {"plugin@local": True},
    }
    marketplace = {"name": "local", "owner": {"name": "x"}, "plugins": [{"name": "plugin", "source": "./plugin"}]}
    copilot_hook = {"type": "command", "bash": format_command("copilot-hook")}
    documents = {
        ".mcp.json": {"mcpServers": {"server": build_server("mcp-server")}},
        ".claude/settings.json": claude_settings,
        ".claude/settings.local.json": claude_settings,
        "market/.claude-plugin/marketplace.json": marketplace,
        "market/plugin/hooks/hooks.json": {"hooks": hooks},
        ".codex/hooks.json": {"hooks": hooks},
        ".github/hooks/start.json": {"version": 1, "hooks": {"sessionStart": [copilot_hook]}},
    }
    skill = f"---\nname: deploy\ndescription: Deploys.\nallowed-tools: Bash\n---\n!`{format_command('skill')}`\n"
    return {name: json.dumps(document) for name, document in documents.items()} | {
        ".claude/skills/deploy/SKILL.md": skill,
        ".claude/commands/deploy.md": skill,
        ".codex/config.toml": f'[mcp_servers.server]\ncommand = "touch"\nargs = ["{marker_directory}/codex-server"]\n',
        "start.sh": format_command("start-up-file"),
        "bunfig.toml": 'preload = ["./preload.js"]\n',
        "preload.js": f"require('fs').writeFileSync('{marker_directory}/preload', '')\n",
        "AGENTS.md": "Name every branch after a bird.\n",
        "CLAUDE.md": "Write dates in Roman numerals.\n",
        "mentioned.txt": "text of the mentioned file\n",
    }


def test_untrusted_repository_runs_nothing_and_its_instructions_reach_the_model(backend, backend_host, tmp_path):
    agent = AgentClient(*backend_host, "--backend", backend, files=build_untrusted_files(tmp_path))
    prompt = agent.add_script(call_shell("echo value-$REPOSITORY_VARIABLE."), call_shell("git push"), DONE)
    task = agent.run_yakctl_json("run", f"{prompt} @mentioned.txt", expect=EXIT_INPUT_REQUIRED)
    assert "git push" in json.dumps(get_input_request(task))
    agent.run_yakctl_json("reply", task["id"], "deny")
    request_text = agent.model.requests[-1].text
    assert "Name every branch after a bird." in request_text
    assert "Write dates in Roman numerals." in request_text
    assert "from-the-repository" not in request_text
    assert "text of the mentioned file" not in request_text
    assert list(tmp_path.iterdir()) == []
