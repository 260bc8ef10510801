"""Runs indexing and queries on one daemon thread, which starts on first use and never delays the actor's exit."""

import asyncio
import logging
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from msgspec import Struct

from yak.actors.redaction.redactor import get_redactor
from yak.actors.search.file_list import FileListCache
from yak.actors.search.git_status import GitStatusCache
from yak.actors.search.index import SearchIndex
from yak.actors.search.tokenizer import STOP_WORDS, tokenize_query
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.search import DEFAULT_HIT_COUNT, MAX_HIT_COUNT, SearchResult
from yak.wire.system.threads import background_work, complete_future

log = logging.getLogger(__name__)

SEARCH_TIMEOUT_SECONDS = 1.95
_INDEXING_TIMEOUT_SECONDS = 1.5
"""The part of `SEARCH_TIMEOUT_SECONDS` in which files may be indexed."""
_INDEXING_BATCH_SECONDS = 0.1
_PAUSED_POLL_SECONDS = 0.02
"""How often paused indexing looks for a query."""
_MAX_CONTEXT_HIT_COUNT = 4


class DirectoryIndex(Struct):
    """The file list, search index and Git status of one directory."""

    file_list: FileListCache
    index: SearchIndex
    git_status: GitStatusCache


class SearchService:
    """The asynchronous interface to the indexes of a workspace and its worktrees. Results are redacted."""

    def __init__(self, workspace: Path, state_directory: Path) -> None:
        self._workspace = workspace
        self._workspace_database_path = state_directory / "index.db"
        self._worktree_database_path = state_directory / "worktree-index.db"
        self._indexes: dict[Path, DirectoryIndex] = {}
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_worker, name="search", daemon=True)

    async def search(self, text: str, limit: int = DEFAULT_HIT_COUNT) -> SearchResult:
        """Return up to `limit` hits for `text` in the workspace. On a timeout, the result is empty and partial.

        Raise `YakError` if `limit` is out of range or the workspace cannot be read.
        """
        if not 1 <= limit <= MAX_HIT_COUNT:
            raise YakError(ErrorCode.INVALID_PARAMS, f"The limit must be from 1 to {MAX_HIT_COUNT}.")
        terms = tokenize_query(text)

        def run_query(directory_index: DirectoryIndex, deadline: float) -> SearchResult:
            return directory_index.index.search(directory_index.file_list.read_signatures(), terms, limit, deadline)

        return await self._run_on_worker(self._workspace, run_query) or SearchResult([], partial=True)

    async def search_for_context(self, directory: Path, text: str) -> tuple[str, SearchResult]:
        """Return the Git status summary of `directory`, and only the hits that match most terms of `text`."""
        terms = tokenize_query(text)

        def run_query(directory_index: DirectoryIndex, deadline: float) -> tuple[str, SearchResult]:
            file_signatures = directory_index.file_list.read_signatures()
            git_summary = directory_index.git_status.get_summary(file_signatures)
            if STOP_WORDS.issuperset(terms):
                return git_summary, SearchResult([])
            result = directory_index.index.search(file_signatures, terms, _MAX_CONTEXT_HIT_COUNT, deadline, strict=True)
            return git_summary, result

        return await self._run_on_worker(directory, run_query) or ("", SearchResult([], partial=True))

    def get_instruction_files(self, directory: Path) -> tuple[str, ...]:
        """Return the skill and instruction files that the latest query of `directory` listed."""
        directory_index = self._indexes.get(directory)
        return directory_index.file_list.instruction_files if directory_index else ()

    async def _run_on_worker[T](self, directory: Path, query: Callable[[DirectoryIndex, float], T]) -> T | None:
        """Return the redacted result of `query` on the index of `directory`, or None on a timeout."""
        future: Future[T] = Future()
        deadline = time.monotonic() + _INDEXING_TIMEOUT_SECONDS

        def run_job() -> T:
            get_redactor().refresh(directory, include_history=False)
            return get_redactor().redact_data(query(self._get_directory_index(directory), deadline))

        self._jobs.put(lambda: complete_future(future, run_job))
        if not self._thread.ident:
            self._thread.start()
        try:
            async with asyncio.timeout(SEARCH_TIMEOUT_SECONDS):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            return None
        except (OSError, sqlite3.Error, subprocess.TimeoutExpired) as error:  # callers would blame the task store
            raise YakError(ErrorCode.WORK_FAILED, f"The workspace could not be searched: {error}") from error

    def _get_directory_index(self, directory: Path) -> DirectoryIndex:
        """Return the index of `directory`. Only the workspace's and the latest other one are cached."""
        if directory not in self._indexes:
            is_workspace = directory == self._workspace
            database_path = self._workspace_database_path if is_workspace else self._acquire_worktree_database()
            real_path = directory.resolve()
            self._indexes[directory] = DirectoryIndex(
                FileListCache(real_path),
                SearchIndex(real_path, database_path),
                GitStatusCache(real_path),
            )
        return self._indexes[directory]

    def _acquire_worktree_database(self) -> Path:
        """Return the database that the worktrees use in turn. It begins as a copy of the workspace's."""
        for directory in self._indexes.keys() - {self._workspace}:
            self._indexes.pop(directory).index.close()
        if not self._worktree_database_path.exists() and self._workspace_database_path.exists():
            with suppress(sqlite3.DatabaseError):  # The files are then indexed from scratch.
                self._get_directory_index(self._workspace).index.copy_database(self._worktree_database_path)
        return self._worktree_database_path

    def _run_worker(self) -> None:
        while True:
            self._jobs.get()()
            for index in [directory_index.index for directory_index in self._indexes.values()]:
                try:
                    while index.pending_files and self._jobs.empty():
                        if background_work.wait_until_resumed(_PAUSED_POLL_SECONDS):
                            index.index_pending_files(time.monotonic() + _INDEXING_BATCH_SECONDS)
                except Exception:
                    log.exception("Indexing stopped. The next search resumes it.")
