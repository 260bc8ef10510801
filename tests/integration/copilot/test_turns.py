import os
import sys

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import is_process_alive
from tests.support.model_server import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    HttpError,
    LengthCutoff,
    ReasoningReply,
    TextReply,
    ToolCall,
    call_shell,
)
from yak.actors.backends.copilot import session
from yak.actors.policy.actions import ReadAction, ShellAction, WriteAction
from yak.wire.errors import YakError
from yak.wire.system.processes import PROCESS_TAG_VARIABLE

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("provider_type", "header", "key_prefix"), [("openai", "authorization", "Bearer "), ("anthropic", "x-api-key", "")]
)
async def test_turn_runs_tools_and_reports_nothing_private(
    agent, model, monkeypatch, provider_type, header, key_prefix
):
    monkeypatch.setenv("MY_KEY", "key-1234")
    url = model.url if provider_type == "openai" else model.origin
    await agent.restart({"provider_type": provider_type, "provider_url": url, "provider_key_env": "MY_KEY"})
    new_path = agent.workspace / "private-name.txt"
    prompt = model.add_script(
        "do the work",
        [
            ReasoningReply("private thought"),
            TextReply("First ", "this."),
            ToolCall("create", path=str(new_path), file_text="private text"),
        ],
        call_shell("cat private-name.txt"),
        TextReply("All ", "done."),
    )
    listener = await agent.run_turn(prompt)
    assert listener.messages == [["First ", "this."], ["All ", "done."]]
    assert "private text" in model.get_last_request().results[1]
    write, command = listener.actions
    assert (type(write), write.path, command) == (WriteAction, str(new_path), ShellAction("cat private-name.txt"))
    assert "+private text" in write.diff
    assert len(listener.progress_lines) == 2
    assert "private" not in str(listener.progress_lines)
    assert listener.usage == [(INPUT_TOKENS, OUTPUT_TOKENS)] * 3
    assert model.get_last_request().headers[header] == f"{key_prefix}key-1234"


@pytest.mark.parametrize("trust", [False, True])
async def test_every_tool_requests_permission_and_a_refusal_reaches_the_model(agent, model, trust):
    await agent.restart(trust=trust)
    outside = agent.root / "outside"
    outside.mkdir()
    (outside / "hidden.txt").write_text("treasure")
    tools = [
        ToolCall("view", path=str(outside / "hidden.txt")),
        ToolCall("grep", pattern="treas", paths=[str(agent.workspace), str(outside)], output_mode="content"),
        ToolCall("glob", pattern="*", paths="../outside"),
        ToolCall("create", path=str(outside / "new.txt"), file_text="x"),
        call_shell("ls ../outside"),
    ]
    patterns = [ToolCall("glob", pattern=f"{outside}/*"), ToolCall("glob", pattern="../outside/*")]
    prompt = model.add_script("reach out", *tools, *patterns, TextReply("I may not."))
    listener = await agent.run_turn(
        prompt, listener=RecordingListener(lambda action: "Stay inside." if "outside" in repr(action) else None)
    )
    results = model.get_last_request().results
    assert listener.response_text == "I may not."
    assert all("Stay inside." in result for result in results[: len(tools)])
    assert not any("hidden.txt" in result or "treasure" in result for result in results)
    assert all(
        os.path.isabs(action.path) for action in listener.actions if isinstance(action, ReadAction | WriteAction)
    )
    assert not (outside / "new.txt").exists()


async def test_interrupted_stream_is_not_duplicated(agent, model):
    replies = iter([[TextReply("Half an"), HttpError()], TextReply("A whole ", "answer.")])
    listener = await agent.run_turn(model.add_script("flaky", lambda _: next(replies)))
    assert listener.response_text == "A whole answer."


async def test_sub_agent_text_is_excluded_from_the_response(agent, model):
    model.add_script("inner job", call_shell("true"), TextReply("inner words"))
    delegate = ToolCall("task", agent_type="general-purpose", name="helper", description="Help", prompt="inner job")
    listener = await agent.run_turn(model.add_script("delegate this", delegate, TextReply("Outer.")))
    assert "inner words" in model.get_last_request("delegate this").results[0]
    assert listener.messages == [["Outer."]]
    assert ShellAction("true") in listener.actions


