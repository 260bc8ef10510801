"""Messages that must not become work: a mistyped slash command, and a call from a plugin's directory."""

import pytest

from tests.e2e.test_mcp import connect_tools
from tests.support.host import build_message, create_repository, get_result_text

pytestmark = pytest.mark.anyio


async def test_mistyped_command_is_refused_in_every_interface(host):
    host.add_agent("app", "--backend", "echo")
    errors = [
        host.run_program("yakctl", "run", "-a", "app", "/udno", expect=2).stderr,
        host.run_program("yakctl", "chat", "-a", "app", input="/udno\n", expect=2).stderr,
        host.http.post("/agents/app/message:send", json={"message": build_message("/udno")}).text,
        host.http.post("/ui/api/command", json={"type": "SendMessage", "agentId": "app", "text": "/udno"}).text,
    ]
    async with connect_tools(host, "http") as tools:
        errors.append(await tools.call_expecting_error("run", agent="app", text="/udno"))
    for error in errors:
        assert "Did you mean /undo?" in error
    assert host.run_yakctl_json("tasks", "-a", "app") == []
    assert "/etc/hosts is wrong" in get_result_text(host.send("app", "/etc/hosts is wrong"))


@pytest.mark.parametrize("has_plugin_root", [True, False])
async def test_server_in_a_plugin_directory_does_not_register_the_clone(host, has_plugin_root):
    host.add_agent("app", "--backend", "echo")
    directory = create_repository(host.root / "plugins") / "yakd"
    if has_plugin_root:
        directory.mkdir()
        host.env["PLUGIN_ROOT"] = str(directory)
    else:
        host.run_program("yakctl", "install", "plugin", directory, "--yes")
    async with connect_tools(host, "stdio", cwd=directory) as tools:
        assert "Pass `agent`" in await tools.call_expecting_error("search", text="test")
        await tools("search", text="test", agent="app")
    assert [agent.id for agent in host.list_agents()] == ["app"]
