"""Defines what is parsed from one run of a check."""

from msgspec import Struct

PARSED_OUTPUT_VERSION = 1


class ParsedOutput(Struct):
    """The tests, findings and errors of one run of a check. Its field names are stored.

    Test ids repeat where tests share one, and are empty where the runner only counts them.
    The id of a failed test is qualified with its package and file. That of a passed test may not be.
    """

    passed: list[str] = []
    failed: list[str] = []
    skipped: list[str] = []
    findings: list[str] = []
    """Diagnostics of linters, type checkers and compilers, without line numbers."""
    log: str = ""
    """More of the output's end, from which a repair takes the passages about new failures."""
    errors: list[str] = []
    """Failures outside any test: a crash, an unhandled rejection, an unexplained exit code."""
    message_hashes: dict[str, list[str]] = {}
    """By id, the hashes of a failed test's normalized messages, where its runner prints them."""
    unparsed_lines: list[str] = []
    """The normalized output that no parser accounts for, if the check failed."""
    has_unparsed_step: bool = False
    """Whether `unparsed_lines` may hold the failures of a program that has no parser."""
    unreached_steps: list[str] = []
    """Steps that a failure skips, and that left no evidence of having run."""
    unreported_runners: list[str] = []
    """Test runners that a step started, and that reported no results."""
    runners: list[str] = []
    """The test runners whose console output names or counts a test."""
    last_step_index: int = 0
    """The index of the last step that is known to have run."""
    version: int = 0
    """Test ids of different versions are not comparable."""

    def get_failures(self) -> list[str]:
        """Return the failed tests, errors and findings."""
        return self.failed + self.errors + self.findings
