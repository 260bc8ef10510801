"""Merges an agent's updates of each tool call, and reports the calls to the listener's transcript."""

from msgspec import structs

from yak.actors.backends.acp.messages import AgentToolCall
from yak.actors.backends.acp.profile import AgentProfile
from yak.actors.backends.base import TurnListener
from yak.actors.backends.tool_calls import ToolCallUpdate
from yak.wire.errors import ErrorCode, YakError

MAX_PENDING_CALL_COUNT = 1000
"""The most calls that may be open at once."""
END_STATUSES = ("completed", "failed")


class CallReporter:
    """The tool calls of one turn. An agent streams a call's arguments, so it is reported only once it asks or runs."""

    def __init__(self, profile: AgentProfile, listener: TurnListener) -> None:
        self._profile = profile
        self._listener = listener
        self._calls: dict[str, AgentToolCall] = {}
        self._reported_ids: set[str] = set()
        self._ended_ids: set[str] = set()

    def merge_update(self, update: AgentToolCall, *, is_new: bool = False) -> AgentToolCall:
        """Return the call with `update` applied. With `is_new`, the id of a call that has ended starts another."""
        call_id = update.tool_call_id
        if is_new and call_id in self._ended_ids:
            self._ended_ids.remove(call_id)
            self._reported_ids.discard(call_id)
            del self._calls[call_id]
        if call := self._calls.get(call_id):
            fields = {name: value for name, value in structs.asdict(update).items() if value is not None}
            fields["meta"] = (call.meta or {}) | (update.meta or {})
            update = structs.replace(call, **fields)
        elif len(self._calls) - len(self._ended_ids) >= MAX_PENDING_CALL_COUNT:
            message = f"{self._profile.name} started more than {MAX_PENDING_CALL_COUNT:,} tool calls at once."
            raise YakError(ErrorCode.WORK_FAILED, message)
        else:
            self._listener.reset_text()
        self._calls[call_id] = update
        return update

    def has_ended(self, call_id: str) -> bool:
        """Return whether the end of the call `call_id` has been reported."""
        return call_id in self._ended_ids

    def start_call(self, call: AgentToolCall, *, needs_authorization: bool = False) -> None:
        """Report that the model has made `call`, unless that is known or the profile hides it."""
        if call.tool_call_id not in self._reported_ids and (entry := self._profile.describe_call(call)):
            self._reported_ids.add(call.tool_call_id)
            self._listener.start_tool_call(structs.replace(entry, needs_authorization=needs_authorization))

    def update_call(self, call_id: str, update: ToolCallUpdate) -> None:
        """Report `update`, unless the call has ended."""
        if call_id in self._reported_ids and call_id not in self._ended_ids:
            self._listener.update_tool_call(call_id, update)
        if update.status not in (None, "waiting", "running", "background"):
            self._ended_ids.add(call_id)
            self._calls[call_id] = structs.replace(self._calls[call_id], content=None, raw_output=None)

    def cancel_calls(self, running_ids: set[str]) -> None:
        """Report that the open calls, except those in `running_ids`, will not run."""
        for call_id in self._reported_ids - self._ended_ids - running_ids:
            self.update_call(call_id, ToolCallUpdate("canceled"))
