"""The A2A method table: each method's name, route, parameters and actor operation, for both bindings."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, json

from yak.supervisor.gateway.http import check_request_size
from yak.wire.a2a.types import Part, ProtoStruct, Role, SendMessageRequest, TaskPushNotificationConfig, TaskState
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import (
    CancelTask,
    CreatePushConfig,
    DeletePushConfig,
    GetPushConfig,
    GetTask,
    ListPushConfigs,
    ListTasks,
    Operation,
    SendMessage,
    SubscribeToTask,
)

_INT32_MAX = 2**31 - 1
_PUSH_CONFIGS_PATH = "/tasks/{taskId}/pushNotificationConfigs"
_PATH_PARAMETER_TEMPLATE = r"(?P<\1>[^/]+)(?<!:cancel)(?<!:subscribe)"
"""An id may contain colons, as a URN does, but does not include a method's suffix."""

NonNegativeInt32 = Annotated[int, Meta(ge=0, le=_INT32_MAX)]
NonEmptyId = Annotated[str, Meta(min_length=1)]


class TaskIdParams(ProtoStruct):
    """Parameters of `CancelTask` and `SubscribeToTask`."""

    id: NonEmptyId


class GetTaskParams(ProtoStruct):
    """Parameters of `GetTask`."""

    id: NonEmptyId
    history_length: NonNegativeInt32 | None = None


class ListTasksParams(ProtoStruct):
    """Parameters of `ListTasks`."""

    context_id: str = ""
    status: TaskState = TaskState.UNSPECIFIED
    page_size: NonNegativeInt32 | None = None
    page_token: str = ""
    history_length: NonNegativeInt32 | None = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool = False


class EmptyParams(ProtoStruct):
    """Parameters of a method that ignores them."""


class ListPushConfigsParams(ProtoStruct):
    """Parameters of `ListTaskPushNotificationConfigs`."""

    task_id: NonEmptyId


class PushConfigIdParams(ProtoStruct):
    """Parameters of the methods that get or delete one push notification config."""

    task_id: NonEmptyId
    id: NonEmptyId


class MethodSpec(Struct, frozen=True, kw_only=True):
    """One A2A method. JSON-RPC selects it by `name`, and HTTP+JSON by `http_methods` and `path`."""

    name: str
    http_methods: tuple[str, ...]
    path: str
    """Relative to the agent's URL. Each `{field}` in it is a parameter."""
    params_type: type[ProtoStruct]
    build_operation: Callable[[Any], Operation] | None
    """Validates and converts the parameters. None for the extended card, which needs no actor."""
    is_streaming: bool = False


def compile_path_pattern(path: str) -> re.Pattern[str]:
    """Return a pattern that matches `path`, with a named group for each `{field}`."""
    return re.compile(re.sub(r"\{(\w+)\}", _PATH_PARAMETER_TEMPLATE, path))


def _build_send_message(request: SendMessageRequest) -> SendMessage:
    message = request.message
    if not message.message_id:
        raise _create_params_error("`message.messageId` is empty. Give the message an id, such as a UUID.")
    if message.role is not Role.USER:
        raise _create_params_error("`message.role` must be ROLE_USER.")
    if not message.parts:
        raise _create_params_error("`message.parts` is empty. Add a part with `text`.")
    for index, part in enumerate(message.parts):
        _validate_part(part, index)
    if request.configuration:
        history_length = request.configuration.history_length or 0
        if not 0 <= history_length <= _INT32_MAX:
            raise _create_params_error(f"`configuration.historyLength` must be from 0 to {_INT32_MAX}.")
    encoded_request = json.encode(request)
    check_request_size(len(encoded_request))  # The canonical encoding can be longer than the received body.
    return SendMessage(encoded_request)


def _validate_part(part: Part, index: int) -> None:
    content_field_count = (part.text is not None) + (part.raw is not None) + (part.url is not None)
    if content_field_count and part.data is None:
        part.data = UNSET  # Some clients send null for every field that they omit.
    if part.data is not UNSET:
        content_field_count += 1
    if content_field_count != 1:
        raise _create_params_error(
            f"`message.parts[{index}]` must have exactly one of `text`, `raw`, `url` and `data`."
        )


