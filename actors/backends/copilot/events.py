"""Translates the session events of one turn to listener calls, and detects the end of the turn."""

import asyncio

from copilot import session_events as events

from yak.actors.backends.base import TurnListener, TurnPaused
from yak.actors.backends.copilot.mcp_servers import McpAuthExpired
from yak.actors.backends.copilot.provider.failures import extract_error_detail
from yak.actors.backends.copilot.reply_monitor import (
    AUXILIARY_INTERACTIONS,
    EMPTY_REPLY_ERROR,
    BadReply,
    ReasoningFilter,
    ReplyMonitor,
)
from yak.actors.backends.copilot.tools.tool_calls import ToolCallTranslator
from yak.wire.errors import ErrorCode, YakError
from yak.wire.text import truncate_end

_MAX_CAUSE_LENGTH = 300
_TRUNCATED_MESSAGE = (
    "The answer is incomplete: the provider cut it off at its length limit each time that the model went on. "
    "The task's Result holds the text so far. Raise that limit, or ask for less at a time."
)


class EventTranslator:
    """Tracks one turn's progress, and passes only its public events to `listener`. Errors never quote `api_key`."""

    def __init__(self, listener: TurnListener, api_key: str | None) -> None:
        self.listener = listener
        self.is_prompt_accepted = False
        """Events that arrive before this is set do not belong to the turn."""
        self._prompt_id: str | None = None
        self._block_reasons: dict[str, str] = {}
        """Why a hook has blocked a message, by its id. That may be a notification, and may precede `set_prompt_id`."""
        self.has_model_message = False
        self.is_model_idle = False
        """The model has finished its response, although the exit of a background command would resume it."""
        self.background_commands: set[str] = set()
        """The commands that the model chose not to wait for."""
        self.session_idle = asyncio.Event()
        self.running_call_ids: set[str] = set()
        """The tool calls that were allowed and have not returned."""
        self.returned_call_ids: set[str] = set()
        """The tool calls that have returned, and whose results are not in the session's history yet."""
        self.completed_call_count = 0
        self._calls: dict[str, tuple[str, object]] = {}
        """The name and arguments of each call in progress, by its id."""
        self.state_changed = asyncio.Event()
        """Set when the turn may have ended."""
        self.pause_reason: TurnPaused | None = None
        self.failure: Exception | None = None
        self.rejections: dict[int | None, str] = {}
        """Errors that replace the runtime's own, by HTTP status."""
        self._failure_cause = ""
        self.reply_monitor = ReplyMonitor()
        self._reasoning_filter = ReasoningFilter()
        self._api_key = api_key
        self._tool_call_translator = ToolCallTranslator(listener)
        self.is_muted = False
        self._message_id = ""
        self._chunks: list[str] = []
        self._is_truncated = False
        """The provider ended the latest message at its length limit. The runtime continues it at most twice."""
        self._truncated_text = ""
        """The text of the truncated messages that the current one continues."""

    @property
    def is_finished(self) -> bool:
        """Whether the session has become idle or the turn has failed."""
        return self.session_idle.is_set() or self.failure is not None

    @property
    def is_interrupted(self) -> bool:
        """Whether the turn has been paused or has failed, so that no further request may reach the listener."""
        return self.pause_reason is not None or self.failure is not None

    @property
    def response_text(self) -> str:
        """The text of the latest message, after that of the truncated ones that it continues."""
        return self._truncated_text + "".join(self._chunks)

    def set_prompt_id(self, message_id: str) -> None:
        """Record the id of the turn's prompt, so that the turn fails if a hook blocks it."""
        self._prompt_id = message_id
        self._fail_if_prompt_is_blocked()

    def mute(self) -> None:
        """Stop passing events to the listener."""
        self.is_muted = True

    def handle_event(self, event: events.SessionEvent) -> None:
        """Update the turn's state from `event`, and call the listener if the event is public."""
        match event.data:
            case events.UserMessageData() if not event.agent_id:
                self.is_prompt_accepted = True
            case events.SessionWarningData(warning_type="policy_blocked", originating_message_id=str(message_id)):
                self._block_reasons[message_id] = event.data.message
                self._fail_if_prompt_is_blocked()
            case events.SessionIdleData() if self.is_prompt_accepted and not event.agent_id:
                self._handle_session_idle(event.data)
            case events.ToolExecutionCompleteData(tool_call_id=call_id):
                self.running_call_ids.discard(call_id)
                self.returned_call_ids.discard(call_id)
                self.completed_call_count += 1
                self._calls.pop(call_id, None)
                self.state_changed.set()
            case events.SessionErrorData(message=message) if not event.agent_id and EMPTY_REPLY_ERROR not in message:
                default_message = f"The model failed: {self._clean_message(message)[:1000]}"
                self.fail_turn(
                    YakError(ErrorCode.WORK_FAILED, self.rejections.get(event.data.status_code, default_message))
                )
        if self.is_prompt_accepted and not self.is_muted:
            try:
                self._forward_event(event)
                self._tool_call_translator.handle_event(event)
                self.reply_monitor.handle_event(event)
            except BadReply as reason:
                self.pause_turn(reason)
            except Exception as error:  # the SDK would only log it, and the response would lack text
                self.fail_turn(error)

    def finish_call(self, name: str, arguments: object) -> str | None:
        """Mark the matching call as returned, and return its id. The hook precedes the event, and has no id."""
        for call_id in self.running_call_ids:
            if self._calls.get(call_id) == (name, arguments):
                self.running_call_ids.discard(call_id)
                self.returned_call_ids.add(call_id)
                return call_id
        return None

    def replace_arguments(self, name: str, original: object, modified: object) -> None:
        """Record that a hook has changed the arguments of a call, so that `finish_call` still finds it."""
        for call_id, invocation in self._calls.items():
            if invocation == (name, original):
                self._calls[call_id] = (name, modified)

    def pause_turn(self, reason: TurnPaused) -> None:
        """Pause the turn. A listener's `reason` replaces the backend's own, which a later turn detects again."""
        if not self.pause_reason or isinstance(self.pause_reason, McpAuthExpired | BadReply):
            self.pause_reason = reason
        self.state_changed.set()

    def fail_turn(self, error: Exception) -> None:
        """End the turn with `error`, unless it has already failed."""
        self.failure = self.failure or error
        self.mute()
        self.state_changed.set()

    def _fail_if_prompt_is_blocked(self) -> None:
        if self._prompt_id in self._block_reasons and not self.is_prompt_accepted:
            reason = truncate_end(self._clean_message(self._block_reasons[self._prompt_id]), _MAX_CAUSE_LENGTH)
            message = f"A hook in your Copilot settings blocked the prompt: {reason}"
            self.fail_turn(YakError(ErrorCode.FORBIDDEN, message))

    def _handle_session_idle(self, data: events.SessionIdleData) -> None:
        if data.aborted:
            self.fail_turn(YakError(ErrorCode.WORK_FAILED, "The Copilot runtime aborted the turn. Try again."))
        elif self._is_truncated:
            self.fail_turn(YakError(ErrorCode.WORK_FAILED, _TRUNCATED_MESSAGE))
        self.session_idle.set()
        self.state_changed.set()

    def _forward_event(self, event: events.SessionEvent) -> None:
        match data := event.data:
            case events.AssistantUsageData():
                self.listener.record_usage(int(data.input_tokens or 0), int(data.output_tokens or 0))
                if not event.agent_id and data.interaction_type not in AUXILIARY_INTERACTIONS:
                    self._is_truncated = data.finish_reason == "length"
            case events.ToolExecutionStartData():
                self._handle_tool_start(data, is_sub_agent=bool(event.agent_id))
            case events.McpOauthRequiredData() if not data.runtime_refresh_supported:
                self.pause_turn(McpAuthExpired(data.server_name))
            case events.McpOauthRecoveryCompletedData() if data.outcome.value == "failed":
                self.pause_turn(McpAuthExpired(data.server_name))
            case _ if not event.agent_id:
                self._forward_main_agent_event(event)

    def _forward_main_agent_event(self, event: events.SessionEvent) -> None:
        match data := event.data:
            case events.AssistantTurnStartData():
                self.is_model_idle = False
                self._begin_message()
            case events.AssistantIdleData():
                self.is_model_idle = True
            case events.AssistantMessageDeltaData(delta_content=delta) if delta:
                self._append_text(data.message_id, delta)
            case events.AssistantMessageData():
                self.has_model_message = True
                if data.content and (data.message_id != self._message_id or data.content != "".join(self._chunks)):
                    self._discard_message()
                    self._append_text(data.message_id, data.content)
                if data.content and not self._is_truncated:
                    self._publish_text(self._reasoning_filter.flush_buffer())
            case events.AssistantTurnRetryData():
                self._discard_message()
                self.listener.report_progress(f"Trying the model again: {self._failure_cause}".removesuffix(": "))
                self._failure_cause = ""
            case events.ModelCallFailureData(error_message=str(message)):
                detail = extract_error_detail(message.encode(errors="replace"))
                self._failure_cause = truncate_end(self._clean_message(detail).strip('".'), _MAX_CAUSE_LENGTH)

    def _handle_tool_start(self, data: events.ToolExecutionStartData, *, is_sub_agent: bool) -> None:
        self._calls[data.tool_call_id] = (data.tool_name, data.arguments)
        if not is_sub_agent:
            self._is_truncated = False
            self._begin_message()
            self._discard_message()
        if isinstance(data.arguments, dict) and data.arguments.get("mode") == "async":
            self.background_commands.add(str(data.arguments.get("command")))

    def _append_text(self, message_id: str, text: str) -> None:
        if message_id != self._message_id:
            self._discard_message()
            self._message_id = message_id
        self._chunks.append(text)
        self._publish_text(self._reasoning_filter.filter_chunk(text))

    def _publish_text(self, text: str) -> None:
        if text:
            self.listener.append_text(text)

    def _begin_message(self) -> None:
        """Start a message that continues the text so far if that was truncated, and otherwise replaces it."""
        text = self.response_text
        if self._is_truncated or not text:
            self._truncated_text = text
            self._chunks = []
        else:
            self._truncated_text = ""
            self._chunks = [text]

    def _discard_message(self) -> None:
        """Discard the current message, but not the truncated ones that it continues."""
        if self._chunks:
            self._chunks.clear()
            self.listener.reset_text()
            self._reasoning_filter = ReasoningFilter()
            self._publish_text(self._reasoning_filter.filter_chunk(self._truncated_text))

    def _clean_message(self, message: str) -> str:
        if self._api_key:  # some providers quote the key that they refuse
            message = message.replace(self._api_key, "***")
        return " ".join(message.split())
