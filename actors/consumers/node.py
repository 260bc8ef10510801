"""Substitutes a Node.js library by linking it into the `node_modules` of the consumer's private tree."""

import asyncio
from pathlib import Path

from yak.actors.checks.definitions.directories import resolve_package
from yak.actors.checks.definitions.manifests import read_table
from yak.actors.consumers.file_access import is_any_file_read, mark_files_unread, records_access_times
from yak.actors.consumers.node_build import build_packages
from yak.actors.consumers.node_packages import create_link, list_runtime_dependencies, relink_dependents
from yak.actors.consumers.sibling_packages import add_sibling_edges
from yak.actors.consumers.substitution import NotLoadedError, Substitution, SubstitutionContext, SubstitutionError
from yak.wire.manifests.declarations import Requirement
from yak.wire.models.dependencies import DependencyEdge

_SOURCE_SUFFIXES = (".js", ".cjs", ".mjs", ".jsx", ".ts", ".cts", ".mts", ".tsx", ".json", ".css", ".vue", ".svelte")
_MOCHA_EXIT_HOOK = """\
exports.mochaGlobalTeardown = function () {
  if (this.failures) setTimeout(() => process.exit(1), 2000).unref()
}
"""
"""Mocha never exits if a failed test leaves a server open. Its `--exit` would also hide a hang after a pass."""


async def substitute_node(context: SubstitutionContext) -> Substitution:
    """Build the library's packages where they need it, and link them in place of the installed ones."""

    def is_runtime_requirement(requirement: Requirement) -> bool:
        return requirement.name in list_runtime_dependencies(context.library_root / requirement.directory)

    context = await asyncio.to_thread(add_sibling_edges, context, is_runtime_requirement)
    for edge in context.edges:
        await asyncio.to_thread(_link_dependencies, context, edge)
    packages = list(dict.fromkeys(context.library_root / edge.provider_directory for edge in context.edges))
    await build_packages(context, packages)
    for edge in context.edges:
        await asyncio.to_thread(_link_package, context, edge)
    await asyncio.to_thread(relink_dependents, context)
    # Test runners, bundlers and type checkers have module loaders of their own, which no hook of Node.js sees.
    files = await asyncio.to_thread(
        lambda: [file for package in packages for file in mark_files_unread(package, _SOURCE_SUFFIXES)]
    )

    async def require_loaded() -> None:
        if any((package / "binding.gyp").exists() for package in packages):
            raise SubstitutionError("The library has a native addon, which may not have been rebuilt.")
        if await asyncio.to_thread(is_any_file_read, files):
            return
        if await asyncio.to_thread(records_access_times, context.scratch_directory):
            raise NotLoadedError("No check loaded the changed library.")
        raise SubstitutionError(
            f"Whether a check loaded the changed library is unknown: {context.scratch_directory.parent} is on a file "
            "system that records no access times."
        )

    return Substitution(await asyncio.to_thread(_write_mocha_hook, context.scratch_directory), require_loaded)


def _write_mocha_hook(directory: Path) -> dict[str, str]:
    """Write `_MOCHA_EXIT_HOOK` to `directory`, and return the variables that make Mocha load it."""
    hook = directory / "mocha-exit.cjs"
    hook.write_text(_MOCHA_EXIT_HOOK)
    return {"MOCHA_OPTIONS": f'--no-bail --require "{hook}"'}


def _link_dependencies(context: SubstitutionContext, edge: DependencyEdge) -> None:
    """Give a package its siblings, and the consumer's version of its other peer dependencies and of those it lacks."""
    project = context.consumer_root / edge.consumer_directory
    if any((directory / ".pnp.cjs").exists() for directory in (project, context.consumer_root)):
        raise SubstitutionError("The consumer uses Yarn Plug'n'Play, which has no node_modules to link into.")
    package = context.library_root / edge.provider_directory
    manifest = package / "package.json"
    installed = resolve_package(project, edge.alias or edge.package)
    peers = {name: resolve_package(project, name) for name in read_table(manifest, "peerDependencies")}
    siblings = {other.package: context.library_root / other.provider_directory for other in context.edges}
    for name in list_runtime_dependencies(package):
        if dependency := siblings.get(name) or peers.get(name):
            create_link(context.library_root, package / "node_modules", name, dependency)
    for name in read_table(manifest, "dependencies"):
        if not resolve_package(package, name):
            dependency = (installed and resolve_package(installed, name)) or resolve_package(project, name)
            if not dependency:
                raise SubstitutionError(
                    f"The library depends on {name}, which neither it nor the consumer has installed."
                )
            create_link(context.library_root, package / "node_modules", name, dependency)


def _link_package(context: SubstitutionContext, edge: DependencyEdge) -> None:
    package = context.library_root / edge.provider_directory
    node_modules = context.consumer_root / edge.consumer_directory / "node_modules"
    create_link(context.consumer_root, node_modules, edge.alias or edge.package, package)
    programs = read_table(package / "package.json").get("bin")
    if isinstance(programs, str):
        programs = {edge.package.rpartition("/")[2]: programs}
    for name, path in programs.items() if isinstance(programs, dict) else ():
        program = (package / str(path)).resolve()
        if program.is_file() and program.is_relative_to(context.library_root):
            program.chmod(0o755)
        create_link(context.consumer_root, node_modules / ".bin", name, program)
