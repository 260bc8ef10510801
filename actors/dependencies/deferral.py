"""Decides which installs may run in the middle of a task: those that write nothing but their ignored output."""

import os
import re
from pathlib import Path

from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.definitions.manifests import read_table, read_text
from yak.actors.checks.definitions.scripts import parse_package_scripts
from yak.actors.checks.discovery.subprojects import ROOT_DIRECTORY, read_relative_dependencies
from yak.actors.dependencies.installs import Install
from yak.actors.dependencies.npm_reuse import read_locked_packages
from yak.wire.system.git import run_git

_LIFECYCLE_SCRIPT = re.compile(r"(?:pre|post)?(?:install|prepare)|prepublish|dependencies|pnpm:devPreinstall")
_PNPM_SETTINGS_FILES = ("package.json", "pnpm-workspace.yaml", ".npmrc")
_PNPM_BUILD_PERMISSION = re.compile(r"(?i)only-?built-?dependencies|allow-?(?:all-?)?builds")
_SELF_CONTAINED_PACKAGES = ("esbuild", "fsevents")
"""Common packages whose install scripts write only in their own directories."""
_DIRECTORY_SOURCE = re.compile(r'\btype(?:: directory| = "directory")')
"""How the lock files of pnpm and Poetry mark a dependency on a local directory."""
_PLAIN_BUILD_REQUIREMENT = re.compile(r"(?:uv.build|hatchling|flit.core|poetry.core|setuptools|wheel)(?![\w\[-])")
_BUILD_HOOK = re.compile(
    r"(?m)^[^#\n]*\b(?:hooks|cmdclass|ext-modules|backend-path)\b|^\[tool\.poetry\.build|^build *="
)


def select_deferrable_installs(tree: Path, installs: list[Install]) -> list[Install]:
    """Return those of `installs` that are a subproject's, and run no script in the worktree at `tree`. Blocks.

    Such a script may generate files that any command reads, and that would count as the task's changes.
    """
    candidates = [install for install in installs if _is_self_contained(tree, install)]
    if not any(install.output_directory for install in candidates):
        return candidates
    manifests = list_directory(tree).select_paths(lambda path: path.endswith((b"/package.json", b"/pyproject.toml")))
    packages = {(tree / os.fsdecode(path)).parent for path in manifests}
    return [install for install in candidates if not _runs_local_script(tree, install, packages)]


def _is_self_contained(tree: Path, install: Install) -> bool:
    """Return whether `install` is a subproject's that writes only ignored files, unless a local package has scripts."""
    if install.directory == ROOT_DIRECTORY or _may_run_dependency_script(tree / install.directory, install):
        return False
    if not install.output_directory:
        return True
    if _DIRECTORY_SOURCE.search(read_text(tree / install.directory / install.input_files[0])):
        return False  # a copy that is installed after the task's edits would keep them in a control run
    return not run_git(tree, "check-ignore", "-q", f"./{install.directory}/{install.output_directory}/").returncode


def _runs_local_script(tree: Path, install: Install, packages: set[Path]) -> bool:
    if not install.output_directory:
        return False
    has_script = _has_build_script if install.output_directory == ".venv" else _has_lifecycle_script
    return any(map(has_script, _list_local_packages(tree / install.directory, packages)))


def list_install_scripts(package: Path) -> list[str]:
    """Return the commands in the `package.json` of `package` that an install runs. Blocks."""
    scripts = parse_package_scripts(read_text(package / "package.json"))
    return [command for name, command in scripts.items() if _LIFECYCLE_SCRIPT.fullmatch(name)]


def _list_local_packages(project: Path, directories: set[Path]) -> list[Path]:
    """Return the `directories` at or below `project`, and the packages that they depend on by path, directly or not."""
    packages = [directory for directory in directories if directory.is_relative_to(project)]
    for package in packages:
        dependencies = {Path(os.path.normpath(package / path)) for path in read_relative_dependencies(package)}
        packages += dependencies.difference(packages)
    return packages


def _may_run_dependency_script(project: Path, install: Install) -> bool:
    """Return whether `install` may run a dependency's script, such as that of Prisma, which generates a client."""
    if install.program == "npm":
        return any(
            package.get("hasInstallScript") and name.rpartition("node_modules/")[2] not in _SELF_CONTAINED_PACKAGES
            for name, package in read_locked_packages(project / install.input_files[0]).items()
        )
    if install.program == "pnpm":
        return any(_PNPM_BUILD_PERMISSION.search(read_text(project / name)) for name in _PNPM_SETTINGS_FILES)
    return install.output_directory == "node_modules"  # the lock files of Yarn and Bun record no scripts


def _has_lifecycle_script(package: Path) -> bool:
    return bool(list_install_scripts(package)) or (package / "binding.gyp").exists()


def _has_build_script(package: Path) -> bool:
    manifest = package / "pyproject.toml"
    requirements = read_table(manifest, "build-system").get("requires") or ()
    if not all(_PLAIN_BUILD_REQUIREMENT.match(str(requirement)) for requirement in requirements):
        return True
    return (package / "setup.py").exists() or bool(_BUILD_HOOK.search(read_text(manifest)))
