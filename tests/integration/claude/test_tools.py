"""The tools of the real Claude Code pass the policy, and their results reveal no secret."""

import asyncio
import re
import sys

import pytest

from tests.support import model_server
from tests.support.agent_programs import DUMMY_KEY
from tests.support.backend import RecordingListener
from tests.support.host import is_process_alive, wait_until, write_files
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell
from yak.actors.backends.base import Permission
from yak.actors.backends.claude import hooks, shell
from yak.actors.policy.actions import FetchAction, ReadAction, ShellAction, WriteAction

pytestmark = pytest.mark.anyio

SECRET = "correct-horse-battery-staple-91"
FILES = {".env": f"# private comment\nDB_PASSWORD={SECRET}\n", "settings.py": f'password = "{SECRET}"\nport = 1\n'}
DONE = TextReply("Done.")


async def run_calls(agent, model, *calls, listener=None):
    """Run a turn in which the model makes `calls` in order, and return their results."""
    await agent.run_turn(model.add_script(f"job {len(model.requests)}.", *calls, DONE), listener=listener)
    return model.requests[-1].results


def get_sent_text(model):
    return "\n".join(str(request.body) for request in model.requests)


async def test_every_tool_asks_and_a_refusal_has_no_effect(agent, model):
    listener = RecordingListener(lambda _: "Not on a Friday.")
    workspace = agent.workspace
    results = await run_calls(
        agent,
        model,
        call_shell("ls"),
        ToolCall("Read", file_path="README.md"),
        ToolCall("Grep", pattern="repository"),
        ToolCall("Glob", pattern=f"{agent.root}/home/**/*"),
        ToolCall("Write", file_path="new.txt", content="text\n"),
        ToolCall("WebFetch", url=f"{model.origin}/page", prompt="Summarize."),
        listener=listener,
    )
    assert listener.actions == [
        ShellAction("ls"),
        ReadAction(f"{workspace}/README.md"),
        ReadAction(str(workspace)),
        ReadAction(f"{agent.root}/home"),
        WriteAction(f"{workspace}/new.txt", listener.actions[4].diff),
        FetchAction(f"{model.origin}/page"),
    ]
    assert "+text\n" in listener.actions[4].diff
    assert all("refused" in result for result in results)
    assert model.requests[-1].text.count("Not on a Friday.") == 6
    assert not (workspace / "new.txt").exists()


async def test_results_reveal_no_secret(agent, model):
    write_files(agent.workspace, FILES)
    results = await run_calls(
        agent,
        model,
        call_shell("cat settings.py; exit 4"),
        ToolCall("Bash", command="cat settings.py; sleep 500", timeout=1000),
        call_shell("cat settings.py; seq 300000; cat settings.py"),
        call_shell(f"env; echo {DUMMY_KEY[:9]}''{DUMMY_KEY[9:]}"),
        ToolCall("Read", file_path="settings.py"),
        call_shell("cat settings.py settings.py > copy; mv copy settings.py"),
        ToolCall("Grep", pattern="(?i)password|private", output_mode="content"),
        ToolCall("Grep", pattern="private", output_mode="count"),
        ToolCall("Grep", pattern="private"),
    )
    failure, timeout, long_output, environment, read, _, *searches = results
    assert re.fullmatch(r'password = "\[yakd-redacted:.*"\nport = 1\n\(exit code 4\)', failure)
    assert "timed out" in timeout
    assert "The command's output" in model.requests[2].text
    assert long_output.count("yakd-redacted") == 2
    assert "ANTHROPIC_API_KEY=" not in environment
    assert "yakd-redacted:ANTHROPIC_API_KEY" in environment
    assert "port = 1" in read
    assert "settings.py:1:" in searches[0]
    assert not any(".env" in result or "private" in result for result in searches)
    await agent.run_turn("next turn")
    assert all(request.tools for request in model.requests)  # none is for a title
    assert SECRET not in get_sent_text(model)
    assert DUMMY_KEY not in get_sent_text(model)


async def test_compaction_attaches_no_unredacted_file(agent, model, monkeypatch):
    def fill_context(_request):
        monkeypatch.setattr(model_server, "INPUT_TOKENS", 990_000)
        return call_shell("true")

    def summarize_history(_request):
        monkeypatch.setattr(model_server, "INPUT_TOKENS", 100)
        return TextReply("<summary>The settings were read.</summary>")

    write_files(agent.workspace, FILES)
    model.default = summarize_history
    await run_calls(agent, model, ToolCall("Read", file_path="settings.py"), call_shell("true"), fill_context)
    assert "The settings were read." in model.requests[-1].text
    assert SECRET not in get_sent_text(model)


