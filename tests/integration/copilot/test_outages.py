import asyncio
import threading

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import find_free_port, wait_until
from tests.support.model_server import Barrier, FakeModelServer, HttpError, TextReply
from yak.actors.backends.base import TurnPaused
from yak.actors.backends.copilot.provider import stalls
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio


async def test_unreachable_provider_is_an_outage_until_its_probe_succeeds(agent):
    port = find_free_port()
    await agent.restart({"provider_url": f"http://127.0.0.1:{port}/v1"})
    with pytest.raises(TurnPaused) as raised:
        await agent.run_turn("private prompt")
    (outage,) = raised.value.args
    assert f"127.0.0.1:{port} cannot be reached: Connection refused" in outage.reason
    await agent.backend.close()
    assert (await outage.probe()).kind == "unreachable"
    with FakeModelServer(port=port) as model:
        model.default = HttpError(503, "Loading model")
        assert "HTTP 503: Loading model" in (await outage.probe()).reason
        model.default = TextReply("Hello.")
        assert await outage.probe() is None
        assert [request.text for request in model.requests] == ["Hi", "Hi"]


async def test_http_errors_name_their_cause_without_the_key(agent, model, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-1234")
    await agent.restart({"provider_key_env": "MY_KEY"})
    replies = iter(
        [
            HttpError(429, "Pay for key-1234.", "insufficient_quota"),
            HttpError(429, "Slow down", headers={"Retry-After": "7"}),
            HttpError(529, "Overloaded"),
            TextReply("Done."),
        ]
    )
    listener = await agent.run_turn(model.add_script("persist", lambda _: next(replies)))
    assert listener.messages == [["Done."]]
    assert [(outage.kind, outage.compute_delay(0), outage.compute_delay(10**6)) for outage in listener.outages] == [
        ("quota", 10, 60),
        ("rate_limit", 7, 7),
        ("unavailable", 1, 30),
    ]
    assert listener.outages[0].reason.endswith("has no quota left (HTTP 429: insufficient_quota: Pay for ***).")
    for status, message, cause in [
        (401, "Bad key-1234", "refuses the key from MY_KEY"),
        (403, "Wrong region", "denies access"),
        (404, "Unknown name", "has no such path or model"),
        (429, "Request too large", "Lower --context-size"),
    ]:
        with pytest.raises(YakError, match=cause) as raised:
            await agent.run_turn(model.add_script(f"get {status}", HttpError(status, message)))
        assert f"HTTP {status}: {message.replace('key-1234', '***')}" in raised.value.message


async def test_slow_local_server_is_reported_and_its_request_is_not_restarted(agent, model, monkeypatch):
    for name in ("FIRST_REPORT_SECONDS", "KEEP_ALIVE_INTERVAL_SECONDS", "REMOTE_TIMEOUT_SECONDS"):
        monkeypatch.setattr(stalls, name, 0.05)
    send_headers = threading.Event()
    barrier = Barrier()
    model.default = lambda _: send_headers.wait(60) and [TextReply("Slow "), barrier, TextReply("answer.")]
    listener = RecordingListener()
    turn = asyncio.create_task(agent.run_turn("hello", listener=listener))
    for step, event in [("start", send_headers), ("continue", barrier.release)]:
        line = f"Waiting for the model at {model.origin} to {step} its reply: nothing for 0.2 s"
        await asyncio.to_thread(wait_until, lambda line=line: line in str(listener.progress_lines))
        event.set()
    assert (await turn).messages == [["Slow ", "answer."]]
    assert len(model.requests) == 1


async def test_dead_remote_stream_is_retried(agent, model, monkeypatch):
    monkeypatch.setattr(stalls, "is_local_url", lambda _: False)
    monkeypatch.setattr(stalls, "REMOTE_TIMEOUT_SECONDS", 1)
    model.default = lambda _: [TextReply("Half"), Barrier()] if len(model.requests) == 1 else TextReply("Whole.")
    listener = await agent.run_turn("hello")
    assert listener.response_text == "Whole."
    assert listener.progress_lines[0].startswith("Trying the model again: ")
    assert "sent nothing for 1 s" in listener.progress_lines[0]


async def test_retry_names_the_providers_message_without_its_json(agent, model):
    error = HttpError(500, "The worker crashed.", "server_error")
    model.default = lambda _: error if len(model.requests) == 1 else TextReply("Whole.")
    listener = await agent.run_turn("hello")
    assert listener.progress_lines == ["Trying the model again: server_error: The worker crashed"]
