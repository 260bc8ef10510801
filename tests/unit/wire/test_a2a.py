"""Our structs and a2a-sdk's types agree on generated objects."""

from datetime import UTC, datetime

import pytest
from a2a import types
from a2a.compat.v0_3 import a2a_v0_3_pb2, conversions
from a2a.compat.v0_3 import types as v0_3_types
from a2a.compat.v0_3.proto_utils import ToProto
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json

from yak.wire.a2a import protojson, v0_3
from yak.wire.a2a import types as a2a

TEXT = st.text(max_size=4)
NAME = st.text(min_size=1, max_size=4)
VALUE = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e15, 1e15) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
METADATA = st.none() | st.dictionaries(TEXT, VALUE, max_size=2)


def build_list_strategy(items, min_size=0):
    return st.lists(items, min_size=min_size, max_size=2)


PART = st.one_of(
    st.builds(a2a.Part, metadata=METADATA, filename=TEXT, media_type=TEXT, **content)
    for content in ({"text": TEXT}, {"raw": st.binary(max_size=4)}, {"url": TEXT}, {"data": VALUE})
)
ROLE = st.sampled_from(list(a2a.Role)[1:])
MESSAGE = st.builds(
    a2a.Message,
    NAME,
    ROLE,
    build_list_strategy(PART, 1),
    TEXT,
    TEXT,
    METADATA,
    build_list_strategy(TEXT),
    build_list_strategy(TEXT),
)
ARTIFACT = st.builds(a2a.Artifact, NAME, build_list_strategy(PART, 1), TEXT)
STATE = st.sampled_from(list(a2a.TaskState)[1:])
STATUS = st.builds(a2a.TaskStatus, STATE, st.datetimes(timezones=st.just(UTC)), st.none() | MESSAGE)
TASK = st.builds(a2a.Task, NAME, NAME, STATUS, build_list_strategy(ARTIFACT), build_list_strategy(MESSAGE), METADATA)
EVENT = st.one_of(
    st.builds(a2a.StreamResponse, task=TASK),
    st.builds(a2a.StreamResponse, message=MESSAGE),
    st.builds(a2a.StreamResponse, status_update=st.builds(a2a.TaskStatusUpdateEvent, NAME, NAME, STATUS)),
    st.builds(
        a2a.StreamResponse,
        artifact_update=st.builds(a2a.TaskArtifactUpdateEvent, NAME, NAME, ARTIFACT, *[st.booleans()] * 2),
    ),
)
PAGE = st.builds(a2a.ListTasksResponse, build_list_strategy(TASK), TEXT, st.integers(1, 100), st.integers(0, 2**31 - 1))
PUSH = st.builds(
    a2a.TaskPushNotificationConfig,
    NAME,
    TEXT,
    TEXT,
    TEXT,
    st.none() | st.builds(a2a.AuthenticationInfo, NAME, TEXT),
    TEXT,
)
LENGTH = st.none() | st.integers(0, 2**31 - 1)
CONFIGURATION = st.builds(
    a2a.SendMessageConfiguration, build_list_strategy(TEXT), st.none() | PUSH, LENGTH, st.booleans()
)
REQUEST = st.builds(a2a.SendMessageRequest, MESSAGE, st.none() | CONFIGURATION, METADATA, TEXT)


@pytest.mark.parametrize("sdk_value", [types.StreamResponse, types.ListTasksResponse])
@settings(max_examples=50)
@given(st.data())
def test_responses_round_trip_through_a2a_sdk(sdk_value, data):
    value = data.draw(EVENT if sdk_value is types.StreamResponse else PAGE)
    parsed = json_format.Parse(json.encode(value), sdk_value())
    serialized = json_format.MessageToJson(parsed, always_print_fields_with_no_presence=True)
    assert protojson.decode_protojson(serialized.encode(), type(value)) == value


@given(REQUEST, st.booleans(), st.booleans())
def test_requests_from_a2a_sdk_decode_in_every_spelling(value, snake_case, numbered):
    parsed = json_format.Parse(json.encode(value), types.SendMessageRequest())
    serialized = json_format.MessageToJson(
        parsed, preserving_proto_field_name=snake_case, use_integers_for_enums=numbered
    )
    assert protojson.decode_protojson(serialized.encode(), a2a.SendMessageRequest) == value


@given(EVENT.filter(lambda event: b'"metadata":{}' not in json.encode(event)))  # a2a-sdk drops some empty ones
def test_v0_3_conversion_matches_a2a_sdk(value):
    sdk_value = conversions.to_compat_stream_response(
        json_format.Parse(json.encode(value), types.StreamResponse())
    ).result
    final = getattr(sdk_value, "final", False)
    rpc, rest = (v0_3.convert_event(json.decode(json.encode(value)), rest=rest, final=final) for rest in (False, True))
    assert rpc.keys() == sdk_value.model_dump(exclude_none=True).keys()
    parsed = v0_3_types.SendStreamingMessageSuccessResponse.model_validate({"result": rpc}).result
    assert json_format.ParseDict(rest, a2a_v0_3_pb2.StreamResponse()) == ToProto.stream_response(sdk_value)
    if hasattr(sdk_value, "status"):
        assert datetime.fromisoformat(parsed.status.timestamp) == datetime.fromisoformat(sdk_value.status.timestamp)
        parsed.status.timestamp = sdk_value.status.timestamp  # the digits of a fraction may differ
    assert parsed == sdk_value
