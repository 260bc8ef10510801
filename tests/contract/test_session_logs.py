"""What a runtime keeps on disk of a conversation has no secret once it has stopped, and can still be resumed."""

import pytest

from tests.support.backend import RecordingListener, open_backend
from tests.support.host import write_files
from tests.support.model_server import TextReply, ToolCall, call_shell
from yak.actors.backends.base import Permission

pytestmark = pytest.mark.anyio

VALUE = "made" + "Up7Value42xq"
FILES = {".env": f"DB_PASS={VALUE}\n", "settings.py": f"size = 1\nlogin = '{VALUE}'\n", "AGENTS.md": f"Use {VALUE}."}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class ApprovingListener(RecordingListener):
    async def authorize_tool_call(self, *actions, requires_approval=False):
        return Permission(is_approved_read="cat .env" in repr(actions))


@pytest.mark.parametrize("backend_name", ["copilot", "claude"])
async def test_log_is_masked_when_the_runtime_stops(backend_name, tmp_path, model, copilot_runtime_path, monkeypatch):
    async with open_backend(backend_name, tmp_path, model, copilot_runtime_path, monkeypatch) as agent:
        write_files(agent.workspace, FILES)
        edit = ToolCall("edit", path=str(agent.workspace / "settings.py"), old_str="size = 1", new_str="size = 2")
        prompt = model.add_script("look", call_shell("cat settings.py"), call_shell("cat .env"), edit, TextReply("Ok."))
        await agent.run_turn(prompt, listener=ApprovingListener())
        assert f"DB_PASS={VALUE}" in model.get_last_request().text

        await agent.restart()
        files = [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
        assert [path for path in files if VALUE.encode() in path.read_bytes()] == []
        await agent.run_turn("again")
        assert "DB_PASS=[yakd-redacted:DB_PASS." in model.get_last_request().text
        assert VALUE not in model.get_last_request().text


async def test_codex_gets_the_instructions_of_its_first_turn_masked(tmp_path, model, monkeypatch):
    async with open_backend("codex", tmp_path, model, None, monkeypatch) as agent:
        write_files(agent.workspace, FILES)
        await agent.run_turn("hello")
        assert "Use [yakd-redacted:DB_PASS." in model.get_last_request().text
