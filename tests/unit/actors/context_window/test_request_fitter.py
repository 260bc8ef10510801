"""A provider's failure that says nothing about the history or the context size changes neither."""

import httpx
import pytest
from msgspec import json

from yak.actors.backends.context_window.request_fitter import RequestFitter
from yak.actors.backends.context_window.size_tracker import ContextSizeTracker
from yak.actors.backends.context_window.summaries import parse_summary_reply
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings

CONTEXT_SIZE = 32_000
SUMMARY_EVENT = {"choices": [{"delta": {"content": "The summary"}}]}


@pytest.fixture
def tracker(tmp_path):
    model = ModelSettings("scripted", context_size=CONTEXT_SIZE)
    return ContextSizeTracker(ActorConfig("app", str(tmp_path), str(tmp_path), AgentSettings(), model))


def build_stream(*events):
    return httpx.Response(200, content=b"".join(b"data: %b\n\n" % json.encode(event) for event in events))


async def send_history(fitter, build_response, message_count=23):
    """Send `message_count` messages of 1,000 tokens. Return the status, and the bodies that the provider got."""
    bodies = []

    async def record_request(request):
        bodies.append(json.decode(request.content))
        return build_response()

    roles = [("user", "assistant")[index % 2] for index in range(message_count)]
    messages = [{"role": role, "content": f"FACT-{index} {'a' * 4000}"} for index, role in enumerate(roles)]
    request = httpx.Request("POST", "http://127.0.0.1", json={"messages": messages, "max_tokens": 32_000})
    return (await fitter.send_request(request, record_request)).status_code, bodies


@pytest.mark.anyio
@pytest.mark.parametrize(
    "build_failure",
    [
        lambda: httpx.Response(400, json={"error": {"message": "Your credit balance is too low."}}),
        lambda: build_stream(SUMMARY_EVENT, {"type": "error", "error": {"message": "Overloaded"}}),
        lambda: build_stream({"type": "response.failed", "response": {"error": {"message": "Try again."}}}),
        lambda: build_stream({"type": "error", "message": "Try again."}),
    ],
)
async def test_failed_summary_call_drops_no_history(tracker, tmp_path, build_failure):
    fitter = RequestFitter(tracker, tmp_path / "files")
    status, _ = await send_history(fitter, build_failure)
    assert status >= 400
    _, (summary_body, fitted_body) = await send_history(fitter, lambda: build_stream(SUMMARY_EVENT))
    assert summary_body["messages"][0]["content"].startswith("FACT-0 ")
    assert "The summary" in fitted_body["messages"][0]["content"]


@pytest.mark.anyio
async def test_output_limit_of_a_summary_leaves_room_for_reasoning(tracker, tmp_path):
    _, (summary_body, _) = await send_history(RequestFitter(tracker, tmp_path), lambda: build_stream(SUMMARY_EVENT))
    assert 6000 < summary_body["max_tokens"] < CONTEXT_SIZE - 22_000


@pytest.mark.anyio
async def test_context_that_other_requests_have_filled_keeps_its_size(tracker, tmp_path):
    response = httpx.Response(500, json={"error": {"message": "Context size has been exceeded."}})
    status, bodies = await send_history(RequestFitter(tracker, tmp_path), lambda: response, message_count=5)
    assert (status, len(bodies), tracker.get_size()) == (500, 1, CONTEXT_SIZE)


def test_unfinished_reasoning_is_no_summary():
    assert parse_summary_reply(json.encode({"choices": [{"message": {"content": "<think>First, I"}}]})).text == ""
