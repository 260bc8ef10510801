"""Finds the lock files of a worktree, and the command that installs each without changing it."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from msgspec import Struct

from yak.actors.checks.definitions.manifests import read_table, read_text
from yak.actors.checks.discovery.detection import get_package_manager
from yak.actors.checks.discovery.python import list_groups_with_tool
from yak.actors.checks.discovery.subprojects import ROOT_DIRECTORY, ProjectTree, join_command

NPM_OPTIONS = "--prefer-offline --no-audit --no-fund"

_NODE_INSTALLS = {
    "npm": (("npm-shrinkwrap.json", "package-lock.json"), f"npm ci {NPM_OPTIONS}"),
    "pnpm": (("pnpm-lock.yaml",), "pnpm install --frozen-lockfile --prefer-offline"),
    "yarn": (("yarn.lock",), "yarn install --frozen-lockfile --prefer-offline --non-interactive"),
    "bun": (("bun.lock", "bun.lockb"), "bun install --frozen-lockfile"),
}
_NODE_MANIFESTS = ("package.json", "pnpm-workspace.yaml", ".yarnrc.yml")
_CHECK_TOOLS = ("pytest", "mypy", "ruff")
_SAMPLE_PATH = re.compile(r"(?:^|/)(?:examples?|samples?|demos?|templates?)/")


class Install(Struct, frozen=True):
    """One run of a package manager in `directory`, which is relative to the worktree."""

    directory: str
    program: str
    command: str
    input_files: tuple[str, ...]
    """The lock file, then the other files of `directory` that the command must leave as they are."""
    output_directory: str = ""
    """The directory, in `directory`, that the command fills."""
    variables: dict[str, str] = {}

    @property
    def shell_command(self) -> str:
        """The command as it runs in the root of the worktree."""
        return join_command(self.directory, self.command)


def find_installs(tree: Path, workspace: Path) -> list[Install]:
    """Return the installs of the worktree at `tree`, shallowest first. Blocks.

    The install of a package manager's workspace covers its members. In a member that still has a lock file of its own,
    an install would remove the other packages of that workspace.
    """
    subprojects = [directory for directory in ProjectTree(tree).directories if not _SAMPLE_PATH.search(directory)]
    subprojects.sort(key=lambda directory: (directory.count("/"), directory))
    return [
        install
        for directory in (ROOT_DIRECTORY, *subprojects)
        for install in (
            *_find_python_install(tree, workspace, directory),
            *_find_node_install(tree, directory),
            *_find_download_installs(tree, directory),
        )
    ]


def _find_python_install(tree: Path, workspace: Path, directory: str) -> Iterator[Install]:
    project = tree / directory
    if not (project / "pyproject.toml").is_file():
        return
    if (project / "uv.lock").is_file():
        if _is_workspace_member(tree, directory, _read_uv_member_patterns):
            return
        variables = {"UV_PROJECT_ENVIRONMENT": ".venv"}
        interpreter = workspace / directory / ".venv/bin/python"
        if interpreter.exists() and not (project / ".python-version").exists():
            variables["UV_PYTHON"] = os.path.realpath(interpreter)  # the lock file may have no wheels for another
        command = shlex.join(["uv", "sync", "--frozen", *_list_uv_options(project)])
        if "\nsource = { directory = " in read_text(project / "uv.lock"):
            command += " --editable"  # an installed copy would follow neither the task's edits nor their reversal
        yield Install(directory, "uv", command, ("uv.lock", "pyproject.toml"), ".venv", variables)
    elif (project / "poetry.lock").is_file():
        variables = {"POETRY_VIRTUALENVS_CREATE": "true", "POETRY_VIRTUALENVS_IN_PROJECT": "true"}
        command = shlex.join(["poetry", "install", "--no-interaction", *_list_poetry_options(project)])
        command = f"python3 -m venv --without-pip .venv && {command}"  # without one, the policy would ask
        yield Install(directory, "poetry", command, ("poetry.lock", "pyproject.toml"), ".venv", variables)


def _list_uv_options(project: Path) -> list[str]:
    """Return the options that add every workspace member, and the groups and extras that have the checks' tools."""
    patterns = _read_uv_member_patterns(project)
    members = [
        member
        for pattern in patterns
        if not os.path.isabs(pattern) and Path(pattern).parts
        for member in sorted(project.glob(pattern))
        if _matches_patterns(member.relative_to(project), patterns)
    ]
    options = ["--all-packages"] if members else []
    for member in project, *members:
        groups = read_table(member / "pyproject.toml", "dependency-groups")
        extras = read_table(member / "pyproject.toml", "project", "optional-dependencies")
        for tool in _CHECK_TOOLS:
            group_names = list_groups_with_tool(groups, tool)
            if "dev" not in group_names:
                candidates = [f"--group={name}" for name in group_names]
                candidates += [f"--extra={name}" for name in list_groups_with_tool(extras, tool)]
                options += candidates[:1]
    return list(dict.fromkeys(options))


