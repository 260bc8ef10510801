"""Finds the build outputs and installed copies of Node packages that lack a task's changes. Functions block."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from yak.actors.changes.file_listing import list_directory, walk_source_files
from yak.actors.checks.definitions.directories import resolve_package
from yak.actors.checks.definitions.manifests import read_table, read_text
from yak.actors.checks.definitions.node_imports import find_import_specifiers, get_package_name
from yak.actors.checks.definitions.suite_inventory import is_suite_file
from yak.wire.system.git_listing import select_ignored_paths
from yak.wire.system.workspace_files import EXCLUDED_DIRECTORIES
from yak.wire.text import iter_strings

_JAVASCRIPT_SUFFIXES = (".js", ".cjs", ".mjs")
_SOURCE_DIRECTORIES = ("src", "source", "lib")


def find_stale_packages(directory: Path, changed_files: list[Path]) -> Iterator[str]:
    """Yield each `file:` dependency of `directory` that has one of `changed_files`, and a copy that differs."""
    for name, specifier in _read_dependencies(directory).items():
        package = Path(os.path.normpath(directory / specifier.removeprefix("file:")))
        if specifier.startswith("file:") and any(file.is_relative_to(package) for file in changed_files):
            copy = resolve_package(directory, name)
            if copy and copy != package.resolve() and _is_copy_outdated(copy, package):
                yield name


def find_stale_outputs(root: Path, directory: Path, definition: str, changed_files: list[Path]) -> Iterator[Path]:
    """Yield each ignored output that is older than its source among `changed_files`, and that a check loads.

    The check runs `definition` in `directory`, which is `root` or below it.
    """
    sources_by_package = defaultdict(list)
    for file in changed_files:
        package = next((parent for parent in file.parents if os.path.isfile(parent / "package.json")), None)
        if package and os.path.isfile(file):
            sources_by_package[package].append(file)
    list_test_imports = cache(partial(_list_test_imports, root, directory, definition))
    for package, sources in sources_by_package.items():
        manifest = read_table(package / "package.json")
        entry_points = [package / entry for entry in iter_strings(manifest.get("exports") or manifest.get("main"))]
        for output in _list_ignored_outputs(package, sources):
            names, paths = list_test_imports()
            has_entry_point = any(entry.is_relative_to(output) for entry in entry_points)
            is_package_imported = package in paths or str(manifest.get("name")) in names
            is_loaded = (has_entry_point and is_package_imported) or any(
                path.is_relative_to(output) or output == Path(f"{path}.js") for path in paths
            )
            if is_loaded and _is_output_outdated(output, package, sources, has_entry_point=has_entry_point):
                yield output


def _list_ignored_outputs(package: Path, sources: list[Path]) -> list[Path]:
    """Return the ignored ones of the directories and JavaScript files that are in `package` or beside `sources`."""
    names = set()
    for path in *package.glob("[!.]*"), *(source.with_suffix(".js") for source in sources):
        if path.is_dir(follow_symlinks=False) and path.name not in EXCLUDED_DIRECTORIES:
            names.add(f"{path.name}/")  # the slash makes a rule such as `dist/*` match
        elif path.suffix in _JAVASCRIPT_SUFFIXES and os.path.isfile(path):
            names.add(str(path.relative_to(package)))
    return [package / name for name in select_ignored_paths(package, sorted(names))]


def _read_dependencies(directory: Path) -> dict[str, str]:
    tables = (read_table(directory / "package.json", name) for name in ("dependencies", "devDependencies"))
    return {name: str(specifier) for table in tables for name, specifier in table.items()}


def _list_files(path: Path) -> list[Path]:
    """Return `path`, or the files below it outside `node_modules`."""
    names = walk_source_files(os.fsencode(path.parent) + b"/", os.fsencode(path.name))
    return [file for name in names if os.path.isfile(file := path.parent / os.fsdecode(name))]


def _is_copy_outdated(copy: Path, package: Path) -> bool:
    names = [str(file.relative_to(copy)) for file in _list_files(copy) if file.name != "package.json"]
    _, different_names, missing_names = filecmp.cmpfiles(copy, package, names, shallow=False)
    return bool(different_names or missing_names)


def _is_output_outdated(output: Path, package: Path, sources: list[Path], *, has_entry_point: bool) -> bool:
    """Return whether `output` derives from one of `sources`, and has no JavaScript file as recent as that."""
    files = [file for file in _list_files(output) if file.suffix in _JAVASCRIPT_SUFFIXES]
    if not files:
        return False
    stems = {file.stem for file in files}
    build_time = max(map(os.path.getmtime, files))
    return any(
        source.stem in stems or (has_entry_point and source.relative_to(package).parts[0] in _SOURCE_DIRECTORIES)
        for source in sources
        if os.path.getmtime(source) > build_time
    )


def _list_test_imports(root: Path, directory: Path, definition: str) -> tuple[set[str], set[Path]]:
    """Return the packages that `directory` declares or its tests import, and the paths that those or a check name."""
    names = set(_read_dependencies(directory))
    paths = {directory / word for word in re.findall(r"[\w./-]+", definition) if word.strip("./")}
    for file in (root / path for path in map(os.fsdecode, list_directory(root).paths) if is_suite_file(path)):
        for specifier in find_import_specifiers(read_text(file)) if file.is_relative_to(directory) else ():
            if specifier.startswith("."):
                paths.add(Path(os.path.normpath(file.parent / specifier)))
            else:
                names.add(get_package_name(specifier))
    return names, paths
