"""What a backend reports about each tool call, for the task's progress lines and transcript."""

from typing import Literal

from msgspec import Struct

from yak.actors.policy.actions import Action


class ToolCall(Struct, frozen=True):
    """A tool call that the model has made. The listener redacts and bounds its text."""

    id: str
    """Unique among the calls of the turn that have not ended."""
    tool: str
    title: str = ""
    """What the tool does, such as `Running command`. It is public, so it never quotes an argument."""
    command: str | None = None
    path: str | None = None
    detail: str | None = None
    """The main argument that is neither a command nor a path, such as a search pattern or a URL."""
    is_sub_agent: bool = False
    needs_authorization: bool = False
    """It has not started, and an update will tell whether it runs."""


class ObservedCall(Struct, frozen=True):
    """What an agent that does not wait for permission has reported about a call, at `time_ns` since the epoch."""

    id: str
    actions: tuple[Action, ...]
    time_ns: int
    has_ended: bool


class ToolCallUpdate(Struct, frozen=True):
    """A change to a tool call. A field that is None keeps its value."""

    status: (
        Literal["waiting", "running", "background", "detached", "completed", "failed", "refused", "canceled"] | None
    ) = None
    """`waiting` lasts until the call is authorized. A `background` command outlasts its call, a `detached` its turn."""
    exit_code: int | None = None
    output: str | None = None
    """Text to append to the output."""
