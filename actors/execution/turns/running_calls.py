"""Tracks the allowed tool calls of one turn, and keeps a write interval open exactly while one of them may write."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from yak.actors.backends.tool_calls import ObservedCall
from yak.actors.changes.authorship.timing import MAX_STEP_SECONDS, estimate_load_delay
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.change_tracker import WriteScope
from yak.actors.execution.conversations.prompts import format_attribution_notice
from yak.actors.execution.verification.verifier import TaskVerifier, WriteRefusedError
from yak.actors.policy.actions import Action, ShellAction
from yak.wire.system.file_signatures import FileSignature, read_file_signature

type OutputSignatures = dict[Path, FileSignature | None]
"""The signature of each file that a call is known to write. None stands for no file."""


class _RunningAction(NamedTuple):
    action: Action
    may_write: bool
    start_time: float


class RunningCalls:
    """The actions that were allowed and have not finished. A background command runs until it exits."""

    def __init__(self, verifier: TaskVerifier) -> None:
        self._verifier = verifier
        self._tracker = verifier.tracker
        self._running: list[_RunningAction] = []
        self._starting_count = 0
        """The calls whose write interval is being opened, and that are not in `_running` yet."""
        self._is_waiting = False
        self._tracks_whole_turn = False
        self._observation_lock = asyncio.Lock()
        self._change_notice = ""
        self._reported_change_notice = ""
        self._action_finished = asyncio.Event()
        self._watched_outputs: dict[int, OutputSignatures] = {}

    def list_commands(self) -> list[str]:
        """Return the shell commands that are running."""
        return [entry.action.command for entry in self._running if isinstance(entry.action, ShellAction)]

    async def track_whole_turn(self, authorizer: TaskAuthorizer) -> None:
        """Open an interval that covers the whole tree. The agent never waits, so it is not split before the end."""
        self._tracks_whole_turn = True
        await self._begin_write(WriteScope(is_whole_turn=True), authorizer)

    async def observe_call(self, call: ObservedCall) -> None:
        """Add `call` to the evidence of the whole turn's interval, in the order of the reports."""
        async with self._observation_lock:
            await self._tracker.observe_call(call)

    async def start_call(
        self, actions: tuple[Action, ...], scope: WriteScope | None, authorizer: TaskAuthorizer
    ) -> None:
        """Record that `actions` are about to run, and start tracking `scope`. Raise as `TaskVerifier.begin_write`."""
        if scope:
            try:
                await self._begin_write(scope, authorizer)
            except WriteRefusedError:
                await self._record_changes()  # another call may have finished meanwhile
                raise
        self._running += [_RunningAction(action, scope is not None, time.monotonic()) for action in actions]

    async def finish_actions(self, actions: Iterable[Action]) -> None:
        """Record that `actions` have finished, and what they wrote. Raise `YakError` past a mission's file limit."""
        writers = []
        for action in actions:
            if entry := next((entry for entry in self._running if entry.action == action), None):
                self._running.remove(entry)
                if entry.may_write:
                    writers.append(action)
        if not writers:
            return
        self._action_finished.set()
        if self._watched_outputs:
            own_outputs = await asyncio.to_thread(self._read_outputs, tuple(writers))
            for signatures in self._watched_outputs.values():
                signatures.update({path: own_outputs[path] for path in own_outputs.keys() & signatures.keys()})
        await self._record_changes()

    async def begin_wait(self) -> None:
        """Separate the changes so far from those that are made while the task waits for a person.

        A call that has just started first gets `MAX_STEP_SECONDS` for the writes that it makes at once.
        """
        while remaining_seconds := self._get_remaining_start_seconds():
            self._action_finished.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._action_finished.wait(), remaining_seconds)
        self._is_waiting = True
        await self._split_interval()

    async def end_wait(self) -> None:
        """Separate the changes that were made during the wait from later ones, and find out what others changed."""
        self._is_waiting = False
        await self._split_interval()
        if self._verifier.has_baseline:
            self._change_notice = format_attribution_notice(await self._tracker.get_attribution())

    def pop_change_notice(self) -> str:
        """Return the notice of what others had changed when the latest wait ended, unless the model already has it."""
        if self._change_notice == self._reported_change_notice:
            return ""
        self._reported_change_notice = self._change_notice
        return self._change_notice

    @asynccontextmanager
    async def watch_outputs(self, actions: tuple[Action, ...]) -> AsyncIterator[OutputSignatures]:
        """Yield the signatures of the files that `actions` write, which follow the turn's own writes to them."""
        signatures = await asyncio.to_thread(self._read_outputs, actions)
        self._watched_outputs[id(signatures)] = signatures
        try:
            yield signatures
        finally:
            del self._watched_outputs[id(signatures)]

    async def list_changed_outputs(self, actions: tuple[Action, ...], signatures: OutputSignatures) -> list[Path]:
        """Return the files that `actions` write and that someone else has changed since `signatures` were read."""
        other_writers = tuple(action for action in self._list_writers() if action not in actions)
        running_outputs = await asyncio.to_thread(self._read_outputs, other_writers, claims_operands=False)
        outputs = await asyncio.to_thread(self._read_outputs, actions)
        return sorted(path for path in outputs.keys() - running_outputs.keys() if outputs[path] != signatures.get(path))

    def _list_writers(self) -> tuple[Action, ...]:
        return tuple(entry.action for entry in self._running if entry.may_write)

    def _get_remaining_start_seconds(self, delay_seconds: float = 0) -> float:
        end_times = [entry.start_time + MAX_STEP_SECONDS + delay_seconds for entry in self._running if entry.may_write]
        return max(0, max(end_times, default=0) - time.monotonic())

    def _read_outputs(self, actions: tuple[Action, ...], *, claims_operands: bool = True) -> OutputSignatures:
        paths = self._tracker.list_output_files(actions, claims_operands=claims_operands)
        return {path: read_file_signature(path) for path in paths}

    async def _begin_write(self, scope: WriteScope, authorizer: TaskAuthorizer) -> None:
        self._starting_count += 1
        try:
            await self._verifier.begin_write(scope, authorizer, self._list_writers)
        finally:
            self._starting_count -= 1

    async def _record_changes(self) -> None:
        if self._tracks_whole_turn:
            return
        if not (self._list_writers() or self._starting_count):
            await self._verifier.flush_changes()
            self._verifier.enforce_file_limit()
        elif self._is_waiting or not (self._starting_count or self._get_remaining_start_seconds(estimate_load_delay())):
            await self._split_interval()  # otherwise a finished call would claim what the user saves later

    async def _split_interval(self) -> None:
        if self._list_writers() and not self._tracks_whole_turn:
            await self._verifier.split_write_interval(self._list_writers, is_waiting=self._is_waiting)
