"""Recognizes from a check's output why it could not run."""

import re
from typing import Literal

from yak.actors.checks.parsers.parsed_output import ParsedOutput

Obstacle = Literal["", "no-network", "no-program", "no-imports", "no-tests"]
"""Why a check did not run; empty if it did."""

_DESCRIPTIONS = {
    "no-network": "it could not reach the network to fetch what it needs",
    "no-program": "a program that it needs is missing",
    "no-imports": "a module that it needs is missing",
    "no-tests": "it found no tests to run",
}
_NO_PROGRAM = re.compile(
    r"(?m): No module named [\w.]+$|\] Error 127$|No rule to make target|Missing script|no such command"
    r"|Failed to spawn|^Command not found|npx canceled|failed to (?:download|get `)|no matching package named"
    r"|does not contain recipe|Could not find gem|Could not find .* in locally installed gems|in offline mode"
    r"|Could not resolve (?:dependencies|all )|or one of its dependencies could not be resolved"
)
_TOOLCHAIN_ERROR = re.compile(
    r"(?m)rustup could not choose a version|no default toolchain|toolchain '[^'\n]*' is not install"
    r"|is not installed for the toolchain|linker `[^`\n]*` not found"
    r"|^(?:py|rb|nod|go|j)env: .*(?:is not installed|command not found)"
    r"|^N/A: version .* is not yet installed|^No (?:preset )?version (?:is set|installed) for"
    r"|^mise ERROR|^Volta error|No interpreter found for"
    r"|JAVA_HOME (?:environment variable )?is (?:not (?:set|defined)|set to an invalid)"
    r"|Unable to locate a Java Runtime|Cannot find a Java installation"
    r"|^go: .*(?:toolchain not available|requires go >=|cannot find GOROOT)"
    r"|A compatible \.NET SDK was not found|No \.NET SDKs were found|You must install (?:or update )?\.NET"
    r"|^Your Ruby version is .* but your Gemfile|^xcrun: error: invalid active developer path"
    r"|error while loading shared libraries|: bad interpreter"
)
"""What a version manager, launcher or dynamic loader prints when it cannot start a program."""
_NO_NETWORK = re.compile(
    r"(?i)could(?: not|n't) resolve (?:host|proxy)|failure in name resolution|network is unreachable|dns error"
    r"|\b(?:EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|dial tcp: lookup|spurious network error|unknown ?host"
)
_NO_IMPORTS = re.compile(r"ModuleNotFoundError|Cannot find (?:module|package) '[^./]")
_NO_TESTS = re.compile(
    r"(?m)^=* ?no tests ran|^Ran 0 tests|^No test(?:s| files) found|^Error: No test files found"
    r"|^[#\u2139] tests 0$|^  0 passing .*\n(?!  \d+ failing)"
    r"|^No examples found|^0 runs, 0 assertions|^\[INFO\] No tests to run|^> Task :test NO-SOURCE"
    r"|^g?make: (?=.*['`](?:tests?|check)')(?:Nothing to be done|\S+ is up to date)"
)
_EMPTY_PASS = re.compile(
    r"(?m)\[no (?:test files|tests to run)\]$|^running 0 tests$|^No test is available in |^No tests were found!"
    r"|^\[INFO\] Tests are skipped|^> Task \S*:test (?:NO-SOURCE|SKIPPED)|^No changed files found"
    r"|No tasks were (?:run|executed as part of this run)"
)
"""What Go, Cargo, .NET, CTest, Maven, Gradle, Vitest, Nx and Turborepo print when they exit with 0 and ran no test."""
_UNPARSED_PASS = re.compile(
    r"(?m)^ok  \s(?!.*\[no tests to run\])|^> Task \S*(?::test|Test)(?: UP-TO-DATE| FROM-CACHE)?$"
    r"|\b[1-9]\d{0,8} passed\b|\bTests run: [1-9]"
)
"""Evidence that tests passed in another package, module or runner, from which no test was parsed."""
_BUILD_OR_LINT = re.compile(r" (?:build|compile|package|lint|typecheck)(?: -\S*+)*+$")
"""The end of a command that is not expected to run a test."""
_ALL_SKIPPED = re.compile(r"(?m)^=* ?(?:\d+ (?:skipped|deselected|warnings?),? )+in ")


def find_obstacle(command: str, exit_code: int | None, output: str, parsed: ParsedOutput) -> Obstacle:
    """Return the obstacle of a run of `command` with `exit_code` and `output`, from which `parsed` was read."""
    if exit_code is None or parsed.passed or parsed.findings:
        return ""
    if _has_no_tests(command, exit_code, output, parsed):
        return "no-tests"
    if not exit_code:
        return ""
    is_program_missing = exit_code in (126, 127) or _NO_PROGRAM.search(output) or _TOOLCHAIN_ERROR.search(output)
    if is_program_missing and not parsed.failed:
        return "no-network" if _NO_NETWORK.search(output) else "no-program"
    has_only_file_failures = all(re.search(r"\.(?:py|[cm]?[jt]sx?)$", name) for name in parsed.failed)
    return "no-imports" if has_only_file_failures and _NO_IMPORTS.search(output) else ""


def _has_no_tests(command: str, exit_code: int, output: str, parsed: ParsedOutput) -> bool:
    if parsed.failed or parsed.errors:
        return False
    if exit_code:
        return bool(_NO_TESTS.search(output) or _ALL_SKIPPED.search(output))
    is_empty = _NO_TESTS.search(output) or (_EMPTY_PASS.search(output) and not _BUILD_OR_LINT.search(command))
    return bool(parsed.skipped or (is_empty and not _UNPARSED_PASS.search(output)))


def describe_obstacle(obstacle: Obstacle, output: str) -> str:
    """Return a clause that explains `obstacle` and quotes the relevant line of `output`."""
    description = _DESCRIPTIONS.get(obstacle, "it was not started")
    return description if obstacle == "no-tests" else description + quote_cause(output)


def quote_cause(output: str) -> str:
    """Return the line of `output` that best explains why nothing ran, in parentheses; empty if there is none."""
    lines = output.splitlines()
    for pattern in _TOOLCHAIN_ERROR, r"(?i)not found|no module|cannot find|no such|missing", r"(?i)error\b", r"\S":
        if matching_lines := [line for line in lines if re.search(pattern, line)]:
            return f" ({matching_lines[-1].strip()[:200]})"
    return ""
