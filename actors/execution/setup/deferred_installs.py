"""Runs the install of a worktree's subproject just before the first command, edit or check that may use it."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from msgspec import Struct

from yak.actors.changes.file_listing import list_directory
from yak.actors.changes.serialization import load_msgpack, save_msgpack
from yak.actors.checks.discovery.subprojects import ROOT_DIRECTORY
from yak.actors.dependencies.deferral import select_deferrable_installs
from yak.actors.dependencies.installs import Install
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.setup.dependency_setup import MAX_INSTALL_COUNT, DependencyInstaller
from yak.actors.execution.setup.install_usage import InstallUsage
from yak.actors.execution.toolchain import hash_task_environment, load_task_environment
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.policy.actions import Action, ReadAction, ShellAction, ToolAction, WriteAction
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.errors import YakError
lazy from yak.actors.commits.hooks import has_commit_hooks
lazy from yak.actors.commits.repository import UserRepository

_STATE_FILE = "deferred-installs"
"""It is beside the worktree, and exists while an install is pending."""


class _DeferralState(Struct):
    subproject_installs: list[Install]
    """Also those that have run, since their projects may use a pending one."""
    pending_installs: list[Install]


class DeferredInstalls:
    """The pending installs of the working directory of `task`. The workspace never has any.

    All instances for one worktree share its state. Calls must not overlap each other, or the taking of a baseline.
    """

    def __init__(self, task: ActiveTask, resources: WorkspaceResources) -> None:
        self._task = task
        self._resources = resources
        self._tree = resources.get_directory(task.execution.worktree)

    @property
    def has_pending_installs(self) -> bool:
        """Whether an install has yet to run."""
        return bool(self._task.execution.worktree) and self._tree.with_name(_STATE_FILE).exists()

    @property
    def has_remaining_installs(self) -> bool:
        """Whether `install_remaining` would run an install. One past its limit stays pending."""
        if not (self.has_pending_installs and (state := self._load_state())):
            return False
        return any(install in state.pending_installs for install in state.subproject_installs[:MAX_INSTALL_COUNT])

    async def set_up_worktree(self, authorizer: TaskAuthorizer) -> None:
        """Authorize every install, and run those that cannot wait. Raise `TurnPaused` if one needs approval."""
        installer = DependencyInstaller(self._task, self._resources)
        installs = await installer.authorize_installs(await installer.select_installs(), authorizer)
        subproject_installs = [install for install in installs if install.directory != ROOT_DIRECTORY]
        pending = await asyncio.to_thread(select_deferrable_installs, self._tree, installs)
        if pending and await self._has_other_users():
            pending = []
        if pending:
            # An install that runs a script may build another subproject.
            eager = [install for install in installs if install not in pending]
            usage = self._create_usage(subproject_installs)
            used = await asyncio.to_thread(usage.select_for_installs, eager)
            # In place of an environment on `PATH`, commands would find the user's own.
            search_path = (await load_task_environment(self._task, self._resources)).search_path
            used += await asyncio.to_thread(usage.select_for_paths, search_path.split(os.pathsep))
            pending = [install for install in pending if install not in used]
        eager = [install for install in installs if install not in pending]
        await installer.run_installs(installer.limit_installs(eager, eager))
        await asyncio.to_thread(self._save_state, _DeferralState(subproject_installs, pending))

    async def authorize_pending_installs(self, authorizer: TaskAuthorizer) -> None:
        """Authorize what an earlier task left pending. Raise `TurnPaused` if that needs approval."""
        if self.has_pending_installs and (state := await asyncio.to_thread(self._load_state)):
            installer = DependencyInstaller(self._task, self._resources)
            state.pending_installs = await installer.authorize_installs(state.pending_installs, authorizer)
            await asyncio.to_thread(self._save_state, state)

    async def install_for_actions(self, actions: Iterable[Action]) -> None:
        """Run the installs that `actions` may use, and those of the projects that they edit."""
        for action in actions:
            match action:
                case ShellAction():
                    await self.install_for_command(action.command)
                case WriteAction():
                    await self.install_for_paths([action.path])
                case ReadAction():
                    await self._install_selected(InstallUsage.select_for_read, action.path)
                case ToolAction(read_only=False):
                    await self.install_remaining()

    async def install_for_command(self, command: str) -> None:
        """Run the installs that `command` may use."""
        await self._install_selected(InstallUsage.select_for_command, command)

    async def install_for_paths(self, paths: Iterable[str]) -> None:
        """Run the installs of the projects that contain one of `paths`."""
        await self._install_selected(InstallUsage.select_for_paths, paths)

    async def install_remaining(self) -> bool:
        """Run the pending installs, up to the limit, and return whether there was one."""
        return await self._install_selected(lambda usage, _: usage.installs, None)

    async def _install_selected[T](self, select: Callable[[InstallUsage, T], list[Install]], argument: T) -> bool:
        if not self.has_pending_installs:
            return False
        resources = self._resources
        authorizer = TaskAuthorizer(self._task.execution, resources.settings.policy, self._tree, resources.rule_store)
        if authorizer.is_read_only or not (state := await asyncio.to_thread(self._load_state)):
            return False
        selected = await asyncio.to_thread(select, self._create_usage(state.subproject_installs), argument)
        installer = DependencyInstaller(self._task, resources)
        if not (installs := installer.limit_installs(selected, state.pending_installs)):
            return False
        async with self._add_outputs_to_baseline():
            await installer.run_installs(await installer.filter_allowed_installs(installs, authorizer))
        state.pending_installs = [install for install in state.pending_installs if install not in installs]
        await asyncio.to_thread(self._save_state, state)
        return True

    @asynccontextmanager
    async def _add_outputs_to_baseline(self) -> AsyncIterator[None]:
        """Count what is installed in the context as present at the task's first write, and not as its effect."""
        verification = self._task.execution.verification
        if not (context := verification.baseline_context):
            yield
            return
        initial_hashes = await hash_task_environment(self._task, self._resources, context.ignored_paths)
        initial_paths = await asyncio.to_thread(self._list_ignored_paths)
        yield
        if context.ignored_paths is not None:
            new_paths = await asyncio.to_thread(self._list_ignored_paths) - initial_paths
            context.ignored_paths = sorted({*context.ignored_paths, *new_paths})
        if context.environment_hash == initial_hashes:
            context.environment_hash = await hash_task_environment(self._task, self._resources, context.ignored_paths)
        self._task.save(commit=True)

    async def _has_other_users(self) -> bool:
        """Return whether something other than the task's own calls and checks may need the packages."""
        execution = self._task.execution
        if execution.worktree == STANDING_WORKTREE or execution.delegation.assignment or execution.toolchain.libraries:
            return True
        if self._resources.settings.trust:  # the repository's MCP servers
            return True
        if self._resources.settings.sandbox:  # it grants access to each environment's interpreter before the turn
            return True
        variables = (await load_task_environment(self._task, self._resources)).variables
        workspace = self._resources.workspace
        try:
            return await asyncio.to_thread(lambda: has_commit_hooks(UserRepository(workspace, variables, self._tree)))
        except YakError:
            return True

    def _create_usage(self, installs: list[Install]) -> InstallUsage:
        return InstallUsage(self._tree, self._resources.workspace, installs)

    def _list_ignored_paths(self) -> set[str]:
        return set(map(os.fsdecode, list_directory(self._tree, with_ignored=True).ignored))

    def _load_state(self) -> _DeferralState | None:
        return load_msgpack(self._tree.with_name(_STATE_FILE), _DeferralState)

    def _save_state(self, state: _DeferralState) -> None:
        if state.pending_installs:
            save_msgpack(self._tree.with_name(_STATE_FILE), state)
        else:
            self._tree.with_name(_STATE_FILE).unlink(missing_ok=True)
