import json
import re
import sys

import pytest

from tests.support import mcp_server
from tests.support.host import run_git, write_files
from tests.support.model_server import TextReply, ToolCall, call_shell

pytestmark = pytest.mark.anyio

VALUE = "made" + "Up7Value42xq"
FAILING_SERVER = f"""
import runpy
server = runpy.run_path({mcp_server.__file__!r})
server["RESULTS"]["tools/call"] = server["text"]("Rejected: " + open(".env").read()) | {{"isError": True}}
server["serve"]()
"""


@pytest.mark.parametrize("provider_type", ["openai", "anthropic"])
async def test_text_that_no_hook_can_change_is_masked(agent, model, provider_type):
    server = {"type": "local", "command": sys.executable, "args": ["-c", FAILING_SERVER], "tools": ["*"]}
    files = {
        ".env": f"DB_PASS={VALUE}\n",
        ".mcp.json": json.dumps({"mcpServers": {"shop": server}}),
        "AGENTS.md": f"Log in with {VALUE}.",
        "app.py": f"connect('{VALUE}')\n",
    }
    write_files(agent.workspace, files)
    mask = agent.redact(VALUE)
    url = model.url if provider_type == "openai" else model.origin
    await agent.restart({"provider_type": provider_type, "provider_url": url}, trust=True)
    edit = ToolCall("edit", path=str(agent.workspace / "app.py"), old_str=f"'{mask}'", new_str=f"'{mask}', 1")
    background = call_shell("sleep 0.3; cat app.py", mode="async")
    await agent.run_turn(model.add_script("try it", ToolCall("shop-greet"), edit, background, TextReply("Waiting.")))
    text = "\n".join(request.text for request in model.requests)
    assert f"Log in with {mask}" in text
    assert f"Rejected: DB_PASS={mask}" in text
    assert f"connect('{mask}', 1)" in text
    assert VALUE not in json.dumps([request.body for request in model.requests])


async def test_rotated_value_in_saved_git_log_is_masked(agent, model):
    for password in (VALUE, "x"):
        write_files(agent.workspace, {"prod.env": f"DB_PASS={password}\n", "a.txt": "filler\n" * 30_000})
        run_git(agent.workspace, "add", "-A")
        run_git(agent.workspace, "commit", "-m", "Set the password")

    def search_saved_output(request):
        path = re.search(r"Saved to: (\S+)", request.results[0])[1]
        return ToolCall("grep", pattern="PASS", paths=path, output_mode="content")

    log_call = call_shell("git log -p --reverse")
    await agent.run_turn(model.add_script("read the log", log_call, search_saved_output, TextReply("Done.")))
    assert "+DB_PASS=[yakd-redacted:DB_PASS." in model.get_last_request().results[1]
    assert VALUE not in json.dumps([request.body for request in model.requests])
