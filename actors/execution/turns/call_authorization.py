"""Decides on the tool calls of one turn, and checks after each wait for a person that the decision still holds."""

import asyncio
import os
from contextlib import AsyncExitStack, nullcontext
from pathlib import Path

from msgspec import Struct

from yak.actors.backends.base import Permission
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.change_tracker import WriteScope
from yak.actors.execution.turns.discarded_work import DiscardedWork, compute_digest, find_discarded_work
from yak.actors.execution.turns.running_calls import OutputSignatures, RunningCalls
from yak.actors.execution.turns.suspension import TurnSuspension
from yak.actors.execution.turns.timing import TurnDeadline
from yak.actors.execution.verification.verifier import TaskVerifier, WriteRefusedError
from yak.actors.policy.actions import Action, ReadAction, ShellAction, WriteAction
from yak.actors.policy.evaluation import PolicyDecision, PolicyResult, is_read_only_command
from yak.wire.errors import ErrorCode, YakError
from yak.wire.state.disk_space import DISK_FULL_CAUSE, is_disk_full
from yak.wire.text import format_list, quote_json

_MAX_LISTED_PATH_COUNT = 20
_CHANGED_FILES_REFUSAL = (
    "This call did not run, because someone else changed files that it writes while the task waited. "
    "Read them again, keep what others wrote, and then make a new call:"
)
_CHANGED_EFFECT_REFUSAL = (
    "This call did not run, because what it would do changed while the task waited. "
    "Make the call again if it is still needed. The policy now says:"
)


class _CallRefusedError(Exception):
    """The call must not run. The message is the reason, for the model."""


class _PendingCall(Struct):
    """A tool call that is being authorized."""

    actions: tuple[Action, ...]
    requires_approval: bool
    resume_count: int
    """That of the turn when the call was last validated."""
    result: PolicyResult = PolicyResult(PolicyDecision.ALLOW)
    outputs: OutputSignatures | None = None
    """Set if the call may have to wait."""