def _build_list_tasks(params: ListTasksParams) -> ListTasks:
    timestamp_after = params.status_timestamp_after
    if timestamp_after is not None:
        try:
            timestamp_after = timestamp_after.astimezone(UTC)
        except OverflowError:
            raise _create_params_error("`statusTimestampAfter` must be in the years 1 to 9999.") from None
    return ListTasks(
        context_id=params.context_id,
        status=params.status,
        page_size=params.page_size,
        page_token=params.page_token,
        history_length=params.history_length,
        status_timestamp_after=timestamp_after,
        include_artifacts=params.include_artifacts,
    )


def _build_create_push_config(config: TaskPushNotificationConfig) -> CreatePushConfig:
    if not config.task_id:
        raise _create_params_error("`taskId` is empty. Name the task whose changes are to be sent.")
    return CreatePushConfig(config)


def _create_params_error(message: str) -> YakError:
    return YakError(ErrorCode.INVALID_PARAMS, message)


METHODS = (
    MethodSpec(
        name="SendMessage",
        http_methods=("POST",),
        path="/message:send",
        params_type=SendMessageRequest,
        build_operation=_build_send_message,
    ),
    MethodSpec(
        name="SendStreamingMessage",
        http_methods=("POST",),
        path="/message:stream",
        params_type=SendMessageRequest,
        build_operation=_build_send_message,
        is_streaming=True,
    ),
    MethodSpec(
        name="GetTask",
        http_methods=("GET",),
        path="/tasks/{id}",
        params_type=GetTaskParams,
        build_operation=lambda params: GetTask(params.id, params.history_length),
    ),
    MethodSpec(
        name="ListTasks",
        http_methods=("GET",),
        path="/tasks",
        params_type=ListTasksParams,
        build_operation=_build_list_tasks,
    ),
    MethodSpec(
        name="CancelTask",
        http_methods=("POST",),
        path="/tasks/{id}:cancel",
        params_type=TaskIdParams,
        build_operation=lambda params: CancelTask(params.id),
    ),
    MethodSpec(
        name="SubscribeToTask",
        http_methods=("GET", "POST"),
        path="/tasks/{id}:subscribe",
        params_type=TaskIdParams,
        build_operation=lambda params: SubscribeToTask(params.id),
        is_streaming=True,
    ),
    MethodSpec(
        name="CreateTaskPushNotificationConfig",
        http_methods=("POST",),
        path=_PUSH_CONFIGS_PATH,
        params_type=TaskPushNotificationConfig,
        build_operation=_build_create_push_config,
    ),
    MethodSpec(
        name="ListTaskPushNotificationConfigs",
        http_methods=("GET",),
        path=_PUSH_CONFIGS_PATH,
        params_type=ListPushConfigsParams,
        build_operation=lambda params: ListPushConfigs(params.task_id),
    ),
    MethodSpec(
        name="GetTaskPushNotificationConfig",
        http_methods=("GET",),
        path=_PUSH_CONFIGS_PATH + "/{id}",
        params_type=PushConfigIdParams,
        build_operation=lambda params: GetPushConfig(params.task_id, params.id),
    ),
    MethodSpec(
        name="DeleteTaskPushNotificationConfig",
        http_methods=("DELETE",),
        path=_PUSH_CONFIGS_PATH + "/{id}",
        params_type=PushConfigIdParams,
        build_operation=lambda params: DeletePushConfig(params.task_id, params.id),
    ),
    MethodSpec(
        name="GetExtendedAgentCard",
        http_methods=("GET",),
        path="/extendedAgentCard",
        params_type=EmptyParams,
        build_operation=None,
    ),
)
METHODS_BY_NAME = {method.name: method for method in METHODS}
ROUTES = tuple((compile_path_pattern(method.path), method) for method in METHODS)
