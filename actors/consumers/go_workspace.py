"""Writes a go.work outside a consumer's tree that builds its modules with other directories for some dependencies."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from yak.actors.checks.definitions.manifests import read_text
from yak.wire.manifests.go import iter_directives

_FIRST_WORKSPACE_VERSION = "1.18"


class GoProject(Struct, frozen=True):
    """A module, or the modules of a go.work."""

    manifest: Path
    """The go.mod or go.work."""
    module_directories: tuple[Path, ...]


def read_directives(manifest: Path, verb: str) -> list[list[str]]:
    """Return the arguments of each directive `verb` in the go.mod or go.work `manifest`."""
    return [arguments for name, arguments, _ in iter_directives(read_text(manifest)) if name == verb]


def read_module_path(directory: Path) -> str:
    """Return the path of the module in `directory`, or an empty string if there is none."""
    return next((arguments[0] for arguments in read_directives(directory / "go.mod", "module")), "")


def find_project(directory: Path) -> GoProject:
    """Return the nearest go.work if it uses the module in `directory` or is in `directory`, or else that module."""
    for parent in directory, *directory.parents:
        manifest = parent / "go.work"
        if manifest.is_file():
            members = [_join_path(parent, arguments[0]) for arguments in read_directives(manifest, "use")]
            if directory in (parent, *members):
                return GoProject(manifest, tuple(filter(read_module_path, members)))
            break
    return GoProject(directory / "go.mod", (directory,))


def write_workspace(project: GoProject, libraries: Mapping[str, Path], output_directory: Path) -> Path:
    """Write and return a go.work for `project` in which each module path of `libraries` has that directory."""
    output_directory.mkdir()
    members = {read_module_path(directory): directory for directory in project.module_directories}
    required_modules = _list_required_modules(*project.module_directories, *libraries.values())
    replacements = _copy_vendored_modules(project, libraries, output_directory)
    for module, directory in libraries.items():
        if module in members or module not in required_modules:  # a replacement applies only to a requirement
            members[module] = directory
        else:
            replacements[module] = directory

    manifests = [project.manifest, *(directory / "go.mod" for directory in (*members.values(), *libraries.values()))]
    versions = [arguments[0] for manifest in manifests for arguments in read_directives(manifest, "go")]
    lines = [f"go {max([_FIRST_WORKSPACE_VERSION, *versions], key=_parse_go_version)}"]
    for verb in "toolchain", "godebug":
        lines += [f"{verb} {arguments[0]}" for arguments in read_directives(project.manifest, verb)]
    lines += [f"use {_quote_token(directory)}" for directory in members.values()]
    lines += [
        f"replace {_quote_token(module)} => {_quote_token(directory)}" for module, directory in replacements.items()
    ]
    if project.manifest.name == "go.work":
        for arguments in read_directives(project.manifest, "replace"):
            if arguments[0] not in replacements and arguments[0] not in libraries:
                lines.append(_format_replacement(arguments, project.manifest.parent))
    workspace_file = output_directory / "go.work"
    workspace_file.write_text("\n".join(lines) + "\n")

    sum_files = [project.manifest.with_name("go.work.sum"), *(path / "go.sum" for path in libraries.values())]
    (output_directory / "go.work.sum").write_text("\n".join(map(read_text, sum_files)))
    return workspace_file


def _copy_vendored_modules(
    project: GoProject, libraries: Mapping[str, Path], output_directory: Path
) -> dict[str, Path]:
    """Make a module of each vendored one, because Go ignores the project's vendor directory under another go.work.

    The libraries' own requirements are omitted: they may need packages or versions that are not vendored.
    """
    vendor_directory = project.manifest.with_name("vendor")
    entries = re.findall(r"(?m)^# (\w\S*) v.*(?:\n## .*\bgo (\d[\w.]*))?", read_text(vendor_directory / "modules.txt"))
    module_roots = {vendor_directory / module for module, _ in entries}
    omitted_modules = {*libraries, *_list_required_modules(*libraries.values())}

    def list_nested_modules(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in module_roots]

    copies = {}
    for index, (module, go_version) in enumerate(entries):
        if module not in omitted_modules and (vendor_directory / module).is_dir():
            copy = copies[module] = output_directory / f"vendored-{index}"
            shutil.copytree(vendor_directory / module, copy, ignore=list_nested_modules)
            (copy / "go.mod").write_text(f"module {_quote_token(module)}\ngo {go_version or '1.16'}\n")
    return copies


def _list_required_modules(*directories: Path) -> set[str]:
    return {arguments[0] for path in directories for arguments in read_directives(path / "go.mod", "require")}


def _format_replacement(arguments: list[str], base_directory: Path) -> str:
    *leading_words, target = arguments
    if leading_words[-1:] == ["=>"]:  # a target without a version is a directory
        target = _quote_token(_join_path(base_directory, target))
    return " ".join(["replace", *leading_words, target])


def _parse_go_version(version: str) -> tuple[list[int], bool]:
    """Return a key that orders 1.21 before 1.21rc1, and that before 1.21.0."""
    release, *prerelease = re.split(r"[a-z]+", version)
    return [int(number) for number in re.findall(r"\d+", release)], bool(prerelease)


def _join_path(directory: Path, relative_path: str) -> Path:
    return Path(os.path.normpath(directory / relative_path))


def _quote_token(value: str | Path) -> str:
    return json.dumps(str(value), ensure_ascii=False)
