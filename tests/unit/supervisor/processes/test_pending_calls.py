import pytest
from msgspec import json

from yak.supervisor.processes import pending_calls
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import Call, StreamItem
from yak.wire.protocol.operations import CallerOrigin, CancelTask, SendMessage, SubscribeToTask


def test_unread_stream_fails_at_the_backlog_limit():
    pending_call = pending_calls.PendingCall(Call(1, SubscribeToTask("t"), CallerOrigin("http"), True, "key"))
    chunk = bytes(1024 * 1024)
    for _ in range(pending_calls.MAX_BACKLOG_BYTES // len(chunk) + 1):
        pending_call.add_reply(StreamItem(1, chunk))
        assert pending_call.outcome is None
    pending_call.add_reply(StreamItem(1, chunk))
    assert pending_call.outcome.error_code is ErrorCode.BUSY


def test_full_table_accepts_only_a_cancel():
    table = pending_calls.PendingCallTable("app", lambda frame: None, lambda call: None)

    def add_call(operation):
        table.add_call(pending_calls.PendingCall(Call(len(table), operation, CallerOrigin("http"), False, "key")))

    for _ in range(pending_calls.MAX_CALL_COUNT):
        add_call(SubscribeToTask("t"))
    with pytest.raises(YakError, match="too many open calls"):
        add_call(SubscribeToTask("t"))
    add_call(CancelTask("t"))
    assert len(table) == pending_calls.MAX_CALL_COUNT + 1


def build_send(text, **fields):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], **fields}
    return SendMessage(json.encode({"message": message}))


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (build_send("Fix the test"), True),
        (build_send(" /search retry"), False),
        (build_send(""), False),
        (build_send("yes", taskId="t"), False),
        (build_send("Rename it", metadata={"script": "true"}), False),
        (SendMessage(b"{"), False),
        (SubscribeToTask("t"), False),
    ],
)
def test_only_new_text_for_the_model_counts_as_a_prompt(operation, expected):
    table = pending_calls.PendingCallTable("app", lambda frame: None, lambda call: None)
    assert not table.starts_with_prompt
    table.add_call(pending_calls.PendingCall(Call(1, operation, CallerOrigin("http"), False, "key")))
    assert table.starts_with_prompt is expected
