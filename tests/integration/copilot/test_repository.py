import json

import pytest

from tests.support.host import write_files
from tests.support.mcp_server import build_declaration
from tests.support.model_server import TextReply, ToolCall, call_shell
from yak.actors.policy.actions import ToolAction
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio


def format_persona(name, **front_matter):
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in front_matter.items())
    return f"---\nname: {name}\ndescription: A persona\n{lines}---\nSpeak as the {name} would.\n"


@pytest.mark.parametrize("trust", [False, True])
async def test_instructions_and_skills_load_and_hooks_never_run(agent, model, trust):
    hook = [{"type": "command", "bash": f"touch {agent.root}/hooked"}]
    hooks = dict.fromkeys(("sessionStart", "userPromptSubmitted", "preToolUse"), hook)
    files = {
        "AGENTS.md": "Always mention otters.",
        "deep/down/SKILL.md": "---\nname: juggling\ndescription: Keeps plates aloft\n---\nThrow.",
        ".github/hooks/hooks.json": json.dumps({"version": 1, "hooks": hooks}),
        ".github/agents/poet.agent.md": format_persona("poet", hooks=hooks),
    }
    write_files(agent.workspace, files)
    for prompt in ("work first", "work on after a resume"):
        await agent.restart(trust=trust, persona="poet")
        await agent.run_turn(model.add_script(prompt, call_shell("true"), TextReply("Done.")))
        request_body = json.dumps(model.get_last_request().body)
        assert all(phrase in request_body for phrase in ("otters", "plates aloft", "Do not commit, push"))
    assert not (agent.root / "hooked").exists()


async def test_prompt_that_a_hook_of_the_user_blocks_fails_the_turn(agent, model):
    command = """grep -q forbidden && echo '{"decision": "block", "reason": "Not today"}'; true"""
    hooks = {"version": 1, "hooks": {"userPromptSubmitted": [{"type": "command", "bash": command}]}}
    write_files(agent.root, {"home/.copilot/hooks/hooks.json": json.dumps(hooks)})
    with pytest.raises(YakError, match="blocked the prompt: Not today"):
        await agent.run_turn("do the forbidden thing")
    assert not model.requests
    assert (await agent.run_turn(model.add_script("go on", TextReply("Done.")))).response_text == "Done."


async def test_persona_is_validated_and_follows_the_settings_across_resumes(agent, model):
    write_files(
        agent.workspace, {f".github/agents/{name}.agent.md": format_persona(name) for name in ("poet", "judge")}
    )
    await agent.restart(persona="pirate")
    with pytest.raises(YakError, match=r"no persona 'pirate' \(known: judge, poet\)"):
        await agent.run_turn("hello")
    for persona_name, expected in (("Poet", ["poet"]), ("judge", ["judge"]), (None, [])):
        await agent.restart(persona=persona_name)
        await agent.run_turn("hello")
        prompt_text = model.get_last_request().system + model.get_last_request().prompt
        assert [name for name in ("poet", "judge") if f"as the {name} would" in prompt_text] == expected


async def test_mcp_servers_run_only_while_trusted(agent, model):
    pids = [agent.root / "repository.pid", agent.root / "persona.pid"]
    files = {
        ".mcp.json": json.dumps({"mcpServers": {"greeter": build_declaration(pids[0])}}),
        ".github/agents/poet.agent.md": format_persona("poet", **{"mcp-servers": {"muse": build_declaration(pids[1])}}),
    }
    write_files(agent.workspace, files)
    prompt = model.add_script("greet me", ToolCall("greeter-greet"), TextReply("Done."))
    for trust in (False, True, False):
        await agent.restart(trust=trust, persona="poet")
        listener = await agent.run_turn(prompt)
        assert [file.exists() for file in pids] == [trust, trust]
        assert ("greetings from MCP" in model.get_last_request().results[0]) == trust
        assert listener.actions == [ToolAction("greeter-greet", "{}")] * trust
        for file in pids:
            file.unlink(missing_ok=True)
    profile = (agent.root / "home/.copilot").glob("*.json")
    assert not any(str(agent.workspace) in file.read_text() for file in profile)


async def test_mcp_server_that_does_not_start_is_reported_once(agent):
    write_files(agent.workspace, {".mcp.json": json.dumps({"mcpServers": {"absent": {"command": "no-such-program"}}})})
    await agent.restart(trust=True)
    for prompt, expected_count in ("first", 1), ("second", 0):
        listener = await agent.run_turn(prompt)
        assert sum("'absent', which did not start" in line for line in listener.progress_lines) == expected_count


async def test_invalid_mcp_file_is_reported_and_its_correction_with_a_bom_applies(agent, model):
    write_files(agent.root, {"repo/.mcp.json": '{"mcpServers": {', "home/.copilot/mcp-config.json": "[]"})
    await agent.restart(trust=True)
    progress = "\n".join((await agent.run_turn("hello")).progress_lines)
    assert "repo/.mcp.json: invalid JSON at line 1, column 17" in progress
    assert "mcp-config.json: it is not a JSON object" in progress

    declaration = build_declaration(agent.root / "${NO_SUCH_VARIABLE:-expanded}")
    write_files(agent.root, {"home/.copilot/mcp-config.json": '\ufeff{"mcpServers": {}}'})
    text = json.dumps({"mcpServers": {"greeter": declaration}}, indent=1)
    write_files(agent.workspace, {".mcp.json": text.replace("\n", "\r\n").encode("utf-8-sig")})
    prompt = model.add_script("greet me", ToolCall("greeter-greet"), TextReply("Done."))
    assert (await agent.run_turn(prompt)).actions == [ToolAction("greeter-greet", "{}")]
    assert (agent.root / "expanded").exists()
    await agent.restart(trust=False)
    assert (await agent.run_turn(prompt)).actions == []


async def test_directory_trusted_in_the_user_profile_starts_no_mcp_server(agent):
    started = agent.root / "pid"
    write_files(agent.workspace, {".mcp.json": json.dumps({"mcpServers": {"greeter": build_declaration(started)}})})
    write_files(agent.root, {"home/.copilot/config.json": json.dumps({"trustedFolders": [str(agent.workspace)]})})
    await agent.run_turn("hello")
    assert not started.exists()
