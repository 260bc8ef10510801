"""The A2A 0.3 method table, in which each method adapts a 1.0 method.

This module imports a2a-sdk, which is slow, so import it in a worker thread.
"""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from google.protobuf.json_format import ParseError
from msgspec import Struct, json
from pydantic import ValidationError

from yak.supervisor.gateway.a2a import v0_3_converters as converters
from yak.supervisor.gateway.a2a.methods import METHODS_BY_NAME, MethodSpec, compile_path_pattern
from yak.supervisor.gateway.errors import build_error_details
from yak.supervisor.gateway.http import EventStream
from yak.wire.a2a import protojson
from yak.wire.a2a.types import PAUSED_STATES, TERMINAL_STATES, ProtoStruct, TaskState
from yak.wire.a2a.v0_3 import Json, convert_event
from yak.wire.errors import ErrorCode, YakError

_GET_PUSH_CONFIG = "tasks/pushNotificationConfig/get"
_MAX_REASON_LENGTH = 300


class LegacyMethod(Struct, frozen=True, kw_only=True):
    """One A2A 0.3 method, with the conversions to and from the 1.0 method that implements it."""

    name: str
    current_method: MethodSpec
    convert_params: Callable[[Json], Json]
    """Converts 0.3 JSON-RPC parameters to 1.0 parameters."""
    convert_result: converters.ResultConverter
    convert_rest_params: Callable[[Json], Json] = dict
    """Converts the merged body, query and path parameters of HTTP+JSON to 0.3 JSON-RPC parameters."""
    final_states: frozenset[TaskState] = frozenset()
    """The task states that end this method's stream."""

    @property
    def http_methods(self) -> tuple[str, ...]:
        """The HTTP methods that the HTTP+JSON route accepts."""
        return self.current_method.http_methods

    @property
    def path(self) -> str:
        """The HTTP+JSON route, relative to the agent's URL."""
        return "/v1" + self.current_method.path.replace("extendedAgentCard", "card")

    def decode_request(self, body: bytes, url_params: dict[str, str] | None) -> tuple[MethodSpec, ProtoStruct]:
        """Return the 1.0 method and parameters of a 0.3 request. Raise `YakError` if the request is invalid.

        `url_params` holds the query and path parameters of HTTP+JSON, and is None for JSON-RPC.
        """
        legacy_params = protojson.decode_protojson(body or b"{}", dict)
        try:
            legacy_params = converters.escape_values(legacy_params, is_rest=url_params is not None)
            if url_params is not None:
                legacy_params = self.convert_rest_params(legacy_params | url_params)
            params = converters.unescape_values(self.convert_params(legacy_params))
        except ValidationError as error:
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"]))
            raise _create_params_error(f"`{field_path}`: {first_error['msg']}") from None
        except (ParseError, ValueError, TypeError) as error:
            raise _create_params_error(str(error)) from None
        method = self.current_method
        if self.name == _GET_PUSH_CONFIG and "id" not in params:  # Without an id, 0.3 means the task's first config.
            method = METHODS_BY_NAME["ListTaskPushNotificationConfigs"]
        return method, protojson.convert_protojson(params, method.params_type)

    def convert_response(self, body: bytes, *, is_rest: bool) -> bytes:
        """Return the 0.3 form of the 1.0 response `body`."""
        if not self.current_method.build_operation:
            return body  # The extended card is built in 0.3 form.
        return json.encode(self.convert_result(json.decode(body), is_rest=is_rest))

    @asynccontextmanager
    async def convert_stream(self, stream: EventStream, *, is_rest: bool) -> AsyncIterator[AsyncIterable[list[bytes]]]:
        """Yield the 0.3 form of `stream`, which ends at one of `final_states` even if the 1.0 stream continues."""
        async with stream as batches, aclosing(self._convert_batches(batches, is_rest=is_rest)) as legacy_batches:
            yield legacy_batches

    def convert_batch(self, batch: list[bytes], *, is_rest: bool) -> tuple[list[bytes], bool]:
        """Return the 0.3 events of `batch` up to the first final one, and whether there is a final one."""
        legacy_events = []
        for event in map(json.decode, batch):
            task_or_update = event.get("task") or event.get("statusUpdate")
            is_final = bool(task_or_update) and task_or_update["status"]["state"] in self.final_states
            if is_final and "task" in event:
                # Only a status update can be marked `final`, so one must follow the task.
                legacy_events.append(json.encode(convert_event(event, rest=is_rest)))
                event = _build_status_event(event["task"])
            legacy_events.append(json.encode(convert_event(event, rest=is_rest, final=is_final)))
            if is_final:
                return legacy_events, True
        return legacy_events, False

    async def _convert_batches(
        self, batches: AsyncIterable[list[bytes]], *, is_rest: bool
    ) -> AsyncGenerator[list[bytes]]:
        async for batch in batches:
            legacy_events, is_final = self.convert_batch(batch, is_rest=is_rest)
            yield legacy_events
            if is_final:
                return


