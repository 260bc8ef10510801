"""The `Backend` protocol, and the `TurnListener` protocol through which a backend calls the actor."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol

from msgspec import Struct

from yak.actors.backends.outages import ProviderOutage
from yak.actors.backends.tool_calls import ObservedCall, ToolCall, ToolCallUpdate
from yak.actors.policy.actions import Action
from yak.actors.shell.command_environment import EnvironmentLoader
from yak.wire.state.sessions import MAIN_CONVERSATION as MAIN_CONVERSATION

LOST_HISTORY_NOTICE = "The earlier part of this conversation was lost. Say so if you need it to understand the message."


class TurnPaused(Exception):  # noqa: N818  # control flow, like StopIteration
    """Raised by a listener that stops waiting for a person or a provider, and whose task continues in a later turn.

    The backend lets the running calls finish, ends the turn, saves the conversation and re-raises it from `run_turn`.
    """


class ElicitationResponse(Struct, frozen=True):
    """The answer to an MCP server's elicitation."""

    action: Literal["accept", "decline", "cancel"]
    content: dict[str, Any] | None = None


type InputResult = str | ElicitationResponse
"""The response to an input request: text for the model, or the answer for an MCP server."""


class Permission(Struct, frozen=True):
    """The decision on one tool call."""

    refusal: str | None = None
    """The reason that the model gets, or None if the call may run."""
    is_approved_read: bool = False
    """A person approved the call and it only reads, so the model sees its result unmasked."""
    notice: str = ""
    """What changed while the call waited. The model gets it with the call's result."""


class TurnListener(Protocol):
    """The callbacks of a running turn. Every method is called on the event loop.

    An exception from any method ends the turn, and the backend re-raises it from `run_turn`.

    `authorize_tool_call`, `call_tool` and the `request_` methods may wait for a person for up to ten minutes each, and
    may be called concurrently. The backend suspends only the call that waits: other calls, background commands and
    sub-agents continue. It cancels the waits that are open when the turn ends.
    """

    @property
    def guards_credentials(self) -> bool:
        """Whether a search of a directory must omit its credential files."""

    def append_text(self, delta: str) -> None:
        """Append `delta` to the response."""

    def reset_text(self) -> None:
        """Discard the response so far, because a tool call, a retry or another message follows."""

    def report_progress(self, line: str) -> None:
        """Show a short, public status `line`. It never contains reasoning, tool arguments or tool output."""

    def start_tool_call(self, call: ToolCall) -> None:
        """Record that the model has made `call`, before it is authorized."""

    def update_tool_call(self, call_id: str, update: ToolCallUpdate) -> None:
        """Record that the call `call_id` waits, runs, has written output or has ended."""

    def record_usage(self, input_tokens: int, output_tokens: int) -> None:
        """Record the token usage of one model call."""

    def record_cost(self, cost_usd: float) -> None:
        """Record a cost that the agent has reported, in US dollars."""

    async def track_whole_turn(self) -> None:
        """Track every change until the turn ends, for an agent that writes without asking.

        Raise `YakError` unless the policy allows every call.
        """

    async def observe_tool_call(self, call: ObservedCall) -> None:
        """Record `call` as evidence of what the agent wrote, after `track_whole_turn`."""

    async def wait_for_provider(self, outage: ProviderOutage) -> None:
        """Return when the model request that met `outage` should be sent again, or raise `TurnPaused`."""

    async def authorize_tool_call(self, *actions: Action, requires_approval: bool = False) -> Permission:
        """Decide on one tool call. With `requires_approval`, only a person can allow it, whatever the policy."""

    async def flush_changes(self, *finished_actions: Action) -> None:
        """Record what `finished_actions` wrote. Each allowed action is passed once, when its call has returned.

        The model waits for this. A background command is passed within about a second of its exit instead.
        """

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """Run one of the turn's `tools` with no permission request, and return its result."""

    async def request_input(self, question: str, choices: list[str], *, allow_freeform: bool) -> str:
        """Return the answer to the model's `question`, as the result of its tool call."""

    async def request_elicitation(
        self, server: str, question: str, schema: dict[str, Any] | None
    ) -> ElicitationResponse:
        """Return a person's response to a `question` of the MCP `server`. The turn waits for it, up to a timeout."""

    def show_sign_in_url(self, server: str, url: str) -> AbstractContextManager[None]:
        """Show `url` while the backend waits for the sign-in to `server`. On a timeout, the listener ends the turn."""


class Attachment(Struct, frozen=True):
    """A file that a caller attached to a message."""

    name: str
    """The name that the caller supplied. It is not a safe file name."""
    media_type: str
    content: bytes


class ToolDefinition(Struct, frozen=True):
    """A tool that the listener runs."""

    name: str
    """Starts with `yak_`, so that it cannot collide with a backend's own tools."""
    description: str
    schema: dict[str, Any]
    """The JSON schema of its arguments."""


class TurnInput(Struct, frozen=True):
    """The prompt of one turn, with its conversation, directory, attachments and tools."""

    conversation: str
    working_directory: Path
    prompt: str
    attachments: list[Attachment] = []
    notices: str = ""
    """The host's notices, which precede the prompt."""
    introduction: str = ""
    """Precedes the notices, only if the conversation has no history yet."""
    tools: tuple[ToolDefinition, ...] = ()
    request: str = ""
    """The part of the prompt that callers wrote, without the host's additions."""
    instruction_files: tuple[str, ...] = ()
    """The skill and instruction files at any depth, relative to `working_directory`."""
    is_read_only: bool = False
    """Whether no turn of the task may write, so that the model needs no tools for it."""
    load_environment: EnvironmentLoader | None = None
    """Returns the environment of a shell command that has just been allowed. Without it, commands get the host's."""


class Backend(Protocol):
    """Runs turns. `registry.py` creates it from an `ActorConfig`, and it starts no process until one is needed.

    A failure is a `YakError`, with whose message the task ends. Conversations are saved in the config's
    `state_directory`, so a new instance resumes them. Different conversations may run concurrently.
    """

    needs_runtime: bool
    """Whether using it counts toward `--max-awake`."""
    max_runtime_use_count: int | None
    """The number of uses after which `close` must end its runtime, or None if there is no limit."""

    def is_runtime_deleted(self) -> bool:
        """Return whether `close` must end a runtime that needs files which have been deleted since it started."""

    async def prestart_runtime(self) -> None:
        """Start the runtime before any turn is known, if the backend's declaration has `can_prestart`."""

    async def warm_up(self) -> None:
        """Start the processes that a turn will need, while its prompt is still being built."""

    async def run_turn(self, turn: TurnInput, listener: TurnListener) -> None:
        """Return when the turn has ended. If cancelled, stop the model and its commands before re-raising."""

    async def run_sandboxed(self, directory: Path, command: str, env: dict[str, str]) -> tuple[int, str]:
        """Run `command` in a sandbox with no model, and return its exit code and output. Cancelling kills it."""

    async def save_conversation(self, conversation: str) -> None:
        """Make the running turn's history survive a kill, because one of its calls is about to wait for a person."""

    async def delete_conversation(self, conversation: str) -> None:
        """Make the conversation's next turn start with no history."""

    async def compact_conversation(self, conversation: str, directory: Path) -> int:
        """Summarise the conversation's history in place, and return the number of tokens freed."""

    async def close(self) -> None:
        """Stop every process started so far. The backend remains usable."""
