"""Chooses the options and environment variables with which a check reports every test and leaves no cache."""

import re
import shlex
from pathlib import Path

_ENVIRONMENT = {
    "CI": "true",  # no watch mode, no prompts, no new snapshots
    "NO_COLOR": "1",
    "MOCHA_OPTIONS": "--no-bail",
    "SPEC_OPTS": "--no-fail-fast",
    "PYTHONDONTWRITEBYTECODE": "",  # the bytecode is written outside the tree, and shows what a check imported
    "MYPY_CACHE_DIR": "/dev/null",
    "RUFF_NO_CACHE": "true",
    "RUFF_OUTPUT_FORMAT": "concise",
    "COREPACK_ENABLE_AUTO_PIN": "0",
    "npm_config_update_notifier": "false",
    "npm_config_yes": "false",  # npx installs nothing
}
_PYTEST_OPTIONS = "-rfEpX --maxfail=0 --continue-on-collection-errors"
_DIRECT_CALL = re.compile(r"((?:cd (?:[\w./@+-]+|'[^']*') && )?)([\w ./=:,@-]+)")
UV_RUN_PATTERN = (
    r"uv run (?:(?:--(?:frozen|locked|no-sync|offline|quiet|dev|all-\w+)|-q|--(?:group|extra)[ =][\w.-]+) )*"
)
"""A call of `uv run` whose options neither replace packages nor select another environment."""
_PYTEST_CALL = re.compile(
    rf"(?:\w+=\S* )*(?:{UV_RUN_PATTERN}|\S+ run (?:-\S+ )*)?(?:\S+ -m )?(?:\S*/)?pytest\b(?!.* -- )"
)
_MISSING_CACHE_ERROR = re.compile(
    r"(?m)^(?>.*?unrecognized arguments:).* --(?:[fln]f|sw|last-|failed-|new-|step|cache)"
    r"|fixture 'cache' not found|option: cache_dir|attribute 'cache'"
)


def build_check_environment(bytecode_directory: Path, pytest_cache_directory: str | None = None) -> dict[str, str]:
    """Return the variables to add for a check. Without `pytest_cache_directory`, pytest's cache is disabled."""
    cache_option = "-p no:cacheprovider"
    if pytest_cache_directory:
        cache_option = f"-o {shlex.quote(f'cache_dir={pytest_cache_directory}')}"
    return _ENVIRONMENT | {
        "PYTHONPYCACHEPREFIX": str(bytecode_directory),
        "PYTEST_ADDOPTS": f"{_PYTEST_OPTIONS} {cache_option}",
    }


def needs_pytest_cache(output: str) -> bool:
    """Return whether `output` shows that pytest failed because its cache was disabled."""
    return bool(_MISSING_CACHE_ERROR.search(output))


def is_pytest_call(command: str) -> bool:
    """Return whether `command` is one direct call of pytest, to which options can be appended."""
    match = _DIRECT_CALL.fullmatch(command)
    return bool(match and _PYTEST_CALL.match(match[2]))


def disable_fail_fast(command: str) -> str:
    """If `command` is one direct call of a test runner, make that runner name every test and run all of them."""
    match = _DIRECT_CALL.fullmatch(command)
    if not match:
        return command
    prefix, call = match.groups()
    if "--no-fail-fast" not in call:
        call = re.sub(r"^cargo test\b", "cargo test --no-fail-fast", call)
    if _PYTEST_CALL.match(call):
        call += " --maxfail=0 -rfEpX"
    elif re.search(r"-m unittest\b", call):
        call = re.sub(r" (?:-f|--failfast)(?= |$)", "", call)
    elif re.match(r"(?:npx )?(?:\S*/)?(?:jest|mocha|vitest)\b", call):
        call = re.sub(r" (?:-b|--bail)(?:[= ]\d+)?(?= |$)", "", call)
    elif re.match(r"go test\b", call):
        call = call.replace(" -failfast", "").replace("go test", "go test -v", 1)
    return prefix + call
