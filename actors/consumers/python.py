"""Substitutes a Python library through `PYTHONPATH` and an import hook, and leaves the environment as it is."""

import asyncio
import os
import re
import shutil
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from yak.actors.checks.definitions.directories import find_venv
from yak.actors.consumers.python_layout import find_modules, has_native_code
from yak.actors.consumers.sibling_packages import add_sibling_edges
from yak.actors.consumers.substitution import NotLoadedError, Substitution, SubstitutionContext, SubstitutionError

_IMPORT_HOOK = Path(__file__).with_name("library_site") / "sitecustomize.py"


async def substitute_python(context: SubstitutionContext) -> Substitution:
    """Make interpreters and type checkers find the library's modules in `context.library_root`."""
    site_directory = context.scratch_directory
    context = await asyncio.to_thread(_add_importable_siblings, context)
    modules, native_names = await asyncio.to_thread(_find_library_modules, context)
    await asyncio.to_thread(_write_site_directory, context, modules)
    search_directories = await asyncio.to_thread(_link_modules, site_directory, modules)

    async def require_loaded() -> None:
        loaded_names = {marker.name for marker in (site_directory / "loaded").iterdir()}
        if loaded_names & native_names:
            raise SubstitutionError("The library has a compiled extension, which was not rebuilt.")
        if not loaded_names:
            raise NotLoadedError("No check imported the changed library.")

    def explain_failure(output: str) -> str:
        for name in re.findall(r"No module named '(\w+)'", output):
            if (site_directory / "missing" / name).exists():
                return f"The library imports {name}, which neither its environment nor the consumer's has."
        return ""

    python_path = filter(None, [str(site_directory), *search_directories, context.variables.get("PYTHONPATH")])
    return Substitution({"PYTHONPATH": os.pathsep.join(python_path)}, require_loaded, explain_failure)


def _add_importable_siblings(context: SubstitutionContext) -> SubstitutionContext:
    """Return `context` with its sibling packages. One whose modules cannot be found stays as it is installed."""
    edges = [
        edge
        for edge in add_sibling_edges(context).edges
        if edge in context.edges or find_modules(context.library_root / edge.provider_directory, edge.package)
    ]
    return replace(context, edges=edges)


def _find_library_modules(context: SubstitutionContext) -> tuple[dict[str, Path], set[str]]:
    """Return the library's modules that the consumer does not define itself, and the names of the native ones."""
    modules: dict[str, Path] = {}
    native_names: set[str] = set()
    for edge in context.edges:
        project = context.library_root / edge.provider_directory
        if not project.is_dir():
            continue
        own_modules = find_modules(context.consumer_root / edge.consumer_directory)
        project_modules = find_modules(project, edge.package)
        if has_native_code(project, project_modules):
            native_names.update(project_modules)
        for name, path in project_modules.items():
            if name not in own_modules or own_modules[name].is_symlink():
                modules[name] = path
    return modules, native_names


def _link_modules(site_directory: Path, modules: dict[str, Path]) -> list[str]:
    """Link the top-level entries of `modules` into new directories of `site_directory`, and return those.

    Type checkers and the data of namespace packages are found through the search path, not through the import hook.
    """
    directories: dict[Path, Path] = {}
    for entry in dict.fromkeys([path, *path.parents][name.count(".")] for name, path in modules.items()):
        directory = directories.setdefault(entry.parent, site_directory / f"modules-{len(directories)}")
        directory.mkdir(exist_ok=True)
        (directory / entry.name).symlink_to(entry)
    return list(map(str, directories.values()))


def _write_site_directory(context: SubstitutionContext, modules: dict[str, Path]) -> None:
    site_directory = context.scratch_directory
    for name in "loaded", "missing":
        (site_directory / name).mkdir()
    projects = {context.library_path / edge.provider_directory for edge in context.edges}
    copied_projects = sorted({context.library_root / edge.provider_directory for edge in context.edges})
    environments = [venv.resolve() for venv in map(find_venv, [*copied_projects, context.library_root]) if venv]
    # A library inside the consumer's workspace, such as a submodule, is also in `consumer_root`.
    nested_projects = [
        context.consumer_root / project.relative_to(context.consumer_path)
        for project in projects
        if context.consumer_path in project.parents
    ]
    description = {
        "root": f"{context.library_root}/",
        "modules": {name: str(path.parent) for name, path in modules.items()},
        "distributions": [edge.package for edge in context.edges],
        "original_directories": [f"{project}/" for project in (*projects, *nested_projects)],
        "dependency_directories": [
            str(directory) for environment in environments for directory in environment.glob("lib/*/site-packages")
        ],
    }
    (site_directory / "library.json").write_bytes(json.encode(description))
    shutil.copy(_IMPORT_HOOK, site_directory)
