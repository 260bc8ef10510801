"""Resolves a check's command to the package scripts, recipes and script files that define it."""

import posixpath
import re
from fnmatch import fnmatchcase
from pathlib import Path

from yak.actors.checks.definitions.manifests import parse_table, read_first_file, read_text
from yak.actors.checks.definitions.recipes import RECIPE_FILES, get_recipe_texts
from yak.actors.checks.definitions.test_cases import is_test_file

SCRIPT_NAME_GROUPS = (
    ("test", "test:unit"),
    ("typecheck", "type-check", "check-types", "check:types", "types", "tsc"),
    ("lint",),
    ("build", "compile"),
)
"""For each kind of check, the names that its package script may have, the most likely first."""
TARGET_NAME_GROUPS = (("test", "tests", "check"), *SCRIPT_NAME_GROUPS[1:])
"""The same for its Make or `just` target."""
CHECK_NAMES = tuple(dict.fromkeys(name for names in (*TARGET_NAME_GROUPS, *SCRIPT_NAME_GROUPS) for name in names))

_EXECUTED_PATH = re.compile(
    r"(?m)(?=(?:\b(?:sh|bash|node|tsx|ruby|perl|python[\d.]*) (?:-\S+ )*|(?:^|&&|[;|(@]) *(?:\w+=\S* )*)([\w./-]+))"
)
_CHECK_SCRIPT_PATH = re.compile(
    r"(?:.*[/_-])?(?:checks?|lint|verify|ci|run_?tests?|tests?)(?:[_-][^/]*)?(?:\.\w+)?|.*\.(?:ba)?sh"
)


def parse_package_scripts(package_json: str) -> dict[str, str]:
    """Return the scripts in the text `package_json`, by name."""
    return {name: str(body) for name, body in parse_table("package.json", package_json, "scripts").items()}


def list_lifecycle_scripts(name: str) -> list[str]:
    """Return the names of the scripts that a package manager runs for `name`, in order."""
    return [f"pre{name}", name, f"post{name}"]


def get_npm_script(package_json: str, name: str) -> str:
    """Return the script `name` with its hooks and the scripts that it calls; empty for npm's placeholder."""
    scripts = parse_package_scripts(package_json)
    if name not in scripts or "no test specified" in scripts[name]:
        return ""
    reached_names = [name]
    for current_name in reached_names:
        calls = re.findall(r"\b(?:npm|pnpm|yarn|bun|run-[sp]|npm-run-all) ([^&|;]*)", scripts[current_name])
        patterns = [*list_lifecycle_scripts(current_name), *re.findall(r"[\w:.*-]+", " ".join(calls))]
        for other_name in scripts:
            if other_name not in reached_names and any(fnmatchcase(other_name, pattern) for pattern in patterns):
                reached_names.append(other_name)
    return "\n".join(scripts[reached_name] for reached_name in reached_names)


def expand_command(directory: Path, command: str) -> str:
    """Return `command`, followed by the package scripts and recipes of `directory` that it names. Blocks."""
    words = sorted(set(command.split()))
    package_json = read_text(directory / "package.json")
    texts = [command, *(get_npm_script(package_json, word) for word in words)]
    for program, file_names in RECIPE_FILES.items():
        texts += get_recipe_texts(program, read_first_file(directory, file_names), words).values()
    return "\n".join(texts)


def find_script_paths(definition: str) -> set[str]:
    """Return the paths that `definition` executes and that may implement a check, unlike tests and checked code."""
    paths = {posixpath.normpath(word) for word in _EXECUTED_PATH.findall(definition)}
    return {path for path in paths if _CHECK_SCRIPT_PATH.fullmatch(path) and not is_test_file(path)}
