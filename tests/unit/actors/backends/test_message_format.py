import pytest

from yak.actors.backends.copilot.provider.message_format import normalize_messages


@pytest.mark.parametrize(("arguments", "expected"), [("", "{}"), ('{"path": "a.py"}', '{"path":"a.py"}')])
def test_call_arguments_are_sent_as_compact_json(arguments, expected):
    call = {"id": "call_1", "function": {"name": "view", "arguments": arguments}}
    body = normalize_messages({"messages": [{"role": "assistant", "tool_calls": [call]}]}, is_compact=False)
    assert body["messages"][0]["tool_calls"][0]["function"]["arguments"] == expected
