"""The protocol's side of one session: the handshake, the requests to the agent, and the routing of its messages."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec

from yak.actors.backends.acp import messages
from yak.actors.backends.acp.connection import AUTHENTICATION_REQUIRED, METHOD_NOT_FOUND, RpcError
from yak.actors.backends.acp.process import AgentProcess
from yak.actors.backends.acp.profile import AgentProfile, SessionLaunch
from yak.actors.redaction.redactor import get_redactor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.text import truncate_end
from yak.wire.version import VERSION

log = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 60.0
"""For each request that precedes the first prompt."""
_MAX_ERROR_LENGTH = 1000


class AgentRefusedError(YakError):
    """The agent has answered a request with the JSON-RPC error `code`."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(ErrorCode.WORK_FAILED, message)
        self.code = code


class SessionObserver(Protocol):
    """Receives what the agent sends during a turn. No method raises."""

    def handle_text(self, chunk: messages.MessageChunk) -> None:
        """Handle a part of the response."""

    def handle_tool_call(self, update: messages.AgentToolCall, *, is_new: bool) -> None:
        """Handle the start or a change of a tool call."""

    def handle_tokens(self, input_tokens: int, output_tokens: int) -> None:
        """Handle the usage of one or more model calls."""

    def handle_cost(self, cost_usd: float) -> None:
        """Handle an increase of the session's cost."""

    def request_permission(self, request: messages.PermissionRequest) -> Awaitable[str | None]:
        """Return the id of the chosen option, or None if the prompt was cancelled."""


class _Notification(msgspec.Struct, rename="camel"):
    session_id: str
    update: dict[str, Any]


