"""Makes the commands of a task in a worktree use the library versions that the host has named for it."""

import asyncio
import os
import subprocess
import time
from functools import partial
from pathlib import Path

from yak.actors.checks.baselines.tree_copy import TreeCopy
from yak.actors.consumers.library_copy import merge_export, remove_path
from yak.actors.consumers.overlay import LibraryOverlay
from yak.actors.consumers.substitution import SubstitutionContext, SubstitutionError
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.tool_call_recorder import record_host_command
from yak.actors.execution.toolchain import load_task_environment, run_task_command
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.redaction.redactor import get_redactor
from yak.actors.shell.library_access import build_access_variables
from yak.actors.shell.runner import CommandResult
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.errors import YakError
from yak.wire.models.libraries import LibraryVersion
from yak.wire.state.paths import LIBRARIES_DIRECTORY

_BUILD_PURPOSE = "The host builds the changed library that this task uses."
_WORKTREE_STATE_NAMES = ("base", "snapshots")


class TaskLibraries:
    """The library versions of one run of `task`. Their copies are beside its worktree, and are removed with it."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources) -> None:
        self._task = task
        self._resources = resources
        self._toolchain = task.execution.toolchain
        self._tree = resources.get_directory(task.execution.worktree).resolve()
        self._overlays: dict[str, LibraryOverlay] = {}
        self._errors: dict[str, str] = {}
        """By provider, why its version is not in use."""

    async def copy_libraries(self) -> None:
        """Copy each version. Call it before the worktree's set-up, which may install one from `../library`."""
        library_paths = [Path(library.library_path) for library in self._toolchain.libraries]
        get_redactor().add_provider_workspaces(map(str, library_paths))
        copies_directory = self._tree.with_name(LIBRARIES_DIRECTORY)
        self._toolchain.set_library_variables(build_access_variables(copies_directory, library_paths))
        for library in self._toolchain.libraries:
            try:
                await asyncio.to_thread(self._copy_library, library)
            except (OSError, YakError, subprocess.TimeoutExpired) as error:
                self._record_error(library, f"It could not be copied ({error}).")

    async def substitute_libraries(self) -> None:
        """Apply each copied version. Raise `TurnPaused` if its build needs approval."""
        for library in self._toolchain.libraries:
            if library.provider not in self._errors:
                try:
                    await self._substitute_library(library)
                except (SubstitutionError, OSError) as error:
                    self._record_error(library, str(error))

    async def list_limitations(self) -> list[str]:
        """Return a reason for each version that the task's commands are not known to have used."""
        reasons = self._errors | {
            provider: await overlay.describe_missing_evidence() for provider, overlay in self._overlays.items()
        }
        return [_describe_limitation(provider, reason) for provider, reason in reasons.items() if reason]

    def _get_directory(self, library: LibraryVersion) -> Path:
        return _get_scratch_directory(self._tree, library)

    def _get_copy(self, library: LibraryVersion) -> TreeCopy:
        return locate_library_copy(self._tree, library)

    def _copy_library(self, library: LibraryVersion) -> None:
        remove_path(self._get_directory(library))
        copy = self._get_copy(library)
        copy.populate(time.time_ns())
        merge_export(Path(library.directory), copy.directory)
        sibling = self._tree.with_name(copy.original.name)
        is_sibling = copy.original.parent == self._resources.workspace.resolve().parent
        if is_sibling and sibling.name not in _WORKTREE_STATE_NAMES and not os.path.lexists(sibling):
            sibling.symlink_to(copy.directory)

    async def _substitute_library(self, library: LibraryVersion) -> None:
        copy = self._get_copy(library)
        context = SubstitutionContext(
            edges=library.edges,
            consumer_root=self._tree,
            consumer_path=self._resources.workspace,
            is_disposable=False,
            library_root=copy.directory,
            library_path=copy.original,
            scratch_directory=self._get_directory(library) / "substitutions",
            variables=(await load_task_environment(self._task, self._resources)).variables,
            run_command=self._run_setup_command,
        )
        overlay = await LibraryOverlay.apply_substitutions(context)
        self._overlays[library.provider] = overlay
        self._toolchain.set_library_variables(self._toolchain.library_variables | overlay.variables)

    async def _run_setup_command(self, command: str, directory: Path, env: dict[str, str]) -> CommandResult:
        resources = self._resources
        authorizer = TaskAuthorizer(self._task.execution, resources.settings.policy, directory, resources.rule_store)
        if not await authorizer.filter_allowed_commands([command], _BUILD_PURPOSE, is_configured=True):
            raise SubstitutionError(f"`{command}` was not allowed.")
        self._task.report_progress("Building the changed library", argument=command)
        run_command = partial(run_task_command, self._task, resources, directory, command, env)
        return await record_host_command(self._task, "worktree-setup", command, run_command)

    def _record_error(self, library: LibraryVersion, reason: str) -> None:
        self._errors[library.provider] = reason
        self._task.report_progress(_describe_limitation(library.provider, reason))


def locate_library_copy(tree: Path, library: LibraryVersion) -> TreeCopy:
    """Return the copy of `library` that belongs to the worktree `tree`."""
    return TreeCopy(Path(library.library_path), _get_scratch_directory(tree, library), is_library=True)


def _get_scratch_directory(tree: Path, library: LibraryVersion) -> Path:
    return tree.resolve().with_name(LIBRARIES_DIRECTORY) / library.provider


def _describe_limitation(provider: str, reason: str) -> str:
    return f"Not checked against the changed {provider}. {reason}"
