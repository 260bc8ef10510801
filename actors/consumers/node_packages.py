"""Resolves and links the packages in `node_modules` directories. Functions block."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from yak.actors.checks.definitions.directories import resolve_package
from yak.actors.checks.definitions.manifests import read_table
from yak.actors.consumers.library_copy import remove_path
from yak.actors.consumers.substitution import SubstitutionContext, SubstitutionError
from yak.wire.state.disk_space import copy_file

_PACKAGE_NAME = re.compile(r"(?:@[\w.~-]+/)?(?!\.)[\w.~-]+")
_RUNTIME_TABLES = ("dependencies", "peerDependencies", "optionalDependencies")


def list_runtime_dependencies(package: Path) -> set[str]:
    """Return the names of the packages that the directory `package` needs at run time."""
    manifest = package / "package.json"
    return {name for table in _RUNTIME_TABLES for name in read_table(manifest, table)}


def create_link(root: Path, directory: Path, name: str, target: Path) -> None:
    """Replace `name` in `directory` with a link to `target`, and write nothing outside `root`."""
    if not _PACKAGE_NAME.fullmatch(name):
        raise SubstitutionError(f"{name!r} is not a valid package name.")
    link = directory / name
    for parent in reversed(link.parents):
        if parent != root and parent.is_relative_to(root) and parent.is_symlink():
            entries = list(parent.resolve().glob("*"))
            parent.unlink()
            parent.mkdir()
            for entry in entries:
                (parent / entry.name).symlink_to(entry)
    link.parent.mkdir(parents=True, exist_ok=True)
    if not (link.is_symlink() and link.readlink() == target):
        remove_path(link)
        link.symlink_to(target)


def relink_dependents(context: SubstitutionContext) -> None:
    """Make each dependency that shares the library with the consumer use the substitute.

    A package shares its peers, and its links to the library's workspace. It may keep its own version of any other.
    One that is installed in the consumer's tree gets a link. In a private tree, any other is replaced by a copy.
    """
    root = context.consumer_root
    substitutes = {edge.package: context.library_root / edge.provider_directory for edge in context.edges}
    directory = context.scratch_directory / "dependents"
    directory.mkdir()
    (directory / "node_modules").symlink_to(root / "node_modules")  # for the imports that a package does not declare
    locations: dict[Path, Path] = {}

    def relink_package(package: Path) -> Path:
        is_local = package.is_relative_to(root)
        can_relink = "node_modules" in package.parts[len(root.parts) :] if is_local else context.is_disposable
        if package in locations or not can_relink or package.is_relative_to(context.library_root):
            return locations.get(package, package)
        locations[package] = package  # ends a cycle
        copy = package if is_local else directory / str(len(locations)) / package.relative_to("/")
        peer_names = read_table(package / "package.json", "peerDependencies")
        installed = _resolve_dependencies(package)
        dependencies = {}
        for name, path in installed.items():
            is_shared = name in peer_names or path.is_relative_to(context.library_path)
            dependencies[name] = substitutes[name] if name in substitutes and is_shared else relink_package(path)
        if is_local:
            dependencies = {name: path for name, path in dependencies.items() if path != installed[name]}
        elif dependencies == installed:
            return package
        else:
            locations[package] = copy
            ignore = shutil.ignore_patterns("node_modules", ".git")
            shutil.copytree(package, copy, symlinks=True, ignore=ignore, copy_function=_copy_package_file)
        _create_links(copy, dependencies)
        return copy

    for project in dict.fromkeys(root / edge.consumer_directory for edge in context.edges):
        development_names = read_table(project / "package.json", "devDependencies")
        for name, package in _resolve_dependencies(project, development_names).items():
            if relink_package(package) != package:
                create_link(root, project / "node_modules", name, locations[package])


def _create_links(package: Path, dependencies: dict[str, Path]) -> None:
    for name, path in dependencies.items():
        create_link(package, package / "node_modules", name, path)


def _copy_package_file(source: str, target: str) -> None:
    copy_file(Path(source), Path(target))


def _resolve_dependencies(package: Path, other_names: Iterable[str] = ()) -> dict[str, Path]:
    names = sorted(list_runtime_dependencies(package).union(other_names))
    return {name: path for name in names if (path := resolve_package(package, name))}
