"""Handles `CheckAgainstLibrary`."""

import asyncio

from msgspec import json

from yak.actors.context import ActorContext
from yak.actors.redaction.redactor import get_redactor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import Call, CallResult
from yak.wire.protocol.operations import CheckAgainstLibrary
lazy from yak.actors.execution.verification.library_check import LibraryCheck

_QUEUE_NAME = "library-checks"
"""No task uses this queue, so two agents whose tasks wait for each other's checks cannot deadlock."""


class LibraryCheckHandler:
    """Runs the checks against changed libraries, one at a time."""

    def __init__(self, context: ActorContext) -> None:
        self._context = context
        self._runs_by_call: dict[int, asyncio.Task[None]] = {}

    def start_check(self, call: Call, operation: CheckAgainstLibrary) -> None:
        """Respond to `call` when the check has ended. Raise `YakError` unless the host sent it."""
        if call.origin.via != "host":
            raise YakError(ErrorCode.FORBIDDEN, "Only the host may send CheckAgainstLibrary.")
        if not operation.edges:
            raise YakError(ErrorCode.INVALID_PARAMS, "edges must not be empty.")
        if self._context.scheduler.is_closed:
            return  # the supervisor sends unanswered calls to the next actor
        run = self._context.task_group.create_task(self._run_check(call, operation))
        self._runs_by_call[call.id] = run
        run.add_done_callback(lambda _: self._runs_by_call.pop(call.id, None))

    def cancel_check(self, call_id: int) -> None:
        """Stop the check of the call `call_id`, if it has one."""
        if run := self._runs_by_call.get(call_id):
            run.cancel()

    def cancel_all_checks(self) -> None:
        """Stop every check, and leave its call unanswered."""
        for run in self._runs_by_call.values():
            run.cancel()

    async def _run_check(self, call: Call, operation: CheckAgainstLibrary) -> None:
        context = self._context
        with context.catch_call_errors(call):
            async with context.scheduler.acquire_queue(_QUEUE_NAME):
                context.outbox.request_flush()
                report = await LibraryCheck(context.resources, operation).run_checks()
                context.outbox.enqueue(CallResult(call.id, json.encode(get_redactor().redact_data(report))))
