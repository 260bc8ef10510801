"""A2A 1.0 objects as structs whose JSON is the protocol's canonical ProtoJSON."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct

RESULT_ARTIFACT = "Result"
"""The name of the artifact that holds a task's answer."""

Metadata = dict[str, Any] | None


class ProtoStruct(Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """The base of the A2A structs. It forbids unknown fields, so that a spelling like `message_id` is detected."""


class TaskState(StrEnum):
    """The lifecycle state of a task. Members are in the order of their protobuf numbers."""

    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    @property
    def label(self) -> str:
        """The state as A2A 0.3 and the CLI spell it, such as `input-required`."""
        return self.name.lower().replace("_", "-")


TERMINAL_STATES = frozenset({TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})
PAUSED_STATES = frozenset({TaskState.INPUT_REQUIRED, TaskState.AUTH_REQUIRED})


class Role(StrEnum):
    """The sender of a message. Members are in the order of their protobuf numbers."""

    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Part(ProtoStruct):
    """Holds exactly one of `text`, `raw`, `url` and `data`."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    metadata: Metadata = None
    filename: str = ""
    media_type: str = ""


def join_text_parts(parts: list[Part], separator: str = "\n") -> str:
    """Return the text of `parts` joined by `separator`, without file and data parts."""
    return separator.join([part.text for part in parts if part.text is not None])


class Message(ProtoStruct):
    """One message from a client or an agent."""

    message_id: str
    role: Role
    parts: list[Part]
    context_id: str = ""
    task_id: str = ""
    metadata: Metadata = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []


class Artifact(ProtoStruct):
    """An output of a task: its result, patch or receipt."""

    artifact_id: str
    parts: list[Part]
    name: str = ""


class TaskStatus(ProtoStruct):
    """A task's state, with the time of the change and an optional message."""

    state: TaskState
    timestamp: datetime
    message: Message | None = None


class Task(ProtoStruct):
    """A unit of work, with its outputs and message history."""

    id: str
    context_id: str
    status: TaskStatus
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: Metadata = None


class TaskStatusUpdateEvent(ProtoStruct):
    """A stream event that carries a task's new status."""

    task_id: str
    context_id: str
    status: TaskStatus


class TaskArtifactUpdateEvent(ProtoStruct):
    """A stream event that replaces an artifact or, with `append`, extends it."""

    task_id: str
    context_id: str
    artifact: Artifact
    append: bool
    last_chunk: bool = False


class StreamResponse(ProtoStruct):
    """One stream event, with exactly one field set. With `task` or `message` it is also a `SendMessageResponse`."""

    task: Task | None = None
    message: Message | None = None
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None


class ListTasksResponse(ProtoStruct):
    """One page of tasks. `next_page_token` is empty on the last page."""

    tasks: list[Task]
    next_page_token: str
    page_size: int
    total_size: int


class AuthenticationInfo(ProtoStruct):
    """The `Authorization` header of a push notification."""

    scheme: str
    credentials: str = ""


class TaskPushNotificationConfig(ProtoStruct):
    """A webhook that receives a task's status updates."""

    url: str
    id: str = ""
    task_id: str = ""
    token: str = ""
    authentication: AuthenticationInfo | None = None
    tenant: str = ""


class SendMessageConfiguration(ProtoStruct):
    """The options of a `SendMessage` call."""

    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: int | None = None
    return_immediately: bool = False


class SendMessageRequest(ProtoStruct):
    """The parameters of a `SendMessage` call."""

    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata = None
    tenant: str = ""


def get_result_text(task: Task) -> str:
    """Return the text of the task's `Result` artifact; empty if it has none."""
    return "".join(
        join_text_parts(artifact.parts, "") for artifact in task.artifacts if artifact.name == RESULT_ARTIFACT
    )


def get_status_text(status: TaskStatus) -> str:
    """Return the text of the status message; empty if there is none."""
    return join_text_parts(status.message.parts) if status.message else ""
