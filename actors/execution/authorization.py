"""Applies the policy to a task's tool calls and host commands, and asks a person for approval where it requires."""

import asyncio
import hashlib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NoReturn, Protocol

from yak.actors.backends.base import InputResult, TurnPaused
from yak.actors.policy.actions import Action, ShellAction
from yak.actors.policy.evaluation import MAX_RULE_COUNT, PolicyDecision, PolicyResult, evaluate_actions
from yak.actors.policy.paths.created_files import ClaimRecorder, CreatedFiles
from yak.actors.policy.rule_store import RuleStore
from yak.actors.redaction.redactor import get_redactor
from yak.actors.tasks.execution_state import ExecutionState
from yak.actors.tasks.input_requests import create_action_approval
from yak.wire.models.input_requests import InputRequest
from yak.wire.settings import Policy

_MANAGED_REASON = "Your organization's managed settings require a person's approval."


class InputWaiter(Protocol):
    """Shows `request`, which asks to approve `actions` or `commands`, and returns the result of its response."""

    async def __call__(
        self, request: InputRequest, *, actions: tuple[Action, ...], commands: Iterable[str]
    ) -> InputResult:
        """Raise `TurnPaused` if the turn ends first."""


class TaskAuthorizer:
    """Authorizes one task's actions in `directory`. A question or a plan is read-only, whatever `policy` is."""

    def __init__(
        self,
        execution: ExecutionState,
        policy: Policy,
        directory: Path,
        rule_store: RuleStore | None = None,
        claim_recorder: ClaimRecorder | None = None,
        git_commands: set[str] | None = None,
    ) -> None:
        self.policy: Policy = "read-only" if execution.read_only or execution.stage == "plan" else policy
        self._approval = execution.approval
        self.directory = directory
        self._rule_store = rule_store
        self._claim_recorder = claim_recorder
        self._git_commands = set() if git_commands is None else git_commands
        """Receives the commands that need the SSH agent as a whole. Like any other, they run only once allowed."""
        self._files_by_actions: dict[tuple[Action, ...], CreatedFiles] = {}
        """What each evaluated call claims if it runs."""
        self._input_waiter: InputWaiter | None = None

    @property
    def is_read_only(self) -> bool:
        """Whether every write is refused."""
        return self.policy == "read-only"

    async def evaluate_actions(
        self,
        *actions: Action,
        requires_approval: bool = False,
        task_stashes: Collection[str] = (),
        allows_unknown_programs: bool = False,
    ) -> PolicyResult:
        """Return the decision of the policy and the stored rules on `actions`.

        With `requires_approval` it is never `ALLOW`, and has no rules. `task_stashes` are the stash entries that the
        task made.
        """
        created_files = self._claim_recorder.load_files() if self._claim_recorder else CreatedFiles()
        result = await asyncio.to_thread(
            evaluate_actions,
            actions,
            self.policy,
            self.directory,
            task_stashes,
            allowed_rules=self._rule_store.list_rules_or_none() if self._rule_store else (),
            allows_unknown_programs=allows_unknown_programs,
            created_files=created_files,
        )
        self._files_by_actions[actions] = created_files
        commands = {action.command for action in actions if isinstance(action, ShellAction)}
        if result.needs_git_variables:
            self._git_commands |= commands
        else:
            self._git_commands -= commands
        if not requires_approval or result.decision is PolicyDecision.REFUSE:
            return result
        if self.is_read_only:
            reason = f"{_MANAGED_REASON} This task is read-only, and can't ask for approval."
            return PolicyResult(PolicyDecision.REFUSE, reason)
        return PolicyResult(PolicyDecision.ASK, f"{result.reason} {_MANAGED_REASON}".lstrip())

    def claim_paths(self, *actions: Action) -> None:
        """Record the paths that `actions`, which have been evaluated and are about to run, may create."""
        created_files = self._files_by_actions.pop(actions, None)
        if created_files and self._claim_recorder:
            self._claim_recorder.record_call(created_files)

    def set_input_waiter(self, input_waiter: InputWaiter) -> None:
        """Suspend the running turn with `input_waiter` for each approval, instead of raising `TurnPaused` at once."""
        self._input_waiter = input_waiter

    async def request_grant(self, actions: tuple[Action, ...], reason: str, rules: Sequence[str] = ()) -> str | None:
        """Ask for approval unless `actions` have a grant, and return the text for the model if they are denied.

        `always` would store `rules`. The grant is not consumed, because something else may still pause the call.
        """
        await asyncio.to_thread(get_redactor().refresh, self.directory, include_history=False)
        actions = get_redactor().redact_data(actions)  # as they are stored, and shown to the person
        while actions not in self._approval.grants:
            if denial := await self._request_approval(create_action_approval(actions, reason, rules), actions=actions):
                return denial
        return None

    def get_grant_digest(self, actions: tuple[Action, ...]) -> str | None:
        """Return the digest that `bind_grant` stored for `actions`, or None if they have no such grant."""
        actions = get_redactor().redact_data(actions)
        return self._approval.grant_digests.get(_hash_actions(actions)) if actions in self._approval.grants else None

    def bind_grant(self, actions: tuple[Action, ...], digest: str) -> None:
        """Store a `digest` of the files for which `actions` are about to be approved. It outlasts the turn."""
        self._approval.bind_grant(_hash_actions(get_redactor().redact_data(actions)), digest)

    def consume_grant(self, actions: tuple[Action, ...]) -> None:
        """Use up a grant for `actions`, if there is one."""
        if self._approval.grants:
            self._approval.consume_grant(get_redactor().redact_data(actions))

    async def filter_allowed_commands(
        self, commands: list[str], purpose: str, *, is_configured: bool = False
    ) -> list[str]:
        """Return the host's `commands` that may run.

        Ask, in one request, about all that need approval. The decision lasts for the task.
        With `is_configured`, a person chose the commands, so an unknown program needs no approval.
        """
        approvals = self._approval.command_approvals
        allowed_commands = []
        undecided_results: dict[str, PolicyResult] = {}
        for command in dict.fromkeys(commands):
            result = await self.evaluate_actions(ShellAction(command), allows_unknown_programs=is_configured)
            decision = result.decision
            if decision is PolicyDecision.ASK and command not in approvals:
                undecided_results[command] = result
            elif decision is PolicyDecision.ALLOW or (decision is PolicyDecision.ASK and approvals[command]):
                self.claim_paths(ShellAction(command))
                allowed_commands.append(command)
        if undecided_results:
            request = _create_command_approval(undecided_results, purpose)
            await self._request_approval(request, commands=list(undecided_results))
            return await self.filter_allowed_commands(commands, purpose, is_configured=is_configured)
        return allowed_commands

    def pause_for_input(
        self, request: InputRequest, *, actions: tuple[Action, ...] = (), commands: Iterable[str] = ()
    ) -> NoReturn:
        """Open `request` between turns, and raise `TurnPaused`."""
        self._approval.open_request(request, actions=actions, commands=commands)
        raise TurnPaused

    async def _request_approval(
        self, request: InputRequest, *, actions: tuple[Action, ...] = (), commands: Iterable[str] = ()
    ) -> str:
        """Return the text of a denial; empty for an approval. Raise `TurnPaused` unless a turn waits for it."""
        if not self._input_waiter:
            self.pause_for_input(request, actions=actions, commands=commands)
        denial = await self._input_waiter(request, actions=actions, commands=commands)
        assert isinstance(denial, str)
        return denial


def _hash_actions(actions: tuple[Action, ...]) -> str:
    return hashlib.sha256(ascii(actions).encode()).hexdigest()[:16]


def _create_command_approval(results_by_command: dict[str, PolicyResult], purpose: str) -> InputRequest:
    """Return one request for all the commands. It offers `always` only if rules can allow every one of them."""
    actions = tuple(map(ShellAction, results_by_command))
    results = list(results_by_command.values())
    if result_without_rules := next((result for result in results if not result.rules), None):
        return create_action_approval(actions, f"{purpose} {result_without_rules.reason}")
    rules = list(dict.fromkeys(rule for result in results for rule in result.rules))
    return create_action_approval(
        actions, f"{purpose} {results[0].reason}", rules if len(rules) <= MAX_RULE_COUNT else ()
    )
