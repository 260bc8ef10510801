"""Decides how a turn continues after a reply that is not an answer."""

from yak.actors.backends.bad_replies import ReplyDefect
from yak.actors.backends.base import TurnListener
from yak.wire.errors import ErrorCode, YakError

MAX_HINT_COUNT = 2


class ReplyRetries:
    """Counts the bad replies of one turn, and reports each to `listener`."""

    def __init__(self, listener: TurnListener) -> None:
        self._listener = listener
        self._hint_count = 0

    def take_hint(self, defect: ReplyDefect) -> str:
        """Discard the reply, and return the next prompt. Raise `YakError` after `MAX_HINT_COUNT` hints."""
        self._listener.reset_text()
        if self._hint_count == MAX_HINT_COUNT:
            message = f"The model {defect.cause}, even after {MAX_HINT_COUNT} retries with a hint. {defect.remedy}"
            raise YakError(ErrorCode.WORK_FAILED, message)
        self._hint_count += 1
        self._listener.report_progress(f"The model {defect.cause}. Retry {self._hint_count} of {MAX_HINT_COUNT}")
        return defect.hint
