"""Finds the changed source files that no check covers."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from yak.actors.checks.definitions.manifests import read_table
from yak.actors.checks.discovery.importers import find_importers, get_component
from yak.actors.checks.discovery.subprojects import (
    ROOT_DIRECTORY,
    ProjectTree,
    is_node_workspace,
    read_definition,
    split_command,
)

_SUFFIXES = {
    "python": ".py .pyi .pyx",
    "node": ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte .astro .css .scss .sass .less",
    "rust": ".rs",
    "go": ".go",
    "jvm": ".java .kt .kts .scala .groovy .clj",
    "ruby": ".rb .rake .erb",
    "dotnet": ".cs .fs .vb .razor .cshtml",
    "shell": ".sh .bash .zsh",
    "other": ".c .h .cc .cpp .cxx .hpp .m .mm .swift .zig .php .pl .pm .lua .r .jl .dart .ex .exs .erl .hs .ml "
    ".nim .ps1 .sql .tf .proto .sol .cu .f90 .ipynb",
}
_LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_TOOL_PATTERNS = {
    "python": r"pytest|unittest|manage\.py|mypy|ruff|pyright|flake8|pylint|tox|nox",
    "node": r"npm|pnpm|yarn|bun|node|npx|jest|vitest|mocha|tsc|eslint",
    "rust": r"cargo",
    "go": r"go (?:test|vet|build)|golangci-lint",
    "jvm": r"mvnw?|gradlew?",
    "ruby": r"rspec|rake|rails|ruby|rubocop",
    "dotnet": r"dotnet",
    "shell": r"shellcheck|bats",
    "other": r"g?cc|[gc]\+\+|clang|cmake|ctest|CC|CXX|phpunit|terraform",
}
_DELEGATES_TO_MEMBERS = re.compile(
    r"(?m)--workspaces?\b| -ws?\b|^(?>.*?\bpnpm ).*(?:-r|--recursive|--filter)\b|\byarn workspaces?\b"
    r"|\b(?:turbo|nx|lerna)\b"
)
_DOCUMENTATION = re.compile(r"(?i)(?:^|/)(?:docs?|documentation)/")


def get_language(root: Path, path: str) -> str | None:
    """Return the language of the source file `path`, or None for documentation, data and configuration. Blocks."""
    suffix = PurePosixPath(path).suffix.lower()
    if suffix or not os.path.isfile(root / path):
        return _LANGUAGES.get(suffix)
    with suppress(OSError), (root / path).open("rb") as file:
        line = file.readline(200).decode("utf-8-sig", errors="replace")
        if line.startswith("#!"):
            return next((language for language in ("python", "node", "ruby") if language in line), "shell")
    return None


def find_uncovered_paths(tree: ProjectTree, checks: list[str], paths: Iterable[str]) -> list[str]:
    """Return the source files among `paths` that none of the detected `checks` covers. Blocks.

    A check covers the files of its tools' languages in its directory and in the projects that it declares or imports.
    A Make or `just` target that runs no known tool covers every language.
    """
    definitions = [(split_command(check)[0], read_definition(tree.root, check)) for check in checks]
    languages = [find_languages(definition) for _, definition in definitions]
    scripts = {
        posixpath.normpath(posixpath.join(directory, word))
        for directory, definition in definitions
        for word in re.findall(r"[\w./-]+", definition)
    }
    uncovered = []
    importers: dict[tuple[str, frozenset[str]], set[str]] = {}
    for path in paths:
        language = get_language(tree.root, path)
        if language is None or path in scripts or _DOCUMENTATION.search(path):
            continue
        directories = {
            directory
            for (directory, definition), check_languages in zip(definitions, languages, strict=True)
            if language in check_languages
            and not (language == "node" and _is_other_package(tree, path, directory, definition))
        }
        if directories.isdisjoint(tree.find_affected_subprojects([path]) | {ROOT_DIRECTORY}):
            key = (get_component(tree, path), frozenset(directories))
            if key not in importers:
                importers[key] = find_importers(tree, [path], directories)
            if not importers[key]:
                uncovered.append(path)
    return uncovered


def find_languages(definition: str) -> set[str]:
    """Return the languages of the tools that the check `definition` runs, or all if it runs no known tool."""
    languages = {
        language for language, tools in _TOOL_PATTERNS.items() if re.search(rf"\b(?:{tools})(?!\w)", definition)
    }
    return languages or set(_SUFFIXES)


def _is_other_package(tree: ProjectTree, path: str, directory: str, definition: str) -> bool:
    """Return whether `path` is in a nested Node package that the check `definition` of `directory` does not reach."""
    if not PurePosixPath(path).is_relative_to(directory):
        return False
    for package in tree.find_enclosing_subprojects(path):
        if package == directory:
            return False
        if read_table(tree.root / package / "package.json").keys() - {"type"}:
            return not is_node_workspace(tree.root / directory) or bool(_DELEGATES_TO_MEMBERS.search(definition))
    return False
