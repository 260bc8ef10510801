"""Keeps the exported versions of libraries against which the tasks of a batch run."""

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from yak.supervisor.batches.borrowing import borrow_actor
from yak.supervisor.batches.records import Entry, LibraryResult
from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.ledger.acceptance_commands import list_acceptance_commands
from yak.supervisor.ledger.store import LedgerStore
from yak.supervisor.processes.pool import ActorPool
from yak.supervisor.router import Router
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.dependencies import DependencyEdge
from yak.wire.models.libraries import LibraryVersion
from yak.wire.protocol.operations import HOST_ORIGIN, ExportCommit
from yak.wire.state.disk_space import copy_tree
from yak.wire.state.files import create_directory, delete_directory

LIBRARY_TREES_DIRECTORY = "batch-libraries"
_COMMITS_DIRECTORY = "commits"
_ADAPTED_DIRECTORY = "adapted"


class LibraryTrees:
    """One directory under `root` for each batch that needs an export. Methods raise `YakError` on failure."""

    def __init__(
        self, root: Path, pool: ActorPool, router: Router, graph: DependencyGraph, ledger_store: LedgerStore
    ) -> None:
        self._root = root
        self._pool = pool
        self._router = router
        self._graph = graph
        self._ledger_store = ledger_store
        self._lock = anyio.Lock()

    async def export_commit(self, name: str, agent: str, commit: str) -> Path:
        """Return a directory of the batch `name` with the files of `commit` in the repository of `agent`."""

        async def write_tree(target: Path) -> None:
            with borrow_actor(self._pool, agent):
                await self._router.call(agent, ExportCommit(commit, str(target)), HOST_ORIGIN)

        directory = self._get_directory(name) / _COMMITS_DIRECTORY / commit
        await self._create_tree(directory, write_tree)
        return directory

    async def save_adapted_library(self, name: str, source: Path) -> None:
        """Copy `source`, the library to which the batch `name` adapts, so that it lasts as long as the batch."""
        directory = self._get_directory(name) / _ADAPTED_DIRECTORY
        await self._create_tree(directory, partial(to_thread.run_sync, partial(copy_tree, source)))

    async def list_versions(self, entry: Entry, libraries: Sequence[LibraryResult]) -> list[LibraryVersion]:
        """Return `libraries` as the option of a task of `entry`."""
        if not libraries:
            return []
        edges = await self._graph.list_edges()
        versions = []
        for library in libraries:
            directory = self._get_directory(entry.batch) / _ADAPTED_DIRECTORY
            if library.batch == entry.batch:
                directory = await self.export_commit(entry.batch, library.provider, library.commit)
            workspace = self._pool.get_handle(library.provider).config.workspace
            library_edges = _select_edges(edges, entry.agent, library, libraries)
            commands = list_acceptance_commands(self._ledger_store, entry.agent, library.provider)
            versions.append(LibraryVersion(library.provider, workspace, str(directory), library_edges, commands))
        return versions

    async def delete_commits(self, name: str) -> None:
        """Delete the exported commits of the batch `name`, in which nothing runs."""
        await _delete_tree(self._get_directory(name) / _COMMITS_DIRECTORY)

    async def delete_trees(self, name: str) -> None:
        """Delete every export of the batch `name`."""
        await _delete_tree(self._get_directory(name))

    def _get_directory(self, name: str) -> Path:
        return self._root / hashlib.sha256(name.encode()).hexdigest()[:16]

    async def _create_tree(self, directory: Path, write_tree: Callable[[Path], Awaitable[object]]) -> None:
        """Create `directory` with `write_tree`, unless it exists. It appears only when it is complete."""
        staging_directory = directory.with_name("staging")
        async with self._lock:
            if await anyio.Path(directory).exists():
                return
            try:
                await _delete_tree(staging_directory)
                create_directory(directory.parent)
                await write_tree(staging_directory)
                await anyio.Path(staging_directory).rename(directory)
            except OSError as error:
                raise YakError(ErrorCode.WORK_FAILED, f"The library could not be exported: {error}") from error


async def _delete_tree(directory: Path) -> None:
    if await anyio.Path(directory).exists():
        await to_thread.run_sync(delete_directory, directory)


def _select_edges(
    edges: Sequence[DependencyEdge], consumer: str, library: LibraryResult, libraries: Sequence[LibraryResult]
) -> list[DependencyEdge]:
    """Return the edges from `consumer` to `library`. An indirect one's are derived from the other `libraries`."""
    own_edges = [edge for edge in edges if edge.consumer == consumer]
    if not library.is_indirect:
        return [edge for edge in own_edges if edge.provider == library.provider]
    providers = {other.provider for other in libraries}
    directories = sorted({edge.consumer_directory for edge in own_edges if edge.provider in providers})
    derived_edges = (
        structs.replace(edge, consumer=consumer, consumer_directory=directory, reference="name", manifest="")
        for edge in edges
        if edge.provider == library.provider and edge.consumer in providers
        for directory in directories
    )
    return list(dict.fromkeys(derived_edges))
