"""Prepares the worktree in which a task runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.setup.deferred_installs import DeferredInstalls
from yak.actors.execution.setup.dependency_setup import report_setup_warnings
from yak.actors.execution.setup.worktree_instructions import copy_instruction_files
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import run_task_command
from yak.actors.execution.workspace import WorkspaceResources, describe_exit
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.worktrees.local_files import copy_included_files
from yak.actors.worktrees.submodules import initialize_submodules
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git_worktrees import has_lost_registration
lazy from yak.actors.execution.setup.task_libraries import TaskLibraries

NO_SETUP = "none"
"""The value of the `worktree_setup` setting that disables the automatic set-up."""

_DEFERRAL_MARKER = "setup-deferred"
_MAX_OUTPUT_LENGTH = 2000
_REMINDER_WORKTREE_COUNT = 10
_SETUP_PURPOSE = "The host sets up the task's worktree with this command."


@asynccontextmanager
async def use_task_worktree(
    task: ActiveTask, resources: WorkspaceResources, create_authorizer: Callable[[], TaskAuthorizer]
) -> AsyncIterator[None]:
    """Create and set up the worktree of `task` if it is new, and synchronize its refs when the context exits.

    Raise `TurnPaused` if the set-up needs approval, and `YakError` if a configured command is not allowed or fails.
    """
    name = task.execution.worktree
    worktrees = resources.worktrees
    async with resources.worktree_semaphore:
        libraries = TaskLibraries(task, resources) if task.execution.toolchain.libraries else None
        await _prepare_worktree(task, resources, create_authorizer(), libraries)
        if libraries:
            resources.library_limitations[task.id] = libraries.list_limitations
        try:
            yield
        except YakError as error:
            tree = worktrees.get_path(name)
            if not has_lost_registration(tree):
                raise
            message = (
                f"The repository {resources.workspace} was deleted, moved or cloned again during the task. "
                f"Any files that the task changed are still in {tree}. "
                f"With the repository at its path, `yakctl worktree apply {name}` applies them."
            )
            raise YakError(ErrorCode.WORK_FAILED, message) from error
        finally:
            resources.library_limitations.pop(task.id, None)
            await asyncio.to_thread(worktrees.sync_refs, name)


async def _prepare_worktree(
    task: ActiveTask, resources: WorkspaceResources, authorizer: TaskAuthorizer, libraries: TaskLibraries | None
) -> None:
    name = task.execution.worktree
    worktrees = resources.worktrees
    tree = worktrees.get_path(name)
    deferral_marker = tree.with_name(_DEFERRAL_MARKER)
    is_deferred = _must_defer_setup(task, resources, authorizer)
    exports_refs = not task.execution.is_batch_task
    is_new = await asyncio.to_thread(
        worktrees.create_worktree, name, task.execution.base_ref, exports_refs=exports_refs
    )
    if libraries:
        await libraries.copy_libraries()
    if is_new:
        task.report_progress(f"Working in the new worktree {name}")
        if (other_count := len(worktrees.list_names()) - 1) >= _REMINDER_WORKTREE_COUNT:
            task.report_progress(f"{other_count} other worktrees are not applied or discarded: `yakctl worktree list`")
        is_clean = bool(task.execution.base_ref)
        warnings = await asyncio.to_thread(add_local_files, resources.workspace, tree, is_clean=is_clean)
        report_setup_warnings(task, warnings)
        if is_deferred:
            deferral_marker.touch()
        else:
            await _run_setup(task, resources, authorizer)
        if libraries:
            await libraries.substitute_libraries()
        await asyncio.to_thread(worktrees.record_baseline, name)
        return
    if not is_deferred and deferral_marker.exists():
        info = await asyncio.to_thread(worktrees.get_info, name, resources.get_journal(name))
        await _run_setup(task, resources, authorizer)
        if not (info.changed_files or info.ignored_files or info.commits or info.problem):
            await asyncio.to_thread(worktrees.record_baseline, name)  # so that the set-up's output is not a change
        deferral_marker.unlink()
    elif not is_deferred:
        await DeferredInstalls(task, resources).authorize_pending_installs(authorizer)
    if libraries:
        await libraries.substitute_libraries()


def _must_defer_setup(task: ActiveTask, resources: WorkspaceResources, authorizer: TaskAuthorizer) -> bool:
    """Return whether the set-up is left to a later stage or task, since `task` may not or need not run it."""
    execution = task.execution
    if resources.settings.worktree_setup:
        return execution.stage == "plan"
    verification = execution.verification
    is_unchecked_script = bool(execution.script) and verification.skips_checks and not verification.acceptance_command
    return authorizer.is_read_only or is_unchecked_script


def add_local_files(workspace: Path, tree: Path, *, is_clean: bool) -> list[str]:
    """Add what neither a copy nor a checkout has, and return warnings. Blocks."""
    warnings = initialize_submodules(workspace, tree, is_clean=is_clean)
    copy_instruction_files(workspace, tree)
    return warnings + copy_included_files(workspace, tree)


async def _run_setup(task: ActiveTask, resources: WorkspaceResources, authorizer: TaskAuthorizer) -> None:
    command = resources.settings.worktree_setup
    if not command:
        await DeferredInstalls(task, resources).set_up_worktree(authorizer)
    elif command != NO_SETUP:
        await _run_setup_command(command, task, resources, authorizer)


async def _run_setup_command(
    command: str, task: ActiveTask, resources: WorkspaceResources, authorizer: TaskAuthorizer
) -> None:
    if not await authorizer.filter_allowed_commands([command], _SETUP_PURPOSE, is_configured=True):
        raise YakError(ErrorCode.FORBIDDEN, f"The worktree's set-up command was not allowed: {command}")
    task.report_progress("Setting up", argument=command)
    run_command = partial(
        run_task_command, task, resources, resources.get_directory(task.execution.worktree), command, {}
    )
    result = await record_host_command(task, "worktree-setup", command, run_command)
    if result.exit_code != 0:
        raise YakError(
            ErrorCode.WORK_FAILED,
            f"The worktree's set-up command {describe_exit(result)}: {command}\n{result.output[-_MAX_OUTPUT_LENGTH:]}",
        )
