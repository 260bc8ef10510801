"""Selects the checks that apply to a task's changes."""

import asyncio

from yak.actors.checks import requirements
from yak.actors.checks.discovery.importers import find_importers
from yak.actors.checks.discovery.subprojects import ROOT_DIRECTORY, ProjectTree, has_missing_directory, split_command
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.execution.setup.deferred_installs import DeferredInstalls
from yak.actors.execution.toolchain import load_task_environment
from yak.actors.execution.verification.task_baseline import authorize_checks
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.wire.a2a.types import Role, join_text_parts


class CheckSelector:
    """Selects the checks of one task. A method with an `authorizer` raises `TurnPaused` if one needs approval."""

    def __init__(self, task: ActiveTask, resources: WorkspaceResources) -> None:
        self._task = task
        self._verification = task.execution.verification
        self._resources = resources
        self._directory = resources.get_directory(task.execution.worktree)

    async def select_final_checks(self, paths: list[str], authorizer: TaskAuthorizer) -> list[str]:
        """Return the allowed checks from before the task's first write, and those of other subprojects of `paths`."""
        context = self._verification.baseline_context
        commands = [check_result.command for check_result in self._verification.baseline or ()]
        if context and context.deferred_commands:
            commands = await authorize_checks(context.deferred_commands, authorizer) + [
                command for command in commands if command not in context.deferred_commands
            ]
        if self._configured_checks:
            return commands
        # The checks of a directory that the task moved or deleted are detected again.
        obsolete_commands = [command for command in commands if has_missing_directory(self._directory, command)]
        known_directories = {ROOT_DIRECTORY, *(split_command(command)[0] for command in commands)}
        known_directories -= {split_command(command)[0] for command in obsolete_commands}
        commands += await self.select_checks(paths, authorizer, known_directories)
        commands = [command for command in dict.fromkeys(commands) if command not in obsolete_commands]
        return await asyncio.to_thread(ProjectTree(self._directory).sort_checks, commands)

    async def select_checks(
        self, paths: list[str] | None, authorizer: TaskAuthorizer, excluded_directories: set[str] | None = None
    ) -> list[str]:
        """Return the allowed checks for `paths`, or with None all, except those of `excluded_directories`."""
        commands = await self.detect_checks(paths, excluded_directories, with_importers=True)
        return await authorize_checks(commands, authorizer)

    async def detect_checks(
        self, paths: list[str] | None, excluded_directories: set[str] | None = None, *, with_importers: bool = False
    ) -> list[str]:
        """Return the checks for `paths` without authorizing them, and install what they need.

        `with_importers` adds those of the subprojects that use `paths` without declaring it.
        """
        if self._verification.skips_checks:
            return []
        request = self.get_request_text() if self._verification.has_test_goal else ""
        search_path = (await load_task_environment(self._task, self._resources)).search_path
        tree = ProjectTree(self._directory)
        deferred_installs = DeferredInstalls(self._task, self._resources)

        def find_directories() -> set[str]:
            if paths is None:
                return {ROOT_DIRECTORY, *tree.directories}
            importers = find_importers(tree, paths, tree.directories) if with_importers else ()
            test_files = requirements.find_mentioned_test_files(tree, request)
            affected = tree.find_affected_subprojects([*paths, *importers, *test_files])
            return {ROOT_DIRECTORY, *affected} - (excluded_directories or set())

        if not (commands := self._configured_checks):
            directories = await asyncio.to_thread(find_directories)
            await deferred_installs.install_for_paths(directories)  # a project's checks depend on its `.venv`
            commands = await asyncio.to_thread(tree.find_checks, directories, search_path)
        for command in commands:
            await deferred_installs.install_for_command(command)
        return commands

    def get_request_text(self) -> str:
        """Return the text of the caller's messages. A request from another agent has its own acceptance step."""
        if self._task.execution.delegation.assignment or self._task.execution.script:
            return ""
        history = self._task.store.get_task(self._task.id).history
        return "\n".join(join_text_parts(message.parts) for message in history if message.role is Role.USER)

    @property
    def _configured_checks(self) -> list[str]:
        return list(self._resources.settings.checks)
