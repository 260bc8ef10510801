"""Runs one check, and stores its result in a compact form."""

import asyncio
import re
import time
import zlib
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct, field, json

from yak.actors.checks.parsers.parsed_output import ParsedOutput
from yak.actors.checks.parsers.registry import has_final_failure
from yak.actors.checks.runs.bytecode_cache import remove_project_bytecode
from yak.actors.checks.runs.obstacles import Obstacle, find_obstacle
from yak.actors.checks.runs.options import build_check_environment, disable_fail_fast, needs_pytest_cache
from yak.actors.checks.runs.output import clean_output, interpret_output
from yak.actors.shell.runner import TRUNCATION_MARKER, CommandExecutor, CommandResult
from yak.wire.models.receipts import CheckState

MAX_OUTPUT_LENGTH = 6000
MAX_LOG_LENGTH = 200_000


class CheckResult(Struct, omit_defaults=True):
    """The result of one run of a check. Its serialized field names are stored on disk."""

    command: str
    state: CheckState
    output: str = ""
    """The end of the output, if the check did not pass."""
    compressed_output: bytes = field(default=b"", name="packed")
    """A `ParsedOutput` as compressed JSON."""
    obstacle: Obstacle = ""
    """Why the check did not run."""
    is_partial: bool = field(default=False, name="partial")
    """Whether the check stopped early or its output was truncated, so that it may not name every test."""
    flaky: list[str] = []
    """Failures that occurred in some runs on the same tree, and not in others."""
    late_cause: str = ""
    """For a failure without the task's changes: how the task may have caused it through state outside the tree."""

    def get_parsed_output(self) -> ParsedOutput:
        """Decompress and return what was parsed from the output."""
        if not self.compressed_output:
            return ParsedOutput()
        return json.decode(zlib.decompress(self.compressed_output), type=ParsedOutput)

    def get_failed_tests(self) -> list[str]:
        """Return the qualified ids of the tests that failed and are not flaky."""
        flaky = set(self.flaky)
        return [test_id for test_id in self.get_parsed_output().failed if test_id not in flaky]


async def run_check(
    command: str, execute: CommandExecutor, bytecode_directory: Path, directory: Path | None = None
) -> CheckResult:
    """Run `command` through `execute`, whose working directory is `directory`.

    `bytecode_directory` is Python's cache directory. Without `directory`, no script definition or report file is read.
    """
    await asyncio.to_thread(remove_project_bytecode, bytecode_directory)
    command_line = disable_fail_fast(command)
    start_time = time.time()
    command_result = await execute(command_line, build_check_environment(bytecode_directory))
    if command_result.exit_code and needs_pytest_cache(command_result.output):
        with TemporaryDirectory(prefix="yak-check-", ignore_cleanup_errors=True) as cache_directory:
            command_result = await execute(command_line, build_check_environment(bytecode_directory, cache_directory))
    return await asyncio.to_thread(build_check_result, command, command_result, directory, start_time)


def build_check_result(
    command: str, command_result: CommandResult, directory: Path | None = None, start_time: float = 0
) -> CheckResult:
    """Build the result of a run of `command` that started in `directory` at `start_time`. Blocks."""
    interpret = partial(
        interpret_output, disable_fail_fast(command), command_result.output, directory=directory, start_time=start_time
    )
    exit_code = command_result.exit_code
    interpretation = interpret(has_failed=bool(exit_code))
    output = clean_output(command_result.output)
    if exit_code == 0 and interpretation.parsed.failed and has_final_failure(output):
        exit_code = 1  # the runner's, which the command discarded, as `pytest | tee log` does
        interpretation = interpret(has_failed=True)
    parsed = interpretation.parsed
    obstacle = find_obstacle(command, exit_code, output, parsed)
    state = _get_state(exit_code, obstacle)
    if state == "failed" and not parsed.get_failures():
        parsed.errors = [f"exit code {exit_code}"]
        parsed.has_unparsed_step = True
    if state != "passed":
        parsed.log = _remove_passing_tests(output)[-MAX_LOG_LENGTH:]
    return CheckResult(
        command=command,
        state=state,
        output=parsed.log[-MAX_OUTPUT_LENGTH:],
        compressed_output=zlib.compress(json.encode(parsed), 9),
        obstacle=obstacle,
        is_partial=TRUNCATION_MARKER in output or interpretation.stopped_early,
    )


def _get_state(exit_code: int | None, obstacle: Obstacle) -> CheckState:
    if obstacle:
        return "not-run"
    if exit_code is None:
        return "timed-out"
    return "failed" if exit_code else "passed"


def _remove_passing_tests(output: str) -> str:
    pattern = r"(?m)^ *# Subtest: .*\n|^ *ok \d+ .*\n(?: +---\n(?: +\w+: .*\n)* +\.\.\.\n)?"
    pattern += r"|^ *(?:=== RUN|--- PASS|PASSED ).*\n"
    return re.sub(pattern, "", output).strip()
