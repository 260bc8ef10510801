"""The resources that the tasks of one workspace share."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path

from yak.actors.backends.manager import BackendManager
from yak.actors.changes.journal import ChangeJournal
from yak.actors.checks.baselines.cache import BaselineCache
from yak.actors.execution.ledger_client import LedgerClient
from yak.actors.policy.rule_store import RuleStore
from yak.actors.redaction.redactor import get_redactor
from yak.actors.search.service import SearchService
from yak.actors.shell.environment import build_shell_environment
from yak.actors.shell.runner import CommandResult, run_command
from yak.actors.shell.system_sleep import start_awake_timeout
from yak.actors.worktrees.manager import WorktreeManager
from yak.wire.errors import YakError
from yak.wire.protocol.frames import FromActor
from yak.wire.settings import ActorConfig, AgentSettings, Policy
from yak.wire.state.paths import JOURNALS_DIRECTORY, WORKTREES_DIRECTORY, get_journal_directory

log = logging.getLogger(__name__)

MAX_CONCURRENT_WORKTREES = 4


class WorkspaceResources:
    """The configuration, services, working directories and journals of an actor.

    A working directory is identified by the name of its worktree; the empty name is the workspace.
    """

    def __init__(
        self,
        config: ActorConfig,
        backend_manager: BackendManager,
        ledger_client: LedgerClient,
        search: SearchService,
        send_frame: Callable[[FromActor], None],
    ) -> None:
        self.config = config
        """The latest configuration. Each turn reads it when it starts."""
        self.backend_manager = backend_manager
        self.ledger_client = ledger_client
        self.search = search
        self.send_frame = send_frame
        """Sends a frame to the supervisor after the next commit."""
        self.agent_directory = Path(config.state_directory)
        self.workspace = Path(config.workspace)
        self.rule_store = RuleStore(self.agent_directory)
        self.worktree_semaphore = asyncio.Semaphore(MAX_CONCURRENT_WORKTREES)
        self.change_state_lock = asyncio.Lock()
        """Held while the tasks' change states are derived from the journals."""
        self.announced_policies: dict[str, Policy] = {}
        """The policy that this process last described to the model, by conversation."""
        self.library_limitations: dict[str, Callable[[], Awaitable[list[str]]]] = {}
        """By id of a running task that has library versions: lists why its commands may not have used them."""
        self._journals: dict[str, ChangeJournal] = {}

    @property
    def settings(self) -> AgentSettings:
        """The latest agent settings."""
        return self.config.settings

    @property
    def has_journals(self) -> bool:
        """Whether any change has been recorded."""
        return (self.agent_directory / JOURNALS_DIRECTORY).exists()

    @cached_property
    def worktrees(self) -> WorktreeManager:
        """The manager of the agent's worktrees."""
        return WorktreeManager(self.agent_directory / WORKTREES_DIRECTORY, self.workspace)

    @cached_property
    def baseline_cache(self) -> BaselineCache:
        """The recent passing results of checks."""
        return BaselineCache(self.agent_directory / "baselines.json")

    def apply_config(self, config: ActorConfig) -> None:
        """Use `config` from the next turn on."""
        self.config = config
        self.backend_manager.apply_config(config)

    def get_directory(self, worktree: str) -> Path:
        """Return the working directory of `worktree`, which may not exist yet."""
        return self.worktrees.get_path(worktree) if worktree else self.workspace

    def get_journal(self, worktree: str) -> ChangeJournal:
        """Return the change journal of `worktree`."""
        if worktree not in self._journals:
            journal_directory = get_journal_directory(self.agent_directory, worktree)
            journal = ChangeJournal(journal_directory, self.get_directory(worktree), is_shared=not worktree)
            self._journals[worktree] = journal
        return self._journals[worktree]

    def delete_orphaned_journal(self, worktree: str) -> None:
        """Delete the journal of `worktree` if the worktree no longer exists. Blocks."""
        if not self.get_directory(worktree).exists():
            self._journals.pop(worktree, None)
            shutil.rmtree(self.agent_directory / JOURNALS_DIRECTORY / worktree, ignore_errors=True)

    def remove_unchanged_worktree(self, worktree: str) -> bool:
        """Remove `worktree` and its journal if it holds no work, and return whether it was removed. Blocks."""
        try:
            is_removed = self.worktrees.remove_if_unchanged(worktree, self.get_journal(worktree))
        except YakError as error:
            log.warning("The worktree %s was not removed: %s", worktree, error.message)
            return False
        self.delete_orphaned_journal(worktree)
        return is_removed

    async def run_command(
        self, directory: Path, command: str, env: dict[str, str], timeout_seconds: float | None = None
    ) -> CommandResult:
        """Run one of the host's own commands, and return its result with the output redacted.

        The caller runs in the write queue of `directory`, and has had `command` authorized.
        `timeout_seconds` defaults to the agent's check timeout.
        """
        timeout_seconds = timeout_seconds or self.settings.check_timeout
        redactor = get_redactor()
        await asyncio.to_thread(redactor.refresh, directory)  # the command may delete a credential file
        if self.settings.sandbox:
            result = await self._run_sandboxed(directory, command, env, timeout_seconds)
        else:
            full_env = build_shell_environment(self.config) | env
            result = await run_command(command, directory, full_env, timeout_seconds)
        await asyncio.to_thread(redactor.refresh, directory)
        return await asyncio.to_thread(redactor.redact_data, result)

    async def _run_sandboxed(
        self, directory: Path, command: str, env: dict[str, str], timeout_seconds: float
    ) -> CommandResult:
        async with self.backend_manager.acquire_backend(is_reentrant=True) as backend:
            try:
                async with start_awake_timeout(asyncio.timeout(timeout_seconds)):
                    return CommandResult(*await backend.run_sandboxed(directory, command, env))
            except TimeoutError:
                return CommandResult(None, "")


def describe_exit(result: CommandResult) -> str:
    """Return how a command ended, as a predicate such as "exited with 1"."""
    return "timed out" if result.exit_code is None else f"exited with {result.exit_code}"
