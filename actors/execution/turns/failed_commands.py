"""Runs a worktree's pending installs after a model's command has failed, since it may have needed one of them."""

from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.actors.execution.verification.verifier import TaskVerifier
from yak.actors.policy.actions import Action, ShellAction
from yak.actors.policy.evaluation import is_read_only_command
from yak.actors.tasks.active_task import ActiveTask

RERUN_INSTRUCTION = (
    "A command failed while the packages of some subprojects were not installed. The host has now run those installs. "
    "If a missing package or program may have caused the failure, run the command again, and correct what you "
    "concluded from it. When you finish, give your whole answer."
)


class FailedCommandMonitor:
    """Watches the commands of one turn of `task`.

    `RERUN_INSTRUCTION` is stored among the task's pending instructions. The model gets it with its next call's result,
    or else in a further turn.
    """

    def __init__(self, task: ActiveTask, verifier: TaskVerifier) -> None:
        self._turn = task.execution.turn
        self._verifier = verifier
        self._command_call_ids: set[str] = set()
        self._has_run_with_pending_installs = False

    @property
    def has_failure(self) -> bool:
        """Whether a command has failed with pending installs, and the model has not been told."""
        return RERUN_INSTRUCTION in self._turn.pending_instructions

    def start_call(self, call: ToolCall) -> None:
        """Watch `call` if it is a command that may lack a package."""
        if not (call.command and self._verifier.deferred_installs.has_remaining_installs):
            return
        if not is_read_only_command(call.command):
            self._command_call_ids.add(call.id)

    def record_allowed_actions(self, actions: tuple[Action, ...]) -> None:
        """Record that `actions` are about to run, after the installs that they are known to use."""
        if self._command_call_ids and self._verifier.deferred_installs.has_remaining_installs:
            commands = [action.command for action in actions if isinstance(action, ShellAction)]
            self._has_run_with_pending_installs |= not all(map(is_read_only_command, commands))

    def update_call(self, call_id: str, update: ToolCallUpdate) -> None:
        """Add `RERUN_INSTRUCTION` if `update` reports that a watched call has failed."""
        is_failure = update.status == "failed" and call_id in self._command_call_ids
        if is_failure and self._has_run_with_pending_installs and not self.has_failure:
            self._turn.add_instruction(RERUN_INSTRUCTION)

    async def install_after_failure(self) -> None:
        """Run the pending installs if `has_failure`."""
        if self.has_failure:
            await self._verifier.install_remaining_dependencies()

    def pop_instruction(self) -> str:
        """Remove and return `RERUN_INSTRUCTION`; empty if it is not pending. Call it after `install_after_failure`."""
        if not self.has_failure:
            return ""
        self._turn.pending_instructions.remove(RERUN_INSTRUCTION)
        return RERUN_INSTRUCTION
