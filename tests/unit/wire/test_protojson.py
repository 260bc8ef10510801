import json

import msgspec
import pytest
from a2a import types
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st

from yak.wire.a2a import protojson
from yak.wire.a2a.types import Message, Part, Role, SendMessageConfiguration, SendMessageRequest, TaskState, TaskStatus
from yak.wire.errors import ErrorCode, YakError


def decode_value(value, target_type):
    return protojson.decode_protojson(value if isinstance(value, bytes) else json.dumps(value).encode(), target_type)


def get_decode_error(value, target_type):
    with pytest.raises(YakError) as caught:
        decode_value(value, target_type)
    return caught.value


def test_decode_accepts_every_protojson_spelling():
    lenient = {
        "message": {"message_id": "m", "role": 1, "task_id": None, "parts": [{"raw": "-_8", "kind": "file"}]},
        "configuration": {"history_length": "3", "return_immediately": True},
        "unknown": {"a": 1},
    }
    expected = SendMessageRequest(
        Message("m", Role.USER, [Part(raw=b"\xfb\xff")]),
        SendMessageConfiguration(history_length=3, return_immediately=True),
    )
    assert decode_value(lenient, SendMessageRequest) == expected


def test_enum_numbers_are_those_of_the_protocol():
    for name, number in types.TaskState.items():
        assert decode_value({"state": number, "timestamp": "2026-01-01T00:00:00Z"}, TaskStatus).state is TaskState(name)


@pytest.mark.parametrize("extra", [b"", b',"unknown":1'])
def test_free_form_values_are_kept_as_sent(extra):
    value = b'{"snake_case":null,"n":1,"f":1.0,"big":123456789012345678901234567890,"s":"7"}'
    part = decode_value(b'{"data":null,"metadata":%b%b}' % (value, extra), Part)
    assert msgspec.json.encode(part) == b'{"data":null,"metadata":%b}' % value


def test_a_byte_order_mark_is_ignored():
    assert decode_value(b'\xef\xbb\xbf{"text":"a"}\r\n', Part) == Part(text="a")


@pytest.mark.parametrize(
    ("body", "error_code", "cause"),
    [
        (b"", ErrorCode.PARSE_ERROR, "not JSON"),
        (b'{"text":"\xff"}', ErrorCode.PARSE_ERROR, "UTF-8"),
        (b'{"text":"\\ud800 and more"}', ErrorCode.PARSE_ERROR, "not JSON"),
        (b'{"text":3}', ErrorCode.INVALID_PARAMS, "$.text"),
        (b'{"raw":"!"}', ErrorCode.INVALID_PARAMS, "$.raw"),
        (b'{"data":1e999}', ErrorCode.INVALID_PARAMS, "out of range"),
        (b'{"data":%b}' % (b"9" * 309), ErrorCode.INVALID_PARAMS, "digits"),
        (b'{"mediaType":"a","media_type":"b"}', ErrorCode.INVALID_PARAMS, "both"),
        (b'{"data":%b}' % (b"[" * 32 + b"]" * 32), ErrorCode.INVALID_PARAMS, "nested"),
        (b"[" * 1_000_000, ErrorCode.INVALID_PARAMS, "nested"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_decode_error_names_its_cause(body, error_code, cause):
    error = get_decode_error(body, Part)
    assert error.error_code is error_code
    assert cause in error.message


@given(st.text('[]{}"\\9', max_size=20), st.integers(28, 35))
def test_depth_limit_ignores_brackets_in_strings(noise, depth):
    value = text = noise * 40 + "9" * 400
    for _ in range(depth - 1):
        value = [noise, value]
    if depth <= protojson.MAX_DEPTH:
        assert decode_value({"filename": text, "data": value}, Part).data == value
    else:
        assert "nested" in get_decode_error({"filename": text, "data": value}, Part).message


@given(st.text(min_size=1), st.text(), st.binary(), st.booleans(), st.booleans())
def test_decode_accepts_protobuf_output(identifier, text, raw, snake_case, numbered):
    parts = [types.Part(text=text, media_type=text), types.Part(raw=raw)]
    sdk_message = types.Message(message_id=identifier, role=types.Role.ROLE_USER, parts=parts, context_id=text)
    serialized = json_format.MessageToJson(
        sdk_message, preserving_proto_field_name=snake_case, use_integers_for_enums=numbered
    )
    assert (
        json_format.Parse(msgspec.json.encode(decode_value(serialized.encode(), Message)), types.Message())
        == sdk_message
    )
