"""Caches passing check results, so that the next task need not run its baseline, and lists the failing checks."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, field, json

from yak.actors.checks.runs.results import CheckResult

TTL_SECONDS = 15 * 60
MAX_ENTRY_COUNT = 32


class EnvironmentHashes(Struct, frozen=True):
    """Hashes of a check's inputs outside the tree. Each is random if there are too many files to read."""

    installed: str
    """The hash of the ignored files, the programs and packages on `PATH`, and the environment variables."""
    external: str
    """The hash of the external directories that are linked, installed as editable, or named as dependencies."""


class _CacheEntry(Struct):
    key: str = field(name="tree")
    created_at: float = field(name="at")
    result: CheckResult = field(name="outcome")


class BaselineCache:
    """A file of recent passes. A failure is never cached: an install can fix it, and it would then hide a new one."""

    def __init__(self, file: Path, clock: Callable[[], float] = time.time) -> None:
        self._file = file
        self._failing_commands_file = file.with_suffix(".failing.json")
        self._clock = clock

    def get(self, key: str, commands: list[str]) -> dict[str, CheckResult]:
        """Return, by command, the unexpired results of `commands` that are stored under `key`."""
        results = [entry.result for entry in self._read_unexpired_entries() if entry.key == key]
        return {result.command: result for result in results if result.command in commands}

    def put(self, key: str, results: list[CheckResult]) -> None:
        """Store the stable passes among `results` under `key`, and drop earlier results of the same commands."""
        commands = {result.command for result in results}
        entries = self._read_unexpired_entries()
        entries = [entry for entry in entries if entry.key != key or entry.result.command not in commands]
        for result in results:
            if result.state == "passed" and not result.flaky:
                entries.append(_CacheEntry(key, self._clock(), result))
        with suppress(OSError):  # a missing or partly written file only costs another run
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_bytes(json.encode(entries[-MAX_ENTRY_COUNT:]))
        self.record_results([result for result in results if result.state == "passed"])

    def list_failing_commands(self) -> list[str]:
        """Return the checks that have failed, and have not passed since."""
        try:
            return json.decode(self._failing_commands_file.read_bytes(), type=list[str])
        except OSError, DecodeError:
            return []

    def record_results(self, results: list[CheckResult]) -> None:
        """Add the failures among `results` to `list_failing_commands`, and remove the other commands."""
        old_commands = self.list_failing_commands()
        states = dict.fromkeys(old_commands, "failed") | {result.command: result.state for result in results}
        commands = [command for command, state in states.items() if state == "failed"][-MAX_ENTRY_COUNT:]
        if commands != old_commands:
            with suppress(OSError):
                self._failing_commands_file.write_bytes(json.encode(commands))

    def _read_unexpired_entries(self) -> list[_CacheEntry]:
        try:
            entries = json.decode(self._file.read_bytes(), type=list[_CacheEntry])
        except OSError, DecodeError:
            return []
        return [entry for entry in entries if 0 <= self._clock() - entry.created_at < TTL_SECONDS]
