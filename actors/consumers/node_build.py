"""Builds a private copy of a Node.js library whose entry points are generated."""

import asyncio
import os
import posixpath
from pathlib import Path

from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.definitions.manifests import read_table
from yak.actors.checks.discovery.detection import get_package_manager
from yak.actors.checks.runs.obstacles import quote_cause
from yak.actors.consumers.library_copy import remove_path
from yak.actors.consumers.substitution import SubstitutionContext, SubstitutionError
from yak.wire.text import iter_strings

_BUILD_SCRIPTS = ("build", "compile", "prepack", "prepare", "prepublishOnly")
_ENTRY_FIELDS = ("main", "module", "types", "typings", "bin", "exports")
_OUTPUT_DIRECTORIES = ("dist", "build", "out")
_BUILD_VARIABLES = {"CI": "true", "NO_COLOR": "1", "pnpm_config_verify_deps_before_run": "false"}


async def build_packages(context: SubstitutionContext, packages: list[Path]) -> None:
    """Replace the generated files of the library's `packages`, in that order. Raise `SubstitutionError` on failure."""
    # In a monorepo, the root's build also covers the packages that these import.
    has_root_build = "build" in read_table(context.library_root / "package.json", "scripts")
    builds = []
    for package in packages:
        entries = {posixpath.normpath(entry) for entry in iter_strings(_read_entry_fields(package))} - {"."}
        has_stale_outputs = await asyncio.to_thread(_remove_outputs, context.library_root, package, entries)
        is_generated = any(
            entry.partition("/")[0] in _OUTPUT_DIRECTORIES or not any(package.glob(f"{entry.lstrip('/')}*"))
            for entry in entries
        )
        if not (has_stale_outputs or is_generated):
            continue
        directory = context.library_root if has_root_build else package
        scripts = read_table(directory / "package.json", "scripts")
        if script := next((name for name in _BUILD_SCRIPTS if name in scripts), None):
            builds.append((directory, script))
        elif has_stale_outputs:
            raise SubstitutionError("The library's entry points are generated, and it has no build script.")
    for directory, script in dict.fromkeys(builds):
        await _run_build(context, directory, script)


async def _run_build(context: SubstitutionContext, directory: Path, script: str) -> None:
    command = f"{get_package_manager([directory, context.library_root])} run {script}"
    result = await context.run_command(command, directory, _BUILD_VARIABLES)
    if result.exit_code is None:
        raise SubstitutionError(f"The library's `{command}` timed out.")
    if result.exit_code:
        raise SubstitutionError(
            f"The library's `{command}` exited with {result.exit_code}{quote_cause(result.output)}."
        )


def _read_entry_fields(package: Path) -> list[object]:
    manifest = read_table(package / "package.json")
    return [manifest.get(field) for field in _ENTRY_FIELDS]


def _remove_outputs(root: Path, package: Path, entries: set[str]) -> bool:
    """Delete the ignored outputs of `package`, which another version produced, and return whether it had any."""
    outputs = [package / entry for entry in (*entries, *_OUTPUT_DIRECTORIES, "lib", "index.js")]
    has_outputs = False
    for path in (root / os.fsdecode(name) for name in list_directory(root, with_ignored=True).ignored):
        if path.suffix == ".tsbuildinfo":
            remove_path(path)
        elif path != package and any(output.is_relative_to(path) or path.is_relative_to(output) for output in outputs):
            remove_path(path)
            has_outputs = True
    return has_outputs
