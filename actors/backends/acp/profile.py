"""The `AgentProfile` base class, whose subclasses hold all that is particular to one ACP agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct, field

from yak.actors.backends.acp.call_conversion import convert_to_actions, describe_call, describe_result
from yak.actors.backends.acp.messages import AgentToolCall
from yak.actors.backends.base import Permission, TurnInput, TurnListener
from yak.actors.backends.mcp_failures import ProblemReporter
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.actors.backends.tool_server.server import DEFAULT_MAX_WAIT_SECONDS, BackendTool, ToolHandler
from yak.actors.policy.actions import Action
from yak.wire.errors import YakError


class RunningTurn(Protocol):
    """The running turn of a session, for an agent's hooks."""

    @property
    def listener(self) -> TurnListener:
        """The turn's listener."""

    def get_permission(self, call_id: str) -> Permission | None:
        """Return the listener's latest decision on the call `call_id`; None if it has made none."""

    def report_model_call(self) -> None:
        """Count the tokens of a model call now, for an agent that reports them only when its prompt ends."""

    def take_feedback(self) -> str:
        """Return the refusal reasons and notices that the model has not got. Otherwise they become a further prompt."""

    def end_turn(self, error: Exception) -> None:
        """Make the turn raise `error`, which may be a listener's `TurnPaused`."""

    async def authorize_actions(self, call_id: str, actions: list[Action]) -> Permission:
        """Decide on a call of one of the profile's own tools. If it is allowed, track it until `finish_call`."""

    async def finish_call(self, call_id: str) -> None:
        """Record what the call `call_id` wrote. Otherwise that happens when the agent reports the call's end."""


class SessionContext(Struct, kw_only=True):
    """One conversation's session. Each has an agent process of its own."""

    turn_input: TurnInput
    """The latest turn. Its directory and tools are the same for the whole session."""
    private_directory: Path
    """An empty directory outside the workspace, which is deleted when the process ends."""
    attachment_directory: Path
    """Holds attachments and long tool results. The model reads its files without the policy."""
    prelude_path: Path
    """A Bash script that each of the model's shells should run first. It is rewritten when a command is allowed.

    It unsets the variables that only `SessionLaunch.environment` sets, and applies the task's toolchain.
    """
    report_progress: Callable[[str], None]
    """Shows a status line in the turn that opens the session."""
    relay_command: list[str] = []
    """The result of `ToolServer.start`."""
    base_prelude: str = ""
    """The start of the script at `prelude_path`."""
    running_turn: RunningTurn | None = None
    problem_reporter: ProblemReporter = field(default_factory=ProblemReporter)

    def report_problem(self, problem: str) -> None:
        """Show `problem` once for the session: in the running turn, or else in the one that opens the session."""
        report_progress = self.running_turn.listener.report_progress if self.running_turn else self.report_progress
        self.problem_reporter.report_problem(problem, report_progress)


class SessionLaunch(Struct, frozen=True, kw_only=True):
    """How to start the agent and open its session."""

    command: list[str]
    environment: dict[str, str] = {}
    """Added to `build_shell_environment`."""
    client_capabilities: dict[str, Any] = {}
    meta: dict[str, Any] | None = None
    """The `_meta` of `session/new`, `session/load` and `session/resume`."""
    session_params: dict[str, Any] = {}
    """Further parameters of those methods."""
    hooks: dict[str, ToolHandler] = {}
    """Those of `ToolServer`."""
    notification_handlers: dict[str, Callable[[Any], None]] = {}
    """The functions that get the parameters of the agent's own notifications, by method."""
    stored_instructions: str = ""
    """System prompt text that the agent takes only for a new session. A restored one gets a change in its prompt."""
    log_prefix_pattern: str = ""
    """With `SESSION_ID.jsonl` appended, a glob of the agent's log, which is masked when the process ends."""
    title: str | None = None
    """Set with the extension `session/set_title`."""
    mode: str | None = None
    """Selected with `session/set_mode`. The turn fails if the agent refuses it."""
    config_options: dict[str, str] = {}
    """The values to select with `session/set_config_option`, by option id."""


class AgentProfile(ABC):
    """The defaults follow the protocol. A method that raises `YakError` fails the turn with its message."""

    name = "The ACP agent"
    """The subject of error messages."""
    sign_in_hint = "Sign in with the agent's own program, and send the message again."
    asks_permission = True
    """Whether the agent requests permission before every write and command. If not, whole turns are tracked."""
    streams_errors = False
    """Whether the cause of a failed prompt is in its last text chunk that has no message id, and not in the error."""
    interrupts_on_refusal = True
    """Whether a refusal cancels the prompt, so that the next one gives the reason. If not, the call is rejected."""
    restores_cost = False
    """Whether the running cost of a restored session includes that of a killed process, not only of one that exited."""
    max_tool_wait_seconds: float | None = DEFAULT_MAX_WAIT_SECONDS
    """That of `ToolServer`."""

    @abstractmethod
    def prepare_session(self, context: SessionContext) -> AbstractAsyncContextManager[SessionLaunch]:
        """Enter before the agent's process starts, and exit after it has ended."""

    def create_tools(self, context: SessionContext) -> list[BackendTool]:
        """Return further tools for the host's MCP server. It is called before `prepare_session`."""
        return []

    def bind_turn(
        self, context: SessionContext, on_error: Callable[[Exception], None]
    ) -> AbstractAsyncContextManager[None]:
        """Enter before each turn's first prompt, and exit after its last. `on_error` is `RunningTurn.end_turn`."""
        return nullcontext()

    async def wait_for_tools(self, context: SessionContext) -> None:
        """Return when the agent has the results of the running calls of `create_tools`. A pause waits for that."""
        return

    async def save_conversation(self, conversation: str) -> None:
        """Return when the agent has the results of the finished calls of `create_tools`, since it may be killed."""
        return

    def handle_call_end(self, call: AgentToolCall, context: SessionContext) -> None:
        """Handle the agent's report that it has the result of `call`."""
        return

    async def read_session_inputs(self, turn: TurnInput) -> object:
        """Return what `prepare_session` depends on besides the directory and tools. A change restarts the process."""
        return None

    def convert_to_actions(self, call: AgentToolCall, context: SessionContext) -> list[Action]:
        """Return the actions that the listener must allow for `call`. An empty list allows it at once.

        It is not called for the host's own tools.
        """
        return convert_to_actions(call, context.turn_input.working_directory)

    async def authorize_call(self, call: AgentToolCall, actions: list[Action], listener: TurnListener) -> Permission:
        """Decide on `call`. An override may refuse it, or require approval."""
        return await listener.authorize_tool_call(*actions)

    def get_host_tool_name(self, call: AgentToolCall, server_name: str) -> str | None:
        """Return the tool's name if `call` certainly goes to the MCP server `server_name`, which the host runs."""
        prefix = f"mcp__{server_name}__"
        return call.name.removeprefix(prefix) if call.name and call.name.startswith(prefix) else None

    def describe_call(self, call: AgentToolCall) -> ToolCall | None:
        """Return the transcript's entry for `call`, or None to leave it out."""
        return describe_call(call)

    def describe_result(self, call: AgentToolCall) -> ToolCallUpdate:
        """Return the status, exit code and output of `call`, which has returned.

        With the status `background`, its writes are tracked until `finish_call`, or until no command runs.
        """
        return describe_result(call)

    def convert_error(self, code: int, message: str, data: Any) -> YakError | None:
        """Return the error to show for the agent's JSON-RPC error, or None for the default."""
        return None
