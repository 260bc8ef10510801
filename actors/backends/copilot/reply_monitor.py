"""Finds the defect of a turn's last reply, and a failing call that the model keeps repeating."""

from collections import Counter

from copilot import CopilotSession
from copilot import session_events as events

from yak.actors.backends.bad_replies import ReplyDefect, has_call_tag, is_about_tool_calls, list_json_call_names
from yak.actors.backends.base import TurnPaused

AUXILIARY_INTERACTIONS = ("conversation-compaction", "conversation-background", "conversation-sampling")
"""The types of model call whose text is not part of the response."""
EMPTY_REPLY_ERROR = "No response was returned."
"""The start of the runtime's error for an empty reply."""
MAX_REPEATED_ERROR_COUNT = 4
MAX_REPEATED_EXIT_COUNT = 10
"""Higher, because a command that exits with an error may be polling."""
_READ_TOOLS = ("view", "grep", "rg", "glob")
_REASONING_START = "<think>"
_REASONING_END = "</think>"


class BadReply(TurnPaused):
    """Ends a prompt whose reply has `defect`, so that the backend can send a hint."""

    def __init__(self, defect: ReplyDefect) -> None:
        self.defect = defect


class ReasoningFilter:
    """Removes the `<think>` block with which a streamed message starts if the server does not separate reasoning."""

    def __init__(self) -> None:
        self._buffer = ""
        self._state = "start"

    def filter_chunk(self, text: str) -> str:
        """Return the text that is now known to be part of the answer."""
        if self._state == "answer":
            return text
        self._buffer += text
        if self._state == "start" and self._buffer.lstrip().startswith(_REASONING_START):
            self._state = "reasoning"
        if self._state == "reasoning":
            _, end_tag, rest = self._buffer.partition(_REASONING_END)
            if not end_tag:
                self._buffer = self._buffer[-len(_REASONING_END) :]
                return ""
            self._buffer = rest
            self._state = "separator"
        if self._state == "separator":
            self._buffer = self._buffer.lstrip()
            return self.flush_buffer() if self._buffer else ""
        return "" if _REASONING_START.startswith(self._buffer.lstrip()) else self.flush_buffer()

    def flush_buffer(self) -> str:
        """Return the buffered text that is not reasoning, because the message has ended."""
        if self._state == "reasoning":
            return ""
        text = self._buffer
        self._buffer = ""
        self._state = "answer"
        return text


class ReplyMonitor:
    """Observes the events after one prompt. Of a sub-agent, it checks only the call ids."""

    def __init__(self) -> None:
        self._is_filtered = False
        self._has_reasoning = False
        self._signatures: dict[str, str] = {}
        """The name and arguments of each call in progress, by its id."""
        self._failure_counts: Counter[str] = Counter()
        """By signature, since the last successful call that may have changed something."""

    def handle_event(self, event: events.SessionEvent) -> None:
        """Record `event`. Raise `BadReply` for duplicate call ids, or for one failure too many of the same call."""
        match data := event.data:
            case events.AssistantMessageData(tool_requests=list(calls)) if _has_duplicate_ids(calls):
                raise BadReply(ReplyDefect.DUPLICATE_CALL_ID)  # the runtime would run the first in place of each
            case _ if event.agent_id:
                pass
            case events.AssistantUsageData() if data.interaction_type not in AUXILIARY_INTERACTIONS:
                self._is_filtered = bool(data.content_filter_triggered)
            case events.AssistantMessageData():
                self._has_reasoning = bool(data.reasoning_text or data.reasoning_opaque or data.content.strip())
            case events.ToolExecutionStartData():
                self._signatures[data.tool_call_id] = f"{data.tool_name} {data.arguments!r}"
            case events.ToolExecutionCompleteData() if signature := self._signatures.pop(data.tool_call_id, None):
                self._record_result(signature, data)

    async def check_reply(self, text: str, request: str, session: CopilotSession) -> None:
        """Raise `BadReply` unless `text`, the last reply in `session`, is an answer to the callers' `request`."""
        reasoning_filter = ReasoningFilter()
        text = reasoning_filter.filter_chunk(text) + reasoning_filter.flush_buffer()
        if self._is_filtered:
            raise BadReply(ReplyDefect.FILTERED)
        if not text.strip():
            raise BadReply(ReplyDefect.ONLY_REASONING if self._has_reasoning else ReplyDefect.EMPTY)
        if is_about_tool_calls(request):
            return
        if has_call_tag(text):
            raise BadReply(ReplyDefect.CALL_AS_TEXT)
        if names := list_json_call_names(text):
            tools = (await session.rpc.tools.get_current_metadata()).tools or []
            if any(tool.name in names for tool in tools):
                raise BadReply(ReplyDefect.CALL_AS_TEXT)

    def _record_result(self, signature: str, data: events.ToolExecutionCompleteData) -> None:
        has_exit_error = bool(data.shell_execution and data.shell_execution.exit_code)
        if has_exit_error or not data.success:
            self._failure_counts[signature] += 1
            limit = MAX_REPEATED_EXIT_COUNT if has_exit_error else MAX_REPEATED_ERROR_COUNT
            if self._failure_counts[signature] >= limit:
                raise BadReply(ReplyDefect.REPEATED_CALL)
        elif signature.partition(" ")[0] not in _READ_TOOLS:
            self._failure_counts.clear()


def _has_duplicate_ids(calls: list[events.AssistantMessageToolRequest]) -> bool:
    return len({call.tool_call_id for call in calls}) < len(calls)
