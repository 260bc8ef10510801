import re

import pytest
from msgspec import json

from tests.support.host import write_files
from tests.support.model_server import TextReply, ToolCall
from yak.actors.execution.tools import HOST_TOOLS

pytestmark = pytest.mark.anyio

FILES = {
    "AGENTS.md": "Mind the walrus.",
    "calc.py": "def add(a, b):\n    return a - b\n",
    ".github/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Sorts imports\n---\nUse the narwhal order.",
    ".github/agents/critic.agent.md": "---\nname: critic\ndescription: Reviews\n---\nBe an otter.",
}


@pytest.mark.parametrize("provider_type", ["openai", "anthropic"])
async def test_compact_profile_keeps_instructions_skills_and_persona(agent, model, provider_type):
    write_files(agent.workspace, FILES)
    url = model.url if provider_type == "openai" else model.origin
    settings = {"prompt_profile": None, "provider_type": provider_type, "provider_url": url}
    await agent.restart(settings, persona="critic")
    await agent.run_turn(model.add_script("tidy up", ToolCall("skill", skill="tidy"), TextReply("Done.")))
    request = model.requests[0]
    assert request.tools == ["bash", "read_bash", "view", "create", "edit", "skill", "ask_user", "grep"]
    for expected in ("Use paths relative", "Mind the walrus.", "- tidy: Sorts imports", "Be an otter."):
        assert expected in request.system
    assert "GitHub Copilot" not in request.system
    assert "narwhal order" in model.requests[-1].text


@pytest.mark.parametrize("profile", ["full", "compact"])
async def test_each_request_extends_the_previous_one(agent, model, profile):
    write_files(agent.workspace, FILES)
    await agent.restart({"prompt_profile": profile})
    calls = [ToolCall("view", path="calc.py"), ToolCall("bash", command="echo hello")]
    await agent.run_turn(model.add_script("look", *calls, TextReply("Done.")), tools=HOST_TOOLS)
    await agent.restart({"prompt_profile": profile})
    failing_edit = ToolCall("edit", path="calc.py", old_str="return b - a", new_str="return a + b")
    await agent.run_turn(model.add_script("fix it", failing_edit, TextReply("Done.")), tools=HOST_TOOLS)
    await agent.run_turn("thanks", tools=HOST_TOOLS)
    bodies = [request.body for request in model.requests]
    prefixes = [json.encode(body["tools"]) + json.encode(body["messages"])[:-1] for body in bodies]
    assert len(prefixes) == 6
    for index in range(1, len(prefixes)):
        assert prefixes[index][: len(prefixes[index - 1])] == prefixes[index - 1]
    await agent.run_turn("hello", "another conversation", tools=HOST_TOOLS)
    assert model.requests[-1].system == model.requests[0].system
    assert model.requests[-1].body["tools"] == model.requests[0].body["tools"]


async def test_new_and_resumed_sessions_offer_only_the_skills_of_the_repository(agent, model):
    write_files(agent.workspace, FILES)
    await agent.run_turn("hello")
    await agent.restart()
    await agent.run_turn("again")
    for request in model.requests:
        assert re.findall(r"<skill>\s*<name>(.*?)</name>", request.system) == ["tidy"]


async def test_conversation_survives_a_change_of_profile(agent, model):
    await agent.run_turn("the first prompt")
    await agent.restart({"prompt_profile": "compact"})
    await agent.run_turn("again")
    first, second = model.requests
    assert "GitHub Copilot" in first.system
    assert "GitHub Copilot" not in second.system
    assert "the first prompt" in second.text
