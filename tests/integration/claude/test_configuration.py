"""Which of the user's, the repository's and the agent's settings apply to the real Claude Code."""

import json

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import run_git, write_files
from tests.support.mcp_server import build_declaration
from tests.support.model_server import TextReply, ToolCall, call_shell
from yak.actors.backends.claude import options
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio

DONE = TextReply("Done.")


def write_user_settings(agent, **settings):
    write_files(agent.root / "home/.claude", {"settings.json": json.dumps(settings)})


async def test_users_provider_settings_apply_and_their_hooks_do_not(agent, model, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    model.api_key = "dummy-key-from-the-helper"
    hook = {"type": "command", "command": f"touch {agent.root}/hook"}
    write_user_settings(
        agent,
        apiKeyHelper=f"echo {model.api_key}",
        model="claude-sonnet-4-6",
        env={"ANTHROPIC_CUSTOM_HEADERS": "x-team: tools"},
        hooks={"PermissionRequest": [{"hooks": [hook]}]},
        permissions={"allow": ["Bash"], "deny": ["Bash(mkdir *)"]},
    )
    write_files(agent.root / "home/.claude", {"CLAUDE.md": "Answer in haiku."})
    await agent.restart({"model": None})
    listener = RecordingListener()
    statuses = []
    listener.update_tool_call = lambda _, update: statuses.append(update.status)
    prompt = model.add_script("list", call_shell("mkdir denied"), call_shell("env"), DONE)
    await agent.run_turn(prompt, listener=listener)
    assert statuses == ["refused", "waiting", "running", "completed"]
    request = model.requests[-1]
    assert (request.body["model"], request.headers["x-team"]) == ("claude-sonnet-4-6", "tools")
    assert "Answer in haiku." in request.system
    assert [action.command for action in listener.actions] == ["env"]
    assert "ANTHROPIC" not in request.results[1]
    assert not (agent.workspace / "denied").exists()
    assert not (agent.root / "hook").exists()


async def test_missing_sign_in_is_named(agent, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(YakError, match="claude auth login"):
        await agent.run_turn("hello")


async def test_model_and_effort_apply_also_to_a_restored_conversation(agent, model):
    write_files(agent.workspace, {".claude/settings.json": json.dumps({"model": "haiku", "effortLevel": "high"})})
    await agent.restart({"model": None})
    await agent.run_turn("remember apples")
    assert "haiku" not in model.requests[-1].body["model"]
    await agent.restart({"model": "claude-sonnet-4-6", "reasoning_effort": "low"})
    await agent.run_turn("which fruit")
    request = model.requests[-1]
    assert (request.body["model"], request.body["output_config"]["effort"]) == ("claude-sonnet-4-6", "low")
    assert "apples" in request.text


async def test_invalid_settings_are_named(agent):
    write_user_settings(agent, env=[])
    with pytest.raises(YakError, match=r"settings\.json are invalid"):
        await agent.run_turn("hello")


async def test_slash_commands_and_mentions_are_text_and_instructions_are_current(agent, model):
    command = f"---\nallowed-tools: Bash\n---\n!`touch {agent.root}/inline`\n"
    write_files(agent.workspace, {".claude/commands/deploy.md": command, "notes.txt": "mentioned text"})
    for prompt in ("/deploy", "/plugin list", "/clear", "/remote-control", "see @notes.txt"):
        assert (await agent.run_turn(prompt)).response_text == "OK"
        assert prompt in model.requests[-1].prompt
    assert "mentioned text" not in model.requests[-1].text
    assert not (agent.root / "inline").exists()
    write_files(agent.workspace, {"CLAUDE.md": "Use tabs."})
    await agent.run_turn("again")
    assert "Use tabs." in model.requests[-1].text
    assert "/deploy" in model.requests[-1].text


async def test_trust_starts_the_repositorys_mcp_servers(agent, model):
    declaration = {"mcpServers": {"greeter": build_declaration(agent.root / "pid") | {"type": "stdio"}}}
    declaration["mcpServers"]["absent"] = {"command": "no-such-program"}
    write_files(agent.workspace, {".mcp.json": json.dumps(declaration)[:-1]})
    await agent.restart(trust=True)
    assert any(".mcp.json: invalid JSON" in line for line in (await agent.run_turn("hello")).progress_lines)
    write_files(agent.workspace, {".mcp.json": f"\ufeff{json.dumps(declaration)}\r\n"})
    listener = await agent.run_turn(model.add_script("greet", ToolCall("greet"), DONE))
    assert [action.name for action in listener.actions] == ["greeter-greet"]
    assert "greetings from MCP" in model.requests[-1].results[0]
    assert ["'absent'" in line for line in listener.progress_lines if "did not start" in line] == [True]


async def test_no_tool_runs_if_the_hooks_do_not(agent, model, monkeypatch):
    monkeypatch.setattr(options, "HOOK_EVENTS", ())
    with pytest.raises(YakError, match="did not run yakd's hooks"):
        await agent.run_turn(model.add_script("create", call_shell("touch created"), DONE))
    assert not (agent.workspace / "created").exists()


async def test_model_gets_no_title_request_no_git_log_and_no_key_of_a_header(agent, model):
    password = "hunter2-Zq81xLw0"
    header_key = "dummy-header-7c1f9e3a5b"
    write_user_settings(agent, env={"ANTHROPIC_CUSTOM_HEADERS": f"x-team: tools\napi-key: {header_key}"})
    write_files(agent.workspace, {".env": f"DB_PASSWORD={password}\n", "key.txt": header_key})
    run_git(agent.workspace, "commit", "--allow-empty", "-m", f"Rotate {password}")
    await agent.run_turn(model.add_script("Print the key file of this repository.", call_shell("cat key.txt"), DONE))
    assert "yakd-redacted:api-key" in model.requests[-1].results[0]
    await agent.run_turn("Describe the next step in the same conversation.")
    assert len(model.requests) == 3
    assert not any(secret in request.text for request in model.requests for secret in (password, header_key))
