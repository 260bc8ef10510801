"""Tracks which file changes belong to one task."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path

from msgspec import Struct

from yak.actors.backends.tool_calls import ObservedCall
from yak.actors.changes.attribution import Attribution
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.reported_calls import ReportedCall
from yak.actors.changes.file_listing import walk_source_files
from yak.actors.changes.journal import ChangeJournal
from yak.actors.policy.actions import Action, ShellAction, ToolAction, WriteAction
from yak.actors.policy.evaluation import is_read_only_command
from yak.actors.writers.analysis import analyse_command, analyse_tool_arguments

_MAX_OUTPUT_FILE_COUNT = 5000


class WriteScope(Struct):
    """What one tool call may write."""

    paths: list[str] = []
    """The files that a file tool writes, relative to the working directory."""
    commands: list[str] = []
    """Shell commands, which may write any file."""
    tool_arguments: list[str] = []
    """The JSON arguments of other tools, which may also write any file."""
    is_whole_turn: bool = False
    """Stands for all the calls of a turn whose agent does not ask first."""


class ChangeTracker:
    """The asynchronous interface to one task's entries in the journal of its working directory."""

    def __init__(
        self, journal: ChangeJournal, task_id: str, directory: Path, earlier_task_ids: Sequence[str] = ()
    ) -> None:
        self._journal = journal
        self._earlier_task_ids = earlier_task_ids
        self._task_id = task_id
        self._directory = directory
        self._turn_start_ns = 0

    def mark_turn_start(self) -> None:
        """Record that any change from now until the task's first write is someone else's."""
        self._turn_start_ns = time.time_ns()

    def get_write_scope(self, actions: tuple[Action, ...]) -> WriteScope | None:
        """Return what `actions` may write in the working directory, or None if they write nothing there. Blocks."""
        scope = WriteScope()
        for action in actions:
            if isinstance(action, WriteAction):
                path = (self._directory / action.path).resolve()
                if path.is_relative_to(self._directory):
                    scope.paths.append(str(path.relative_to(self._directory)))
            elif isinstance(action, ShellAction) and not is_read_only_command(action.command):
                scope.commands.append(action.command)
            elif isinstance(action, ToolAction) and not action.read_only:
                scope.tool_arguments.append(action.arguments)
        return scope if scope.paths or scope.commands or scope.tool_arguments else None

    async def begin_write(self, scope: WriteScope) -> None:
        """Snapshot what `scope` may write. Call it immediately before the tool call runs."""
        await asyncio.to_thread(self._begin_write_intervals, scope)

    async def observe_call(self, call: ObservedCall) -> None:
        """Add `call`, which may have written already, to the evidence of the whole turn's interval."""
        await asyncio.to_thread(self._record_observed_call, call)

    def list_output_files(self, actions: tuple[Action, ...], *, claims_operands: bool) -> set[Path]:
        """Return the files that `actions` name as outputs, with those in the directories that they name. Blocks."""
        paths = {self._directory / action.path for action in actions if isinstance(action, WriteAction)}
        root = os.fsencode(self._directory) + b"/"
        for evidence in self._analyse_scope(
            self.get_write_scope(actions) or WriteScope(), claims_operands=claims_operands
        ):
            files = (file for path in evidence.paths for file in walk_source_files(root, path))
            paths.update(Path(os.fsdecode(root + file)) for file in islice(files, _MAX_OUTPUT_FILE_COUNT))
        return paths

    async def continue_write(self, actions: tuple[Action, ...], *, is_waiting: bool) -> None:
        """Open an interval for `actions`, which have been running since an earlier one.

        With `is_waiting`, the task waits for a person, so a change is the task's only if `actions` name its path.
        """
        await asyncio.to_thread(self._continue_write_intervals, actions, is_waiting=is_waiting)

    async def flush_changes(self) -> list[str]:
        """Record what the finished tool calls wrote, and return every path that the task has changed so far."""
        return await asyncio.to_thread(self._journal.flush_changes, self._task_id)

    @asynccontextmanager
    async def track_check(self, command: str) -> AsyncIterator[None]:
        """Journal what the check `command` writes while the context is open."""
        await self.flush_changes()
        evidence = await asyncio.to_thread(analyse_command, command, self._directory)
        await asyncio.to_thread(self._open_interval, None, evidence, check_command=command)
        try:
            yield
        finally:
            await self.flush_changes()

    async def get_attribution(self) -> Attribution:
        """Return who changed what since the task first wrote or ran a check. It compares the whole tree."""
        return await asyncio.to_thread(self._journal.get_attribution, self._task_id, self._earlier_task_ids)

    async def list_stashes(self) -> list[str]:
        """Return the commits of the stash entries that the task's finished commands made."""
        return await asyncio.to_thread(self._journal.list_stashes, self._task_id)

    async def describe_stashes(self) -> list[str]:
        """Return a sentence for each stash entry that the task made and has not popped."""
        return await asyncio.to_thread(self._journal.describe_stashes, self._task_id)

    async def revert_in_copy(self, directory: Path) -> None:
        """In `directory`, a copy of the tree, give each of the task's and the uncertain paths its earlier version."""
        await asyncio.to_thread(self._journal.revert_in_copy, self._task_id, directory)

    async def revert_others_in_copy(self, directory: Path) -> None:
        """In `directory`, a copy of the tree, give each path that someone else changed its initial version."""
        await asyncio.to_thread(self._journal.revert_others_in_copy, self._task_id, directory)

    def _record_observed_call(self, call: ObservedCall) -> None:
        if not (scope := self.get_write_scope(call.actions)):
            return
        evidence = Evidence()
        for other in self._analyse_scope(scope):
            evidence.merge(other, is_concurrent=False)
        for path in scope.paths:
            evidence.add_path(os.fsencode(path))
        report = ReportedCall(
            evidence=evidence,
            diffs=[action.diff for action in call.actions if isinstance(action, WriteAction)],
            start_ns=call.time_ns,
            end_ns=call.time_ns if call.has_ended else None,
        )
        self._journal.record_reported_call(self._task_id, call.id, report)

    def _open_interval(
        self, paths: list[str] | None, evidence: Evidence | None = None, *, check_command: str = ""
    ) -> None:
        self._journal.begin_write(
            self._task_id, paths, evidence, check_command=check_command, turn_start_ns=self._turn_start_ns
        )

    def _begin_write_intervals(self, scope: WriteScope) -> None:
        if scope.is_whole_turn:
            self._journal.begin_whole_turn(self._task_id)
        if scope.paths:
            self._open_interval(scope.paths)
        for evidence in self._analyse_scope(scope):
            self._open_interval(None, evidence)

    def _continue_write_intervals(self, actions: tuple[Action, ...], *, is_waiting: bool) -> None:
        scope = self.get_write_scope(actions) or WriteScope()
        if scope.paths:
            self._open_interval(scope.paths)
        for evidence in self._analyse_scope(scope, claims_operands=not is_waiting):
            evidence.discard_start_writes()
            if is_waiting:
                evidence.discard_unnamed_writes()
            self._open_interval(None, evidence)

    def _analyse_scope(self, scope: WriteScope, *, claims_operands: bool = True) -> list[Evidence]:
        """Return the evidence of each command and each other tool of `scope`."""
        return [
            *(analyse_command(command, self._directory, claims_operands=claims_operands) for command in scope.commands),
            *(analyse_tool_arguments(arguments, self._directory) for arguments in scope.tool_arguments),
        ]