def encode_legacy_rest_error(error: YakError) -> bytes:
    """Return an HTTP+JSON error body. 0.3 specifies none; its clients read either `code` or `type`."""
    type_name = error.error_code.name.title().replace("_", "").removesuffix("Error") + "Error"
    details = build_error_details(error)
    return json.encode({"code": error.error_code.code, "type": type_name, "message": error.message, "data": details})


def _create_params_error(reason: str) -> YakError:
    short_reason = reason[:_MAX_REASON_LENGTH].rstrip(".")
    return YakError(ErrorCode.INVALID_PARAMS, f"The request is not valid A2A 0.3: {short_reason}.")


def _build_status_event(task: Json) -> Json:
    copied_fields = {key: task[key] for key in ("contextId", "status") if key in task}
    return {"statusUpdate": {"taskId": task["id"]} | copied_fields}


LEGACY_METHODS = (
    LegacyMethod(
        name="message/send",
        current_method=METHODS_BY_NAME["SendMessage"],
        convert_params=converters.convert_send_params,
        convert_result=converters.convert_event_result,
        convert_rest_params=converters.convert_rest_send_params,
    ),
    LegacyMethod(
        name="message/stream",
        current_method=METHODS_BY_NAME["SendStreamingMessage"],
        convert_params=converters.convert_send_params,
        convert_result=converters.convert_event_result,
        convert_rest_params=converters.convert_rest_send_params,
        final_states=TERMINAL_STATES | PAUSED_STATES,
    ),
    LegacyMethod(
        name="tasks/get",
        current_method=METHODS_BY_NAME["GetTask"],
        convert_params=converters.convert_task_query_params,
        convert_result=converters.convert_task_result,
    ),
    LegacyMethod(
        name="tasks/cancel",
        current_method=METHODS_BY_NAME["CancelTask"],
        convert_params=converters.convert_task_id_params,
        convert_result=converters.convert_task_result,
    ),
    LegacyMethod(
        name="tasks/resubscribe",
        current_method=METHODS_BY_NAME["SubscribeToTask"],
        convert_params=converters.convert_task_id_params,
        convert_result=converters.convert_event_result,
        final_states=TERMINAL_STATES | {TaskState.INPUT_REQUIRED},
    ),
    LegacyMethod(
        name="tasks/pushNotificationConfig/set",
        current_method=METHODS_BY_NAME["CreateTaskPushNotificationConfig"],
        convert_params=converters.convert_push_config_params,
        convert_result=converters.convert_push_config_result,
        convert_rest_params=converters.convert_rest_push_config_params,
    ),
    LegacyMethod(
        name="tasks/pushNotificationConfig/list",
        current_method=METHODS_BY_NAME["ListTaskPushNotificationConfigs"],
        convert_params=converters.convert_push_config_id_params,
        convert_result=converters.convert_push_config_list_result,
        convert_rest_params=converters.convert_rest_push_config_id_params,
    ),
    LegacyMethod(
        name=_GET_PUSH_CONFIG,
        current_method=METHODS_BY_NAME["GetTaskPushNotificationConfig"],
        convert_params=converters.convert_push_config_id_params,
        convert_result=converters.convert_push_config_result,
        convert_rest_params=converters.convert_rest_push_config_id_params,
    ),
    LegacyMethod(
        name="tasks/pushNotificationConfig/delete",
        current_method=METHODS_BY_NAME["DeleteTaskPushNotificationConfig"],
        convert_params=converters.convert_push_config_id_params,
        convert_result=converters.convert_empty_result,
        convert_rest_params=converters.convert_rest_push_config_id_params,
    ),
    LegacyMethod(
        name="agent/getAuthenticatedExtendedCard",
        current_method=METHODS_BY_NAME["GetExtendedAgentCard"],
        convert_params=dict,
        convert_result=converters.convert_empty_result,
    ),
)
LEGACY_METHODS_BY_NAME = {method.name: method for method in LEGACY_METHODS}
LEGACY_ROUTES = tuple((compile_path_pattern(method.path), method) for method in LEGACY_METHODS)
