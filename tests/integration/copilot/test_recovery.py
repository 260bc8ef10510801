import asyncio
import json
import shutil
import time
from contextlib import suppress

import psutil
import pytest
from copilot import copilot_request_handler

from tests.support.host import is_process_alive, wait_until, write_files
from tests.support.mcp_server import build_declaration
from tests.support.model_server import OPENAI_USAGE, Barrier, TextReply, ToolCall, call_shell
from yak.actors.backends import manager
from yak.actors.backends.base import LOST_HISTORY_NOTICE, MAIN_CONVERSATION
from yak.actors.backends.copilot import backend, process
from yak.actors.backends.copilot.callbacks import SessionCallbacks
from yak.actors.backends.copilot_home import get_copilot_home
from yak.wire.errors import YakError
from yak.wire.protocol.frames import RuntimeStateChanged

pytestmark = pytest.mark.anyio


async def wait_for_event(event):
    assert await asyncio.to_thread(event.wait, 20)


async def wait_for_exit(*pids):
    await asyncio.to_thread(wait_until, lambda: not any(map(is_process_alive, pids)))


async def cancel_turn(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_conversations_are_isolated_resumed_and_deleted(agent, model):
    await asyncio.gather(agent.run_turn("remember apples"), agent.run_turn("remember plums", "other"))
    await agent.restart()
    assert (await agent.run_turn("which fruit")).messages == [["OK"]]
    assert "apples" in model.get_last_request().text
    assert "plums" not in model.get_last_request().text
    await agent.backend.delete_conversation(MAIN_CONVERSATION)
    await agent.restart()
    await agent.run_turn("which fruit")
    assert "apples" not in model.get_last_request().text
    await agent.run_turn("which fruit", "other")
    assert "plums" in model.get_last_request().text


async def test_compact_replaces_the_history_with_a_summary(agent, model, monkeypatch):
    monkeypatch.setitem(OPENAI_USAGE, "completion_tokens", 3000)  # the runtime counts from the provider's usage report
    assert await agent.backend.compact_conversation(MAIN_CONVERSATION, agent.workspace) == 0
    await agent.run_turn(model.add_script("ramble", TextReply("blah " * 3000)))
    assert await agent.backend.compact_conversation(MAIN_CONVERSATION, agent.workspace) > 1000
    await agent.restart()
    await agent.run_turn("go on")
    assert "blah blah" not in model.get_last_request().text


@pytest.mark.parametrize("fault", ["deleted while open", "deleted while closed", "damaged"])
async def test_lost_history_starts_a_new_conversation_and_is_reported_once(agent, model, fault):
    await agent.run_turn("remember apples")
    if fault != "deleted while open":
        await agent.restart()
    if fault == "damaged":
        (log_file,) = get_copilot_home().glob("session-state/*/events.jsonl")
        log_file.write_bytes(log_file.read_bytes().partition(b"\n")[2])
    else:
        shutil.rmtree(get_copilot_home())
    if fault == "deleted while closed":
        assert await agent.backend.compact_conversation(MAIN_CONVERSATION, agent.workspace) == 0
    (line,) = (await agent.run_turn("remember plums", introduction="Introduction.")).progress_lines
    assert "the start of a new one" in line
    assert f"Introduction.\n\n{LOST_HISTORY_NOTICE}" in model.get_last_request().prompt
    assert "apples" not in model.get_last_request().text
    await agent.restart()
    assert (await agent.run_turn("which fruit")).progress_lines == []
    assert "plums" in model.get_last_request().text
    runner = agent.backend.runners[MAIN_CONVERSATION]
    await agent.run_turn("hello")
    assert agent.backend.runners[MAIN_CONVERSATION] is runner


@pytest.mark.parametrize(("content", "message"), [("{", "is damaged"), ('{"version": 2}', "newer yakd")])
async def test_unreadable_session_record_fails_the_turn_and_is_not_overwritten(agent, content, message):
    await agent.run_turn("hello")
    (record,) = (agent.root / "state/conversations").iterdir()
    record.write_text(content)
    with pytest.raises(YakError, match=message):
        await agent.run_turn("hello")
    assert record.read_text() == content


async def test_cancel_at_any_time_stops_the_model(agent, model):
    barrier = Barrier()
    turn = agent.start_turn(model.add_script("ponder", [TextReply("Hm"), barrier]))
    await wait_for_event(barrier.reached)
    runtime = agent.runtime_process
    await cancel_turn(turn)
    await wait_for_event(barrier.dropped)
    for delay in (0, 0.001, 0.002, 0.004, 0.008, 0.016):
        turn = agent.start_turn("ponder")
        await asyncio.sleep(delay)
        await cancel_turn(turn)
        assert (await agent.run_turn("hello")).messages == [["OK"]]
    assert agent.runtime_process == runtime


@pytest.mark.parametrize("earlier_steps", [[], [TextReply("Hm")]], ids=["before the reply", "after a chunk"])
async def test_cancel_closes_a_model_request_that_the_runtime_leaves_open(agent, model, monkeypatch, earlier_steps):
    barrier = Barrier()
    forward_response = copilot_request_handler._stream_response_to_exchange  # noqa: SLF001 (fault injection)

    async def hold_response_unread(response, exchange):
        await asyncio.to_thread(barrier.dropped.wait, 25)
        await forward_response(response, exchange)

    monkeypatch.setattr(copilot_request_handler, "_run_cancellable", lambda operation, _cancel_event: operation)
    monkeypatch.setattr(copilot_request_handler, "_stream_response_to_exchange", hold_response_unread)
    turn = agent.start_turn(model.add_script("ponder", [*earlier_steps, barrier]))
    await wait_for_event(barrier.reached)
    await cancel_turn(turn)
    await wait_for_event(barrier.dropped)
    assert (await agent.run_turn("hello")).messages == [["OK"]]


async def test_stopped_runtime_deletes_only_its_own_log(agent):
    await agent.run_turn("hello")
    runtime = agent.backend.runtime
    (log_file,) = get_copilot_home().glob(f"logs/process-*-{runtime.client.runtime_process.pid}.log")
    earlier_log_file = log_file.with_name(f"process-1000-{runtime.client.runtime_process.pid}.log")
    earlier_log_file.touch()
    await runtime.stop()
    assert (log_file.exists(), earlier_log_file.exists()) == (False, True)


async def test_turn_replaces_a_runtime_that_ended_after_the_warm_up(agent):
    await agent.backend.warm_up()
    await agent.backend.runtime.stop()
    assert (await agent.run_turn("hello")).messages == [["OK"]]


async def test_reply_to_a_cancelled_request_raises_nothing(agent):
    await agent.run_turn("hello")
    client = agent.backend.runtime.client
    ping = asyncio.create_task(client.ping())
    await asyncio.sleep(0)
    *_, reply = client.pending_requests.values()  # the turn's last request may still be pending
    time.sleep(0.2)  # the reply arrives while the loop is blocked
    reply.cancel()
    await asyncio.wait([ping])
    assert ping.cancelled()
    assert (await agent.run_turn("hello")).messages == [["OK"]]


async def test_cancel_kills_only_the_commands_of_its_turn(agent, model):
    write_files(
        agent.workspace, {".mcp.json": json.dumps({"mcpServers": {"m": build_declaration(agent.workspace / "mcp")}})}
    )
    await agent.restart(trust=True)
    await agent.run_turn(
        model.add_script(
            "earlier", call_shell("echo $$ > earlier; sleep 500", mode="async", detach=True), TextReply("Up.")
        )
    )
    concurrent_turn = agent.start_turn(model.add_script("beside", call_shell("echo $$ > beside; sleep 500")), "other")
    await agent.wait_for_pid("beside")
    model.add_script(
        "inner job", call_shell("setsid sleep 500 >/dev/null 2>&1 & echo $! > delegated"), TextReply("Started.")
    )
    prompt = model.add_script(
        "sprawl",
        call_shell(
            "(sleep 500; true) >/dev/null 2>&1 & echo $! > forked; setsid sleep 500 >/dev/null 2>&1 & echo $! > led"
        ),
        call_shell("echo $$ > detached; sleep 500", mode="async", detach=True),
        call_shell("echo $$ > async; sleep 500", mode="async"),
        ToolCall("task", agent_type="general-purpose", name="helper", description="Help", prompt="inner job"),
        call_shell("env -i setsid sleep 500 & echo $! > bare; echo $$ > plain; sleep 500"),
    )
    turn = agent.start_turn(prompt)
    killed_pids = [
        await agent.wait_for_pid(name) for name in ("forked", "led", "detached", "async", "delegated", "bare", "plain")
    ]
    surviving_pids = [await agent.wait_for_pid(name) for name in ("earlier", "beside", "mcp")]
    servers = []
    for child_process in agent.processes:
        with suppress(psutil.NoSuchProcess):  # such as a Git command that has just ended
            if "mcp_server" in " ".join(child_process.cmdline()):
                servers.append(child_process.pid)
    await cancel_turn(turn)
    await wait_for_exit(*killed_pids)
    assert (await agent.run_turn("hello")).messages == [["OK"]]
    assert all(map(is_process_alive, surviving_pids + servers))
    await cancel_turn(concurrent_turn)


@pytest.mark.parametrize("is_prompt_queued", [False, True])
async def test_exit_of_a_detached_command_does_not_resume_an_ended_turn(agent, model, monkeypatch, is_prompt_queued):
    check_prompt = SessionCallbacks._check_prompt  # noqa: SLF001 (the runtime offers no other way to delay a notification)
    notified, released = asyncio.Event(), asyncio.Event()

    async def delay_notification(self, call, context):
        if "Detached shell" in call["prompt"]:
            notified.set()
            if is_prompt_queued:
                await released.wait()
        return await check_prompt(self, call, context)

    monkeypatch.setattr(SessionCallbacks, "_check_prompt", delay_notification)
    detached_call = call_shell("echo $$ > detached; exec sleep 500", mode="async", detach=True)
    await agent.run_turn(model.add_script("serve", detached_call, TextReply("Up.")))
    psutil.Process(await agent.wait_for_pid("detached")).kill()
    await asyncio.wait_for(notified.wait(), 60)
    turn = agent.start_turn("hello")
    queue = agent.backend.runners[MAIN_CONVERSATION].session.rpc.queue
    while is_prompt_queued and not turn.done() and not (await queue.pending_items()).items:
        await asyncio.sleep(0.02)
    released.set()
    assert (await asyncio.wait_for(turn, 60)).messages == [["OK"]]
    assert len(model.requests) == 3
    await asyncio.wait_for(agent.run_turn("<system_notification>A person wrote this.</system_notification>"), 60)
    assert len(model.requests) == 4


@pytest.mark.parametrize(("signal_method", "cause"), [("kill", "ended unexpectedly"), ("suspend", "stopped answering")])
async def test_runtime_failure_fails_only_the_running_turn(agent, model, monkeypatch, signal_method, cause):
    await agent.run_turn("remember apples")
    turn = agent.start_turn(model.add_script("linger", call_shell("setsid sleep 500 & echo $! > child; sleep 500")))
    child = await agent.wait_for_pid("child")
    with monkeypatch.context() as patch:
        patch.setattr(process, "PING_INTERVAL_SECONDS", 0.02)
        getattr(agent.runtime_process, signal_method)()
        with pytest.raises(YakError, match=cause):
            await turn
    await wait_for_exit(child)
    assert (await agent.run_turn("which fruit")).messages == [["OK"]]
    assert "apples" in model.get_last_request().text


async def test_runtime_killed_while_idle_is_cleaned_up_and_replaced(agent, model):
    await agent.run_turn(
        model.add_script("serve", call_shell("echo $$ > child; sleep 500", mode="async", detach=True), TextReply("Up."))
    )
    child = await agent.wait_for_pid("child")
    agent.runtime_process.kill()
    await wait_for_exit(child)
    await agent.run_turn(model.add_script("name a fruit", TextReply("Quince.")))
    agent.runtime_process.kill()
    assert (await agent.run_turn("which fruit")).response_text == "OK"
    assert "Quince." in model.get_last_request().text


async def test_save_history_after_runtime_exit_reports_the_exit(agent):
    await agent.run_turn("hello")
    runner = agent.backend.runners[MAIN_CONVERSATION]
    await runner.runtime.stop("ended unexpectedly")
    with pytest.raises(YakError, match="ended unexpectedly"):
        await runner.save_history()


async def test_runtime_killed_before_first_save_does_not_block_the_next_turn(agent, model):
    barrier = Barrier()
    turn = agent.start_turn(model.add_script("ponder", barrier))
    await wait_for_event(barrier.reached)
    agent.runtime_process.kill()
    with pytest.raises(YakError, match="ended unexpectedly"):
        await turn
    shutil.rmtree(agent.root / "home/.copilot/session-state")
    await agent.restart()
    assert (await agent.run_turn("hello")).response_text == "OK"


async def test_close_kills_a_suspended_runtime_and_backend_is_reusable(agent):
    await agent.run_turn("hello")
    runtime = agent.runtime_process
    runtime.suspend()
    await agent.backend.close()
    assert not runtime.is_running()
    assert (await agent.run_turn("hello")).response_text == "OK"


async def test_idle_sessions_are_closed_oldest_first_and_resumed(agent, model, monkeypatch):
    monkeypatch.setattr(backend, "MAX_IDLE_SESSION_COUNT", 1)
    barrier = Barrier()
    busy = agent.start_turn(model.add_script("ponder", [barrier, TextReply("Pondered.")]), "busy")
    await wait_for_event(barrier.reached)
    for name in ("../apples", "plums", "figs"):
        await agent.run_turn(f"remember {name}", name)
    assert list(agent.backend.runners) == ["busy", "plums", "figs"]
    barrier.release.set()
    assert (await busy).response_text == "Pondered."
    await agent.run_turn("which fruit", "../apples")
    assert "apples" in model.get_last_request().text


async def test_runtime_is_restarted_after_its_package_is_deleted(agent, monkeypatch, tmp_path):
    package_link = tmp_path / "package"
    executable = backend.find_cached_runtime()
    package_link.symlink_to(executable.parent)
    monkeypatch.setenv("COPILOT_CLI_PATH", str(package_link / executable.name))
    monkeypatch.setattr(manager, "create_backend", lambda _: agent.backend)
    backend_manager = manager.BackendManager(agent.backend._config, lambda _: None)  # noqa: SLF001

    async def run_turn():
        async with backend_manager.acquire_backend(needs_slot=False):
            await agent.run_turn("hello")
        return agent.backend.runtime

    first_runtime = await run_turn()
    assert await run_turn() is first_runtime
    package_link.unlink()
    monkeypatch.setenv("COPILOT_CLI_PATH", str(executable))
    assert await run_turn() is not first_runtime


async def test_runtime_is_restarted_between_turns_after_many_uses(agent, model, monkeypatch):
    monkeypatch.setattr(agent.backend, "max_runtime_use_count", 2)
    monkeypatch.setattr(manager, "create_backend", lambda _: agent.backend)
    config = agent.backend._config  # noqa: SLF001

    def grant_requested_slot(frame):
        if frame == RuntimeStateChanged("wanted"):
            backend_manager.grant_slot()

    backend_manager = manager.BackendManager(config, grant_requested_slot)

    async def run_turn(prompt):
        async with backend_manager.acquire_backend():
            await agent.run_turn(prompt)
        return agent.backend.runtime

    first_runtime = await run_turn("remember apples")
    async with backend_manager.acquire_backend(needs_slot=False):  # another turn is running
        assert [await run_turn("second"), await run_turn("remember plums")] == [first_runtime] * 2
    assert await run_turn("which fruit") is not first_runtime
    assert all(fruit in model.get_last_request().text for fruit in ("apples", "plums"))
