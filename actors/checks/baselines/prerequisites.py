"""Chooses the checks that must run first when a check is repeated in a fresh copy of the tree."""

from pathlib import Path

from yak.actors.checks.definitions.steps import list_steps
from yak.actors.checks.discovery.subprojects import is_build_check
from yak.actors.checks.parsers.registry import identify_tool

_TOOLS_WITHOUT_OUTPUT = frozenset(
    {"pytest", "unittest", "node:test", "jest", "vitest", "mocha", "rspec", "minitest", "go test"}
    | {"eslint", "formatter", "ruff", "mypy"}
)


def add_prerequisites(root: Path, commands: list[str], checks: list[str]) -> list[str]:
    """Return `commands` in the order of `checks`, after each earlier check that may build something. Blocks.

    Those of `commands` that are not among `checks` come last.
    """
    sequence = list(dict.fromkeys([*checks, *commands]))
    last_index = max(map(sequence.index, commands), default=-1)
    return [check for check in sequence[: last_index + 1] if check in commands or _may_build(root, check)]


def _may_build(root: Path, check: str) -> bool:
    """Return False only if every step of `check` is a known test runner or linter."""
    return is_build_check(check) or any(
        step.is_placeholder or identify_tool(step.command) not in _TOOLS_WITHOUT_OUTPUT
        for step in list_steps(check, root)
    )