class AgentSession:
    """One agent process with one session. Updates between turns, such as a replayed history, are dropped."""

    def __init__(self, profile: AgentProfile) -> None:
        self.process = AgentProcess(profile.name, self)
        self.id = ""
        self.observer: SessionObserver | None = None
        self.capabilities = messages.AgentCapabilities()
        self.context_token_count = 0
        self.cost_usd = 0.0
        """The running cost that the agent last reported."""
        self._profile = profile
        self._notification_handlers: dict[str, Callable[[Any], None]] = {}
        self._sends_token_updates = False
        self._advance_token_count = 0
        """The tokens that `report_model_call` has reported for the open prompt."""
        self._command_names: set[str] = set()
        self._commands_listed = asyncio.Event()

    @property
    def can_restore(self) -> bool:
        """Whether another process of the agent could continue the session."""
        return self.capabilities.can_resume or bool(self.capabilities.load_session)

    async def initialize_agent(self, launch: SessionLaunch) -> None:
        """Agree on the protocol's version, and read the agent's capabilities."""
        self._notification_handlers = launch.notification_handlers
        params = {
            "protocolVersion": messages.PROTOCOL_VERSION,
            "clientCapabilities": {"session": {"tokenUsage": {}}} | launch.client_capabilities,
            "clientInfo": {"name": "yakd", "version": VERSION},
        }
        response = await self._send_start_request("initialize", params, messages.InitializeResponse)
        if response.protocol_version != messages.PROTOCOL_VERSION:
            raise YakError(
                ErrorCode.MISCONFIGURED,
                f"{self._profile.name} speaks version {response.protocol_version} of the Agent Client Protocol, "
                f"and yakd needs version {messages.PROTOCOL_VERSION}.",
            )
        self.capabilities = response.agent_capabilities or self.capabilities

    async def create_session(self, params: dict[str, Any]) -> None:
        """Start a session with no history."""
        self.id = (await self._send_start_request("session/new", params, messages.NewSessionResponse)).session_id

    async def restore_session(self, session_id: str, params: dict[str, Any]) -> bool:
        """Continue the session `session_id`, and return whether the agent could."""
        if not self.can_restore:
            return False
        method = "session/resume" if self.capabilities.can_resume else "session/load"
        try:
            await self._send_start_request(method, params | {"sessionId": session_id}, object)
        except AgentRefusedError as error:
            if error.code == AUTHENTICATION_REQUIRED:
                raise
            log.warning("The session %s could not be restored. %s", session_id, error.message)
            return False
        self.id = session_id
        return True

    async def configure_session(self, launch: SessionLaunch) -> None:
        """Apply the title, mode and options of `launch`."""
        requests = [("session/set_title", {"title": launch.title})] if launch.title else []
        if launch.mode:
            requests.append(("session/set_mode", {"modeId": launch.mode}))
        for name, value in launch.config_options.items():
            requests.append(("session/set_config_option", {"configId": name, "value": value}))
        for method, params in requests:
            await self._send_start_request(method, params | {"sessionId": self.id}, object)

    async def wait_for_command_names(self, timeout_seconds: float) -> set[str]:
        """Return the agent's own slash commands; none if it does not list them within `timeout_seconds`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._commands_listed.wait(), timeout_seconds)
        return self._command_names

    async def send_prompt(self, content: list[dict[str, Any]]) -> messages.PromptResponse:
        """Return when the agent has finished with the prompt `content`."""
        params = {"sessionId": self.id, "prompt": content}
        self._advance_token_count = 0
        response = await self._send_request("session/prompt", params, messages.PromptResponse)
        if response.usage and not self._sends_token_updates:
            self._report_tokens(response.usage)
        return response

    def report_model_call(self) -> None:
        """Report the context's size as the input of a model call. It is deducted from the prompt's final usage."""
        if self.observer and not self._sends_token_updates:
            self._advance_token_count += self.context_token_count
            self.observer.handle_tokens(self.context_token_count, 0)

    def cancel_prompt(self) -> None:
        """Ask the agent to end the open prompt."""
        self.process.connection.send_notification("session/cancel", {"sessionId": self.id})

    def handle_notification(self, method: str, params: Any) -> None:
        """Pass an update of the session to the observer, and another notification to its handler, if it has one."""
        if handler := self._notification_handlers.get(method):
            handler(params)
        if method != "session/update":
            return
        notification = msgspec.convert(params, _Notification)
        if self.id and notification.session_id != self.id:
            return
        update = notification.update
        match kind := update.get("sessionUpdate"):
            case "agent_message_chunk" if self.observer:
                self.observer.handle_text(msgspec.convert(update, messages.MessageChunk))
            case "tool_call" | "tool_call_update" if self.observer:
                call = msgspec.convert(update, messages.AgentToolCall)
                self.observer.handle_tool_call(call, is_new=kind == "tool_call")
            case "token_usage":
                self._sends_token_updates = True
                self._report_tokens(msgspec.convert(update, messages.TokenUsage).usage)
            case "usage_update":
                self._handle_usage(msgspec.convert(update, messages.UsageUpdate))
            case "available_commands_update":
                commands = msgspec.convert(update, messages.AvailableCommandsUpdate).available_commands
                self._command_names = {command.name for command in commands}
                self._commands_listed.set()

    def handle_request(self, method: str, params: Any) -> Awaitable[Any]:
        """Pass a permission request to the observer, and refuse other requests."""
        if method != "session/request_permission":
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        request = msgspec.convert(params, messages.PermissionRequest)
        return _build_outcome(self.observer.request_permission(request) if self.observer else None)

    def _report_tokens(self, usage: messages.Usage) -> None:
        if self.observer:
            output_tokens = max(0, usage.output_tokens or 0)
            input_tokens = usage.total_tokens - output_tokens - self._advance_token_count
            self.observer.handle_tokens(max(0, input_tokens), output_tokens)

    def _handle_usage(self, usage: messages.UsageUpdate) -> None:
        self.context_token_count = usage.used
        if not (usage.cost and usage.cost.currency == "USD" and usage.cost.amount > 0):
            return
        amount = usage.cost.amount
        increase = amount - self.cost_usd if amount >= self.cost_usd else amount  # the agent has restarted its count
        self.cost_usd = amount
        if increase and self.observer:
            self.observer.handle_cost(increase)

    async def _send_start_request[T](self, method: str, params: dict[str, Any], result_type: type[T]) -> T:
        request = asyncio.create_task(self._send_request(method, params, result_type))
        try:
            await asyncio.wait([request], timeout=START_TIMEOUT_SECONDS)
            if not request.done():
                await self.process.stop_agent(f"did not answer `{method}` within {START_TIMEOUT_SECONDS:g} s")
            return await request
        finally:
            request.cancel()

    async def _send_request[T](self, method: str, params: dict[str, Any], result_type: type[T]) -> T:
        try:
            return msgspec.convert(await self.process.connection.send_request(method, params), result_type)
        except RpcError as error:
            raise self._convert_error(method, error) from None
        except msgspec.ValidationError as error:
            message = f"{self._profile.name} sent an invalid result of `{method}`: {error}."
            raise YakError(ErrorCode.WORK_FAILED, message) from None

    def _convert_error(self, method: str, error: RpcError) -> YakError:
        if custom_error := self._profile.convert_error(error.code, error.message, error.data):
            return custom_error
        cause = error.message
        if error.data:
            cause += f" {msgspec.json.encode(error.data).decode()}"
        cause = format_cause(cause)
        if error.code == AUTHENTICATION_REQUIRED:
            message = f"{self._profile.name} needs a sign-in ({cause}). {self._profile.sign_in_hint}"
        else:
            message = f"{self._profile.name} failed at `{method}`: {cause}."
        return AgentRefusedError(message, error.code)


def format_cause(cause: str) -> str:
    """Return the agent's `cause` of an error, redacted, as one bounded clause."""
    return truncate_end(" ".join(get_redactor().redact(cause).split()), _MAX_ERROR_LENGTH).rstrip(".")


async def _build_outcome(choice: Awaitable[str | None] | None) -> dict[str, Any]:
    option_id = await choice if choice else None
    if option_id is None:
        return {"outcome": {"outcome": "cancelled"}}
    return {"outcome": {"outcome": "selected", "optionId": option_id}}