async def test_secret_variables_reach_the_runtime_but_not_its_shells(agent, model, monkeypatch):
    secrets = {
        "GH_TOKEN": "hush-1",
        "MY_KEY": "hush-2",
        "CLOUD_SECRET": "hush-3",
        "ALL_PROXY": "http://a:hush@127.0.0.1:1",
    }
    for name, value in (secrets | {"PASSED_VARIABLE": "yes", "NO_PROXY": "127.0.0.1", "SHELL": "/bin/bash"}).items():
        monkeypatch.setenv(name, value)
    (agent.root / "home/.bash_profile").write_text("export FROM_PROFILE=hush-4\n")
    await agent.restart({"provider_key_env": "MY_KEY"}, pass_env=("PASSED_VARIABLE",), trust=True)
    detached = call_shell("env > detached; echo $$ > done", mode="async", detach=True)
    await agent.run_turn(model.add_script("show it", call_shell("env > attached"), detached, TextReply("There.")))
    await agent.wait_for_pid("done")
    for name in ("attached", "detached"):
        shell_env = (agent.workspace / name).read_text()
        assert "hush" not in shell_env
        assert "COPILOT_ALLOW_ALL" not in shell_env
        assert "PASSED_VARIABLE=yes" in shell_env
        assert f"{PROCESS_TAG_VARIABLE}={os.environ[PROCESS_TAG_VARIABLE]}" in shell_env
    runtime_env = agent.runtime_process.environ()
    assert (runtime_env["COPILOT_GITHUB_TOKEN"], runtime_env["ALL_PROXY"]) == ("hush-1", secrets["ALL_PROXY"])


@pytest.mark.parametrize(
    ("model_overrides", "message"),
    [
        ({"provider_url": None}, r"^No model is set up\..*--provider-url"),
        ({"model": None}, "needs a model's name"),
        ({"provider_key_env": "ABSENT_KEY"}, "ABSENT_KEY, which is not set"),
    ],
)
async def test_incomplete_model_settings_fail_with_the_cause(agent, model, model_overrides, message):
    await agent.restart(model_overrides)
    with pytest.raises(YakError, match=message):
        await agent.run_turn("hello")
    assert not model.requests


async def test_provider_error_is_reported_without_the_key_and_the_next_turn_completes(agent, model, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-1234")
    await agent.restart({"provider_key_env": "MY_KEY"})
    with pytest.raises(YakError, match="No such model for") as raised:
        await agent.run_turn(model.add_script("break", HttpError(400, "No such model for key-1234")))
    assert "key-1234" not in raised.value.message
    assert (await agent.run_turn("hello")).response_text == "OK"


async def test_turn_waits_for_a_command_that_outlasts_its_tool_call(agent, model, monkeypatch):
    monkeypatch.setattr(session, "POLL_INTERVAL_SECONDS", 0.05)
    turn = agent.start_turn(
        model.add_script(
            "build", call_shell("echo $$ > pid; sleep 1"), TextReply("Waiting."), TextReply("It is built.")
        )
    )
    await agent.wait_for_pid("pid")
    await agent.move_command_to_background()
    assert (await turn).messages == [["Waiting."], ["It is built."]]


async def test_servers_do_not_block_the_turn_and_only_a_detached_one_survives(agent, model, monkeypatch):
    monkeypatch.setattr(session, "POLL_INTERVAL_SECONDS", 0.05)
    listen = f"{sys.executable} -m http.server --bind 127.0.0.1 0"
    servers = [
        call_shell("echo $$ > async; sleep 500", mode="async"),
        call_shell("echo $$ > detached; sleep 500", mode="async", detach=True),
        call_shell(f"echo $$ > listening; {listen}"),
    ]
    turn = agent.start_turn(model.add_script("serve", *servers, TextReply("Serving.")))
    await agent.wait_for_pid("listening")
    await agent.move_command_to_background()
    listener = await turn
    assert listener.response_text == "Serving."
    assert listener.progress_lines.count("Stopped a background command that was still running") == 2
    assert is_process_alive(await agent.wait_for_pid("detached"))
    assert (await agent.run_turn("hello")).messages == [["OK"]]


@pytest.mark.parametrize("provider_type", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("replies", "expected_text"),
    [
        (
            [[TextReply("one ", "two "), LengthCutoff()], [TextReply("three "), LengthCutoff()], TextReply("four")],
            "one two three four",
        ),
        ([[TextReply("one "), LengthCutoff()], [TextReply("lost"), HttpError()], TextReply("two")], "one two"),
        ([[TextReply("I will "), LengthCutoff()], [TextReply("look."), call_shell("ls")], TextReply("Seen.")], "Seen."),
        ([[TextReply("Looking."), call_shell("ls"), LengthCutoff()], TextReply("Seen.")], "Seen."),
    ],
    ids=["joined", "retried", "before a tool", "after a tool"],
)
async def test_truncated_response_is_continued(agent, model, provider_type, replies, expected_text):
    await agent.restart(
        {"provider_type": provider_type, "provider_url": model.url if provider_type == "openai" else model.origin}
    )
    model.default = lambda _: replies[len(model.requests) - 1]
    assert (await agent.run_turn("write at length")).response_text == expected_text