def _list_poetry_options(project: Path) -> list[str]:
    """Return the options that add the optional groups and the extras that have the checks' tools."""
    manifest = project / "pyproject.toml"
    poetry_groups = read_table(manifest, "tool", "poetry", "group")
    standard_groups = read_table(manifest, "dependency-groups")
    groups = {
        name: [group, standard_groups.get(name)]
        for name, group in poetry_groups.items()
        if isinstance(group, dict) and group.get("optional")
    }
    extras = read_table(manifest, "tool", "poetry", "extras") | read_table(manifest, "project", "optional-dependencies")
    options = [
        f"{option}={name}"
        for option, table in (("--with", groups), ("--extras", extras))
        for tool in _CHECK_TOOLS
        for name in list_groups_with_tool(table, tool)[:1]
    ]
    return list(dict.fromkeys(options))


def _find_node_install(tree: Path, directory: str) -> Iterator[Install]:
    project = tree / directory
    if not (project / "package.json").is_file():
        return
    manager = get_package_manager([project])
    lock_files, command = _NODE_INSTALLS[manager]
    lock_file = next((name for name in lock_files if (project / name).is_file()), None)
    # pnpm ignores the `workspaces` field.
    if lock_file and (manager == "pnpm" or not _is_workspace_member(tree, directory, _read_node_member_patterns)):
        if manager == "yarn" and "\n__metadata:" in read_text(project / lock_file):
            command = "yarn install --immutable"
        variables = {"COREPACK_ENABLE_AUTO_PIN": "0", "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0"}
        yield Install(directory, manager, command, (lock_file, *_NODE_MANIFESTS), "node_modules", variables)


def _find_download_installs(tree: Path, directory: str) -> Iterator[Install]:
    """Yield the commands of Cargo and Go, which fill the user's own caches."""
    project = tree / directory
    if (project / "Cargo.lock").is_file() and (project / "Cargo.toml").is_file():
        yield Install(directory, "cargo", "cargo fetch --locked", ("Cargo.lock",))
    if (project / "go.sum").is_file() and not (project / "vendor/modules.txt").exists():
        yield Install(directory, "go", "go mod download", ("go.sum", "go.mod"), variables={"GOWORK": "off"})


def _is_workspace_member(tree: Path, directory: str, read_patterns: Callable[[Path], list[str]]) -> bool:
    """Return whether the patterns that `read_patterns` finds in an ancestor of `directory` select it."""
    path = PurePath(directory)
    return any(_matches_patterns(path.relative_to(parent), read_patterns(tree / parent)) for parent in path.parents)


def _matches_patterns(path: PurePath, patterns: list[str]) -> bool:
    """Return whether `path` matches one of the glob `patterns`, and none that starts with `!`."""
    matches = [pattern for pattern in patterns if path.full_match(pattern.removeprefix("!"))]
    return bool(matches) and not any(pattern.startswith("!") for pattern in matches)


def _read_uv_member_patterns(project: Path) -> list[str]:
    table = read_table(project / "pyproject.toml", "tool", "uv", "workspace")
    return _list_strings(table.get("members")) + [f"!{pattern}" for pattern in _list_strings(table.get("exclude"))]


def _read_node_member_patterns(project: Path) -> list[str]:
    workspaces = read_table(project / "package.json").get("workspaces")
    return _list_strings(workspaces.get("packages") if isinstance(workspaces, dict) else workspaces)


def _list_strings(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []
