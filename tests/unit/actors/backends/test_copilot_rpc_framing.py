import re
from pathlib import Path

import pytest

from yak.actors.backends.copilot.sdk import rpc_framing
from yak.actors.backends.copilot.sdk.rpc_framing import FrameDecoder, encode_frame


def build_event(event_type):
    return {"method": "session.event", "params": {"sessionId": "s", "event": {"type": event_type, "data": {}}}}


@pytest.mark.parametrize("chunk_size", [1, 7, 100_000])
def test_messages_survive_any_chunk_size(chunk_size):
    messages = [{"id": 1, "result": "é\r\n\r\n" * 500}, {"id": 2, "result": "\ud800"}, build_event("session.idle")]
    data = b"".join(map(encode_frame, messages))
    decoder = FrameDecoder()
    chunks = [data[offset : offset + chunk_size] for offset in range(0, len(data), chunk_size)]
    assert [message for chunk in chunks for message in decoder.decode_messages(chunk)] == messages


def test_unused_notifications_are_dropped_and_unknown_ones_are_kept():
    messages = [build_event("hook.start"), {"method": "session.lifecycle"}, build_event("added.later")]
    assert list(FrameDecoder().decode_messages(b"".join(map(encode_frame, messages)))) == messages[2:]


@pytest.mark.parametrize(
    "data", [b"panic\r\n\r\n", b"x" * 100, b"Content-Length: x\r\n\r\n", b"Content-Length: 1\r\n\r\n{"]
)
def test_invalid_frame_raises(data):
    with pytest.raises(ValueError):
        list(FrameDecoder().decode_messages(data))


def test_backend_reads_no_dropped_event():
    source = "".join(path.read_text() for path in Path(rpc_framing.__file__).parents[1].rglob("*.py"))
    read_classes = set(re.findall(r"events\.(\w+Data)\b", source))
    dropped_classes = {re.sub(r"[._]", "", name.title()) + "Data" for name in rpc_framing.UNUSED_EVENT_TYPES}
    assert "SessionIdleData" in read_classes
    assert "HookStartData" in dropped_classes
    assert not read_classes & dropped_classes