class CallAuthorizer:
    """Authorizes concurrent tool calls. Those that need approval are asked about one after another."""

    def __init__(
        self,
        *,
        authorizer: TaskAuthorizer,
        verifier: TaskVerifier,
        calls: RunningCalls,
        suspension: TurnSuspension,
        deadline: TurnDeadline,
    ) -> None:
        self._authorizer = authorizer
        self._verifier = verifier
        self._calls = calls
        self._suspension = suspension
        self._deadline = deadline
        self._approval_lock = asyncio.Lock()

    async def authorize_call(self, actions: tuple[Action, ...], *, requires_approval: bool) -> Permission:
        """Return the decision on `actions`, and track them if they may run. Raise `TurnPaused` if a wait is ended."""
        call = _PendingCall(actions, requires_approval, self._suspension.resume_count)
        try:
            call.result = await self._evaluate_call(call)
            scope = None
            if not all(isinstance(action, ReadAction) for action in actions):
                scope = await asyncio.to_thread(self._verifier.tracker.get_write_scope, actions)
            async with AsyncExitStack() as stack:
                needs_approval = call.result.decision is PolicyDecision.ASK
                if needs_approval or (scope and self._verifier.may_take_baseline):
                    call.outputs = await stack.enter_async_context(self._calls.watch_outputs(actions))
                if needs_approval:
                    await stack.enter_async_context(self._approval_lock)
                    return await self._start_with_approval(call, scope)
                await self._start_call(call, scope)
                self._authorizer.consume_grant(actions)  # `always` leaves one, which must not outlast its rule
                return Permission()
        except (_CallRefusedError, WriteRefusedError) as error:
            return Permission(str(error))

    async def _start_with_approval(self, call: _PendingCall, scope: WriteScope | None) -> Permission:
        if call.resume_count != self._suspension.resume_count:  # an earlier answer may have stored a rule
            call.result = await self._evaluate_call(call)
            await self._validate_call(call)
        if call.result.decision is PolicyDecision.ALLOW:
            await self._start_call(call, scope)
            return Permission()
        reason = call.result.reason
        work = await self._find_discarded_work(call)
        digest = _compute_digest(call, work, self._authorizer.directory)
        if self._authorizer.get_grant_digest(call.actions) not in (None, digest):  # approved for an earlier turn
            self._authorizer.consume_grant(call.actions)
            reason = _describe_changed_work(call, work)
        while True:
            self._authorizer.bind_grant(call.actions, digest)
            denial = await self._authorizer.request_grant(call.actions, reason, call.result.rules)
            if denial is not None:
                return Permission(denial)
            await self._start_granted_call(call, scope)
            approved_work = work
            work = await self._find_discarded_work(call)  # only now, because the baseline checks may take minutes
            if work == approved_work:
                return Permission(is_approved_read=all(map(_is_read_action, call.actions)))
            await self._calls.finish_actions(call.actions)
            digest = _compute_digest(call, work, self._authorizer.directory)
            reason = _describe_changed_work(call, work)

    async def _start_granted_call(self, call: _PendingCall, scope: WriteScope | None) -> None:
        try:
            await self._start_call(call, scope)
        except _CallRefusedError, WriteRefusedError:
            self._authorizer.consume_grant(call.actions)
            raise
        self._authorizer.consume_grant(call.actions)  # only now, so that it outlasts a pause for the checks

    async def _find_discarded_work(self, call: _PendingCall) -> DiscardedWork:
        return await asyncio.to_thread(find_discarded_work, call.actions, self._authorizer.directory)

    async def _start_call(self, call: _PendingCall, scope: WriteScope | None) -> None:
        await self._validate_call(call)
        takes_baseline = scope and self._verifier.may_take_baseline
        with self._deadline.suspend() if takes_baseline else nullcontext():  # each check has its own timeout
            await self._calls.start_call(call.actions, scope, self._authorizer)
        try:
            await self._validate_call(call)  # the checks may have waited for approval
        except _CallRefusedError:
            await self._calls.finish_actions(call.actions)
            raise
        if writes := [action for action in call.actions if isinstance(action, WriteAction)]:
            await asyncio.to_thread(_require_disk_space, writes, self._authorizer.directory)
        self._authorizer.claim_paths(*call.actions)

    async def _evaluate_call(self, call: _PendingCall) -> PolicyResult:
        """Return the policy's result for `call`. Raise `_CallRefusedError` if it is a refusal."""
        may_use_stash = any(isinstance(action, ShellAction) and "stash" in action.command for action in call.actions)
        task_stashes = await self._verifier.tracker.list_stashes() if may_use_stash else []
        result = await self._authorizer.evaluate_actions(
            *call.actions, requires_approval=call.requires_approval, task_stashes=task_stashes
        )
        if result.decision is PolicyDecision.REFUSE:
            raise _CallRefusedError(result.reason)
        return result

    async def _validate_call(self, call: _PendingCall) -> None:
        """Raise `_CallRefusedError` if the outputs or the effect of `call` changed while the turn waited."""
        if call.outputs is None or call.resume_count == self._suspension.resume_count:
            return
        call.resume_count = self._suspension.resume_count
        if paths := await self._calls.list_changed_outputs(call.actions, call.outputs):
            names = format_list([quote_json(str(path)) for path in paths], _MAX_LISTED_PATH_COUNT)
            raise _CallRefusedError(f"{_CHANGED_FILES_REFUSAL} {names}")
        result = await self._evaluate_call(call)
        if result.decision is PolicyDecision.ASK and result != call.result:
            raise _CallRefusedError(f"{_CHANGED_EFFECT_REFUSAL} {result.reason}")


def _require_disk_space(writes: list[WriteAction], directory: Path) -> None:
    """Raise `YakError` unless `writes` fit on their disk. A file tool writes in place, so it would truncate a file."""
    byte_count = 0
    for action in writes:
        path = directory / action.path
        byte_count += len(action.diff.encode(errors="replace")) + (path.stat().st_size if os.path.isfile(path) else 0)
        if is_disk_full(path, byte_count):
            message = f"{path} was not written, because {DISK_FULL_CAUSE}. Free some space, and send the message again."
            raise YakError(ErrorCode.WORK_FAILED, message)


def _compute_digest(call: _PendingCall, work: DiscardedWork, directory: Path) -> str:
    """Return a digest of what `call` discards and of the outputs that it names. It survives a move of `directory`."""
    outputs = {os.path.relpath(path, directory): signature for path, signature in (call.outputs or {}).items()}
    return compute_digest(work | outputs)


def _describe_changed_work(call: _PendingCall, work: DiscardedWork) -> str:
    """Return the reason for asking about `call` a second time."""
    names = format_list([quote_json(name) for name in sorted(work)], _MAX_LISTED_PATH_COUNT)
    detail = f" It now affects {names}." if work else ""
    return f"{call.result.reason} What it would overwrite or discard has changed since you were asked.{detail}"


def _is_read_action(action: Action) -> bool:
    return isinstance(action, ReadAction) or (isinstance(action, ShellAction) and is_read_only_command(action.command))
