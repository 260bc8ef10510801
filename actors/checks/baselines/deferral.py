"""Decides whether a task's baseline can wait, and whether checks that pass still need one. Every function blocks."""

import os
import re
from collections import Counter
from enum import Enum, auto
from pathlib import Path

from yak.actors.changes.file_listing import iter_parents, list_directory
from yak.actors.checks.baselines.environment_hash import is_cache
from yak.actors.checks.baselines.tree_copy import MAX_TREE_BYTES, installs_project
from yak.actors.checks.baselines.uv_runs import remove_inert_uv_runs
from yak.actors.checks.definitions.manifests import decode_manifest, read_text
from yak.actors.checks.definitions.suite_inventory import SuiteInventory, is_suite_file, read_suite_inventory
from yak.actors.checks.definitions.test_cases import is_test_file
from yak.actors.checks.discovery.subprojects import find_check_scripts, read_definition, split_command
from yak.actors.checks.parsers.test_ids import get_test_name
from yak.actors.checks.runs.options import UV_RUN_PATTERN, is_pytest_call
from yak.actors.checks.runs.results import CheckResult
from yak.actors.checks.tampering import Edit, is_tampering_candidate

MAX_COPIED_FILE_COUNT = 20_000

_SOURCE_FILE = re.compile(r"\.(?:pyi?|[cm]?[jt]sx?|md|rst)$")
_CONFIGURATION_FILE = re.compile(r"(?:^|/)(?:\.|(?:setup|noxfile|sitecustomize|\w*settings\w*)\.py$)|\.conf(?:ig)?\.")
_TEST_SYNTAX = re.compile(
    r">>>|(?i:\b(?:unittest|pytest|vitest|doctest|skip\w*|_?exit)\b)"
    r"|\b(?:def test|(?:it|describe)[.(])|(?<!\.)\btest[.(]"
)
_INPUT_NAME = re.compile(r"node_modules|\.env(?:\..*|rc)?|\.idea|\.vscode|\.DS_Store|\.python-version|.*\.egg-info")
_LINTER_CALL = re.compile(rf"(?:{UV_RUN_PATTERN})?(?:\S+ -m |\S*/)?(?:mypy|ruff)(?: [\w ./=-]*)?")
_STATEFUL_TOOL = re.compile(r"\b(?:uv|poetry|pdm|hatch|tox|nox|cargo|go|mvnw?|gradlew?|dotnet|cmake|docker|bazel)\s")


class RequiredEvidence(Enum):
    """What must be known of the tree before a task, to tell whether its passing checks lost tests."""

    NONE = auto()
    TEST_COUNT = auto()
    """The number of tests that pytest collects."""
    BASELINE = auto()


def can_defer_edits(root: Path, paths: list[str], commands: list[str]) -> bool:
    """Return whether the checks `commands` are likely to need no baseline if they pass after edits of `paths`."""
    if any(map(is_pytest_call, commands)):
        return all(is_plain_source(path) or (path.endswith(".py") and is_test_file(path)) for path in paths)
    return all(map(is_plain_source, paths)) and read_suite_inventory(root).is_fixed


def is_plain_source(path: str) -> bool:
    """Return whether `path` is Python, JavaScript or documentation, and is neither a test nor configuration."""
    is_excluded = is_suite_file(path) or is_tampering_candidate(path) or _CONFIGURATION_FILE.search(path)
    return bool(_SOURCE_FILE.search(path)) and not is_excluded


def is_ignored(path: str, ignored_paths: list[str]) -> bool:
    """Return whether `path` is one of `ignored_paths`, or is below one."""
    return any(os.fsdecode(name) in ignored_paths for name in (os.fsencode(path), *iter_parents(os.fsencode(path))))


def list_ignored_inputs(root: Path, commands: list[str]) -> list[str] | None:
    """Return the ignored paths in `root`, or None if `commands` may behave differently in a later copy of it.

    They may if they compile or install, or if an ignored path may be an output, which a later run would overwrite.
    """
    for command in commands:
        definition = remove_inert_uv_runs(read_with_scripts(root, command), root / split_command(command)[0])
        if installs_project(definition) or _STATEFUL_TOOL.search(definition):
            return None
    listing = list_directory(root, with_ignored=True)
    if len(listing.paths) > MAX_COPIED_FILE_COUNT:
        return None
    files = [root / os.fsdecode(path) for path in listing.paths]
    if sum(file.lstat().st_size for file in files if file.exists()) > MAX_TREE_BYTES:
        return None
    ignored_paths = sorted(map(os.fsdecode, listing.ignored))
    for path in (root / name for name in ignored_paths):
        if not (_INPUT_NAME.fullmatch(path.name) or is_cache(os.fsencode(path)) or (path / "pyvenv.cfg").is_file()):
            return None
    return ignored_paths


def read_with_scripts(root: Path, command: str) -> str:
    """Return `command`, with the package scripts, recipes and script files that it runs."""
    scripts = [read_text(root / path) for path in sorted(find_check_scripts(root, [command]))]
    return "\n".join([read_definition(root, command), *scripts])


def get_required_evidence(root: Path, edits: list[Edit], results: list[CheckResult]) -> RequiredEvidence:
    """Return what it takes to show that `results`, which are of all checks, lack no test from before `edits`."""
    outputs = {result.command: result.get_parsed_output() for result in results}
    inventory = read_suite_inventory(root)
    keeps_tests = all(map(_keeps_tests, edits))
    has_skips = any(output.skipped for output in outputs.values())
    if any(result.is_partial for result in results) or (
        has_skips and (inventory.has_conditional_skips or not keeps_tests)
    ):
        return RequiredEvidence.BASELINE
    test_ids = [test_id for output in outputs.values() for test_id in (*output.passed, *output.failed, *output.skipped)]
    if keeps_tests and inventory.is_fixed and not _differs_from_inventory(test_ids, inventory):
        return RequiredEvidence.NONE
    if all(is_pytest_call(command) or _is_linter_call(command) for command in outputs):
        return RequiredEvidence.TEST_COUNT
    return RequiredEvidence.BASELINE


def _is_linter_call(command: str) -> bool:
    return bool(_LINTER_CALL.fullmatch(split_command(command)[1]))


def _differs_from_inventory(test_ids: list[str], inventory: SuiteInventory) -> bool:
    if test_ids and not inventory.names:
        return True
    names = Counter(map(get_test_name, test_ids))
    declared_names = Counter(map(get_test_name, inventory.names))
    if any(_is_parametrized(test_id) and get_test_name(test_id) not in declared_names for test_id in test_ids):
        return True  # its file has a name that the inventory does not recognize
    return (declared_names - names).total() > names[""]  # a runner that only counts gives empty ids


def _keeps_tests(edit: Edit) -> bool:
    path, before, after = edit
    if after is None or not is_plain_source(path):
        return False
    old_lines = Counter(decode_manifest(before).splitlines())
    new_lines = Counter(decode_manifest(after).splitlines())
    return not any(map(_TEST_SYNTAX.search, (old_lines - new_lines) + (new_lines - old_lines)))


def _is_parametrized(test_id: str) -> bool:
    return "::" in test_id and test_id.endswith("]")
