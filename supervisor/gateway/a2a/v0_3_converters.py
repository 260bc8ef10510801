"""Converts parameters from A2A 0.3 to 1.0, and results from 1.0 to 0.3.

0.3 has one format for JSON-RPC and a protobuf-based one for HTTP+JSON. HTTP+JSON parameters are first converted to
the JSON-RPC format. This module imports a2a-sdk, which is slow, so import it in a worker thread.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any, Protocol

from a2a.compat.v0_3 import a2a_v0_3_pb2 as legacy_proto
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as legacy_types
from a2a.compat.v0_3.proto_utils import FromProto, ToProto
from a2a.types import a2a_pb2 as current_proto
from google.protobuf.json_format import MessageToDict, ParseDict
from msgspec import json
from pydantic import BaseModel

from yak.wire.a2a import protojson
from yak.wire.a2a.types import Part
from yak.wire.a2a.v0_3 import WRAPPED_DATA_KEY, Json, convert_event, convert_task
from yak.wire.errors import ErrorCode, YakError

_FREE_FORM_KEYS = ("metadata", "data")
_ESCAPE_KEY = "sealed"


class ResultConverter(Protocol):
    """Converts a 1.0 result to 0.3: to the HTTP+JSON format if `is_rest`, otherwise to the JSON-RPC format."""

    def __call__(self, result: Json, *, is_rest: bool) -> object:
        """Return the converted `result`."""


def escape_values(value: Any, *, is_rest: bool) -> Any:
    """Return `value` with the fields that a2a-sdk would corrupt made safe. `unescape_values` reverses it.

    The SDK converts every number to a double, so free-form objects are wrapped as JSON strings. It drops characters
    that are not standard base64, so file contents are re-encoded.
    """
    if isinstance(value, list):
        return [escape_values(item, is_rest=is_rest) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _escape_field(key, field_value, is_rest=is_rest) for key, field_value in value.items()}


def _escape_field(key: str, value: Any, *, is_rest: bool) -> Any:
    if key == "data" and is_rest and isinstance(value, dict):  # the free-form object is one level deeper
        return escape_values(value, is_rest=False)
    if key in _FREE_FORM_KEYS:
        return {_ESCAPE_KEY: json.encode(value).decode()} if isinstance(value, dict) else value
    if key == "bytes" and isinstance(value, str):
        return b64encode(_decode_base64(value)).decode()
    if key in ("fileWithBytes", "file_with_bytes") and isinstance(value, str):
        content = _decode_base64(value)
        with suppress(ValueError):  # a2a-sdk encodes a file twice, and other clients once
            content = b64decode(content, validate=True)
        return b64encode(b64encode(content)).decode()
    return escape_values(value, is_rest=is_rest)


def _decode_base64(text: str) -> bytes:
    return protojson.convert_protojson({"raw": text}, Part).raw or b""


def unescape_values(value: Any) -> Any:
    """Return `value` with the free-form objects that `escape_values` wrapped restored."""
    if isinstance(value, list):
        return [unescape_values(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _unescape_field(key, field_value) for key, field_value in value.items()}
    if "value" in fields.get("data", ()) and fields.get("metadata", {}).pop(WRAPPED_DATA_KEY, False):
        fields |= {"data": fields["data"]["value"], "metadata": fields["metadata"] or None}
    return fields


def _unescape_field(key: str, value: Any) -> Any:
    if key not in _FREE_FORM_KEYS:
        return unescape_values(value)
    if isinstance(value, dict) and _ESCAPE_KEY in value:
        return json.decode(value.pop(_ESCAPE_KEY)) | value
    return value


def convert_send_params(params: Json) -> Json:
    """Return the 1.0 form of `MessageSendParams`."""
    request = legacy_types.SendMessageRequest(id="", params=legacy_types.MessageSendParams.model_validate(params))
    return MessageToDict(conversions.to_core_send_message_request(request))


def convert_task_query_params(params: Json) -> Json:
    """Return the 1.0 form of `TaskQueryParams`."""
    request = legacy_types.GetTaskRequest(id="", params=legacy_types.TaskQueryParams.model_validate(params))
    return MessageToDict(conversions.to_core_get_task_request(request))


def convert_task_id_params(params: Json) -> Json:
    """Return the 1.0 form of `TaskIdParams`."""
    return {"id": legacy_types.TaskIdParams.model_validate(params).id}


def convert_push_config_params(params: Json) -> Json:
    """Return the 1.0 form of a `TaskPushNotificationConfig`."""
    config = legacy_types.TaskPushNotificationConfig.model_validate(params)
    return MessageToDict(conversions.to_core_task_push_notification_config(config))


def convert_push_config_id_params(params: Json) -> Json:
    """Return the 1.0 form of a task id with an optional push notification config id."""
    legacy_params = legacy_types.GetTaskPushNotificationConfigParams.model_validate(params)
    converted_params = {"taskId": legacy_params.id}
    if legacy_params.push_notification_config_id:
        converted_params["id"] = legacy_params.push_notification_config_id
    return converted_params


def convert_rest_send_params(params: Json) -> Json:
    """Return the 0.3 JSON-RPC parameters of an HTTP+JSON request that sends a message."""
    request = ParseDict(params, legacy_proto.SendMessageRequest(), ignore_unknown_fields=True)
    return _dump_model(FromProto.message_send_params(request))


def convert_rest_push_config_params(params: Json) -> Json:
    """Return the 0.3 JSON-RPC parameters of an HTTP+JSON request that sets a push notification config."""
    body = {"config": params} | params  # a2a-sdk nests the config, and the specification does not
    request = ParseDict(body, legacy_proto.CreateTaskPushNotificationConfigRequest(), ignore_unknown_fields=True)
    config = FromProto.push_notification_config(request.config.push_notification_config)
    config.id = config.id or request.config_id
    return {"taskId": params["taskId"], "pushNotificationConfig": _dump_model(config)}


def convert_rest_push_config_id_params(params: Json) -> Json:
    """Return the 0.3 JSON-RPC parameters of an HTTP+JSON request that names push notification configs."""
    return {"id": params["taskId"], "pushNotificationConfigId": params.get("id")}


def convert_event_result(result: Json, *, is_rest: bool) -> Json:
    """Return the 0.3 form of a `StreamResponse`."""
    return convert_event(result, rest=is_rest)


def convert_task_result(result: Json, *, is_rest: bool) -> Json:
    """Return the 0.3 form of a `Task`."""
    return convert_task(result, rest=is_rest)


def convert_push_config_result(result: Json, *, is_rest: bool) -> Json:
    """Return the 0.3 form of a config, or of the first config in a list. Raise `YakError` if the list is empty."""
    configs = [result] if "url" in result else result.get("configs")
    if not configs:
        raise YakError(ErrorCode.TASK_NOT_FOUND, "This task has no push notification config. Set one first.")
    current_config = ParseDict(configs[0], current_proto.TaskPushNotificationConfig())
    legacy_config = conversions.to_compat_task_push_notification_config(current_config)
    if is_rest:
        return MessageToDict(ToProto.task_push_notification_config(legacy_config))
    return _dump_model(legacy_config)


def convert_push_config_list_result(result: Json, *, is_rest: bool) -> object:
    """Return the 0.3 form of a list of push notification configs."""
    configs = [convert_push_config_result(config, is_rest=is_rest) for config in result.get("configs", [])]
    return {"configs": configs} if is_rest else configs


def convert_empty_result(result: Json, *, is_rest: bool) -> Json | None:
    """Return the 0.3 result of a method that returns no value."""
    return {} if is_rest else None


def _dump_model(model: BaseModel) -> Json:
    return model.model_dump(mode="json", exclude_none=True)
