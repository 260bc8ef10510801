"""Runs a task's script, which makes its changes in place of a model."""

from functools import partial

from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.change_tracker import WriteScope
from yak.actors.execution.script_commands import build_script_variables, require_script_success
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import run_task_command
from yak.actors.execution.verification.verifier import TaskVerifier
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.errors import ErrorCode, YakError

_APPROVAL_PURPOSE = "It is the task's script."


async def run_script(
    task: ActiveTask, resources: WorkspaceResources, verifier: TaskVerifier, authorizer: TaskAuthorizer
) -> None:
    """Run the script of `task` in its worktree, as the task's only turn. The end of its output is the result.

    Raise `TurnPaused` if it or a check needs approval, and `YakError` if it is not allowed or does not exit with 0.
    """
    script = task.execution.script
    await _authorize_script(task, authorizer)
    await verifier.deferred_installs.install_for_command(script)
    await verifier.begin_write(WriteScope(commands=[script]), authorizer)
    task.start_turn()
    task.report_progress("Running the script", argument=script)
    directory = resources.get_directory(task.execution.worktree)
    variables = build_script_variables(resources.config, task.id)
    run_command = partial(run_task_command, task, resources, directory, script, variables)
    result = await record_host_command(task, "script", script, run_command)
    task.append_result(require_script_success(result, resources.settings))


async def _authorize_script(task: ActiveTask, authorizer: TaskAuthorizer) -> None:
    """Apply the policy to the script, unless a person wrote it."""
    execution = task.execution
    if authorizer.is_read_only:
        raise YakError(ErrorCode.FORBIDDEN, "A script can write, and the policy is read-only.")
    if not (
        execution.origin.is_person or await authorizer.filter_allowed_commands([execution.script], _APPROVAL_PURPOSE)
    ):
        raise YakError(ErrorCode.FORBIDDEN, f"The script was not allowed: {execution.script}")