async def test_approved_read_is_not_masked(agent, model):
    class ApprovingListener(RecordingListener):
        async def authorize_tool_call(self, *actions):
            return Permission(is_approved_read=True)

    write_files(agent.workspace, FILES)
    calls = (ToolCall("Read", file_path=".env"), call_shell("cat .env"))
    assert all(SECRET in result for result in await run_calls(agent, model, *calls, listener=ApprovingListener()))


async def test_write_keeps_a_masked_value_and_an_encoding(agent, model):
    write_files(agent.workspace, FILES | {"legacy.txt": b"caf\xe9 one\n"})
    masked_text = agent.redact(FILES["settings.py"]).replace("port = 1", "port = 2")
    results = await run_calls(
        agent,
        model,
        ToolCall("Read", file_path="settings.py"),
        ToolCall("Write", file_path="settings.py", content=masked_text),
        ToolCall("Write", file_path="copy.py", content=masked_text),
        ToolCall("Read", file_path="legacy.txt"),
        ToolCall("Edit", file_path="legacy.txt", old_string="one", new_string="two"),
    )
    assert (agent.workspace / "settings.py").read_text() == f'password = "{SECRET}"\nport = 2\n'
    assert "contains a mask" in results[2]
    assert not (agent.workspace / "copy.py").exists()
    assert (agent.workspace / "legacy.txt").read_bytes() == b"caf\xe9 one\n"
    assert SECRET not in get_sent_text(model)


async def test_command_starts_in_the_workspace_and_its_processes_end_with_the_turn(agent, model):
    write_files(agent.workspace, {"source/file": ""})
    calls = (call_shell("sleep 500 & echo $! > pid; cd source"), call_shell("kill -0 $(cat pid) && pwd"))
    results = await run_calls(agent, model, *calls)
    assert results == ["(exit code 0, with processes left running)", f"{agent.workspace}\n(exit code 0)"]
    pid = await agent.wait_for_pid("pid")
    await asyncio.to_thread(wait_until, lambda: not is_process_alive(pid))


@pytest.mark.parametrize(
    "call", [ToolCall("Read", file_path="settings.py"), ToolCall("Grep", pattern="password", output_mode="content")]
)
async def test_cancel_during_redaction_leaves_no_secret_in_the_history(agent, model, monkeypatch, call):
    write_files(agent.workspace, FILES)
    barrier = Barrier()
    redact_result = hooks.redact_result

    def redact_after_release(*arguments, **options):
        barrier.reached.set()
        barrier.release.wait(60)
        return redact_result(*arguments, **options)

    monkeypatch.setattr(hooks, "redact_result", redact_after_release)
    turn = asyncio.create_task(run_calls(agent, model, call))
    assert await asyncio.to_thread(barrier.reached.wait, 60)
    turn.cancel()
    await asyncio.wait([turn])
    barrier.release.set()
    await agent.run_turn("next turn")
    await agent.restart()
    await agent.run_turn("restored turn")
    assert "job 0." in model.requests[-1].text
    assert SECRET not in get_sent_text(model)


@pytest.mark.parametrize("is_background", [False, True])
async def test_output_file_is_truncated_while_its_command_runs(agent, model, monkeypatch, is_background):
    monkeypatch.setattr(shell, "MAX_OUTPUT_BYTES", 1_000_000)
    script = """\
import os, time
os.write(1, b"first line\\n" + b"filler\\n" * 300_000)
while os.fstat(1).st_size > 1_000_000:
    time.sleep(0.02)
os.write(1, b"possibly a partial line\\nlast line\\n")
open("done", "w").close()
"""
    write_files(agent.workspace, {"emit.py": script})
    command = f"{sys.executable} emit.py"
    calls = [call_shell(f"(until [ -e go ]; do sleep 0.02; done; {command}) &" if is_background else command)]
    results = await run_calls(agent, model, *calls, call_shell("touch go; until [ -e done ]; do sleep 0.02; done"))
    assert results[1] == "(exit code 0)"
    if not is_background:
        assert results[0].startswith("first line\n")
        assert results[0].endswith("filler\n[output omitted]\nlast line\n(exit code 0)")
    assert not list(agent.root.rglob("output/*"))


async def test_lone_surrogate_in_a_call_is_read_as_claude_code_writes_it(agent, model):
    listener = RecordingListener()
    calls = call_shell("echo '\ud83d \\ud83d 😀'"), ToolCall("Write", file_path="new.txt", content="\ude00")
    results = await run_calls(agent, model, *calls, listener=listener)
    assert listener.actions[0] == ShellAction("echo '\ufffd \\ud83d 😀'")
    assert results[0].startswith("\ufffd \\ud83d 😀")
    assert (agent.workspace / "new.txt").read_text() == "\ufffd"
