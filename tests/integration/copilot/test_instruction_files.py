import pytest

from tests.support.host import write_files
from tests.support.model_server import TextReply, ToolCall
from yak.actors.backends.copilot_home import get_sessions_root
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio

FILES = {
    "AGENTS.md": "{}",
    ".claude/rules/a.md": "{}",
    ".github/instructions/a.instructions.md": "---\napplyTo: '**'\n---\n{}",
    ".github/skills/tidy/SKILL.md": "---\nname: tidy\ndescription: {}\n---\nTidy.",
    ".github/agents/critic.agent.md": "---\nname: critic\ndescription: {}\n---\nCriticise.",
}


async def test_next_turn_uses_added_changed_and_deleted_instructions(agent, model):
    await agent.run_turn("the first prompt")
    for word in ("walrus", "narwhal"):
        for number, (name, text) in enumerate(FILES.items()):
            (agent.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (agent.workspace / name).write_text(text.format(f"{word}{number}"))
        await agent.run_turn("again")
        assert [
            name for number, name in enumerate(FILES) if f"{word}{number}" not in str(model.get_last_request().body)
        ] == []
    for name in FILES:
        (agent.workspace / name).unlink()
    await agent.run_turn("once more")
    assert "narwhal" not in model.get_last_request().system
    assert "the first prompt" in model.get_last_request().text
    (session_directory,) = get_sessions_root().glob("[!.]*")
    assert [path.stem for path in get_sessions_root().glob(".*/*.lock")] == [session_directory.name]


async def test_identical_files_are_sent_once_and_imported_and_global_files_stay_current(agent, model):
    write_files(agent.workspace, {"AGENTS.md": "otters\n@docs/a.md\n@docs/b.md\n", "docs/a.md": "walrus"})
    for name in "CLAUDE.md", "GEMINI.md":
        (agent.workspace / name).symlink_to("AGENTS.md")
    await agent.run_turn("hello")
    assert model.get_last_request().system.count("otters") == 1
    words = {"repo/docs/a.md": "narwhal", "repo/docs/b.md": "beluga", "home/.copilot/copilot-instructions.md": "dugong"}
    for name, word in words.items():
        write_files(agent.root, {name: word})
        await agent.run_turn("again")
        assert word in model.get_last_request().system


async def test_links_in_a_subdirectory_and_its_repository_are_checked_separately(agent, model):
    write_files(agent.root, {"a.md": "hunter1", "b.md": "hunter2", "repo/AGENTS.md": "otters", "repo/app/a": ""})
    links = {"app/AGENTS.md": "../../a.md", "app/CLAUDE.md": "AGENTS.md", "GEMINI.md": "../b.md"}
    for name, target in links.items():
        (agent.workspace / name).symlink_to(target)
    agent.workspace /= "app"
    await agent.restart()
    await agent.run_turn("hello")
    assert "otters" in model.get_last_request().system
    assert "hunter" not in model.get_last_request().system


async def test_instructions_exclude_external_files_and_credentials(agent, model):
    workspace, skill = agent.workspace, ".github/skills/tidy/SKILL.md"
    write_files(agent.root, {"rules.md": "hunter1", "tidy/SKILL.md": FILES[skill].format("hunter2")})
    write_files(workspace, {".env": "hunter3", "CLAUDE.md": "@.env\n", "own.md": "otters", ".github/skills/x": ""})
    (workspace / "AGENTS.md").symlink_to(agent.root / "rules.md")
    (workspace / "GEMINI.md").symlink_to("AGENTS.md")
    (workspace / ".github/skills/tidy").symlink_to(agent.root / "tidy")
    (workspace / ".github/copilot-instructions.md").symlink_to("../own.md")
    sub_agent_call = ToolCall(
        "task", agent_type="general-purpose", name="look", description="Look", prompt="look around"
    )
    before = len(model.requests)
    for _ in range(2):
        await agent.run_turn(
            model.add_script("hand it on", [sub_agent_call, ToolCall("skill", skill="tidy")], TextReply("Done."))
        )
        await agent.restart()
    assert "otters" in model.get_last_request().system
    assert [request.prompt[-40:] for request in model.requests[before:] if "hunter" in str(request.body)] == []
    (workspace / "AGENTS.md").unlink()
    write_files(workspace, {"AGENTS.md": "walruses"})
    await agent.run_turn("again")
    assert "walruses" in model.get_last_request().system


@pytest.mark.parametrize(
    "name", [".github/agents/a.agent.md", ".github/instructions/a.instructions.md", ".claude/rules/a.md"]
)
async def test_external_symlink_that_cannot_be_disabled_fails_the_turn(agent, name):
    write_files(agent.root, {"rules.md": "hunter1"})
    (agent.workspace / name).parent.mkdir(parents=True)
    (agent.workspace / name).symlink_to(agent.root / "rules.md")
    with pytest.raises(YakError, match=f"{name} leads out of the workspace"):
        await agent.run_turn("hello")
