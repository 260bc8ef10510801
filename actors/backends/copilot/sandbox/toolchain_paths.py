"""Lists the directories and programs that a sandbox must let a command read, so that its toolchain works."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from yak.actors.redaction.credentials import is_credential
from yak.actors.shell.sandbox_mounts import MAX_LINK_COUNT, SYSTEM_DIRECTORIES
from yak.actors.shell.sandbox_writes import WritableDirectories
from yak.wire.system.python_environments import PROJECT_ENVIRONMENT_NAMES, is_virtual_environment, list_environments
from yak.wire.system.toolchain import INSTALLATION_VARIABLES

MAX_PROGRAM_COUNT = 256
"""Each path is a mount that every command pays for."""
_PREFIX_DIRECTORIES = ("lib", "lib64", "libexec", "include")
"""Not the whole prefix: `~/.cargo` and `~/.local` also hold credentials."""
_PROJECT_PATTERNS = ("", "*/", "*/*/")
_SYSTEM_PREFIXES = tuple(f"{directory}/" for directory in SYSTEM_DIRECTORIES)
_PROGRAM_SIGNATURES = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
"""Scripts, ELF, Mach-O and universal binaries. The mode is not enough: some file systems mark every file executable."""
_INTERPRETER_PATH = re.compile(r".*/bin/(?:python|pypy)[\d.]*t?")
_NODE_PACKAGE_PATH = re.compile(r".*?/lib/node_modules/(?:@[^/]+/)?[^/]+(?=/)")


def list_toolchain_paths(
    variables: Mapping[str, str], host_entries: Collection[str], working_directory: Path, writable: WritableDirectories
) -> list[Path]:
    """Return the existing paths to mount for the toolchain of `variables` and of `working_directory`. Blocks.

    `host_entries`, the host's own `PATH`, are omitted, as are the ancestors of the home and working directories.
    A link that leaves one of the `writable` directories counts only if it leads to a Python installation.
    """
    task_entries = list(filter(os.path.isabs, variables.get("PATH", "").split(os.pathsep)))
    entries = list(filter(os.path.isabs, dict.fromkeys([*task_entries, *host_entries])))
    paths = [Path(variables[name]) for name in INSTALLATION_VARIABLES & variables.keys()]
    for entry in entries:
        if entry not in host_entries or Path(entry).name == "shims":
            paths += _iter_related_directories(Path(entry))
    environments = list_environments({"PATH": os.pathsep.join([*task_entries, f"{variables.get('VIRTUAL_ENV')}/bin"])})
    environments += _iter_project_environments(working_directory)
    paths += _list_linked_programs(entries, writable)
    for prefix in set(environments):
        paths += _iter_environment_directories(prefix, writable)
    if os.path.isabs(interpreter := variables.get("UV_PYTHON", "")):  # for the environment that uv is about to create
        paths += _list_interpreter_directories(Path(interpreter))
    private_directories = [Path.home().resolve(), working_directory.resolve()]
    ancestors = {str(path) for directory in private_directories for path in (directory, *directory.parents)}
    existing_paths = [path for path in set(paths) if path.is_absolute() and os.path.exists(path)]
    mount_points = writable.select_mount_points(existing_paths)
    return sorted({path for path in mount_points if os.path.realpath(path) not in ancestors})


def _iter_related_directories(program_directory: Path) -> Iterator[Path]:
    yield program_directory
    if program_directory.name == "shims":  # a version manager's shims run the installations beside them
        yield program_directory.parent
    elif program_directory.name == "bin":
        yield from (program_directory.parent / name for name in _PREFIX_DIRECTORIES)


def _iter_project_environments(directory: Path) -> Iterator[Path]:
    for pattern in _PROJECT_PATTERNS:
        for name in PROJECT_ENVIRONMENT_NAMES:
            yield from filter(is_virtual_environment, directory.glob(pattern + name))


def _iter_environment_directories(prefix: Path, writable: WritableDirectories) -> Iterator[Path]:
    if not writable.is_redirected(prefix):
        yield from (prefix, prefix.resolve())
    yield from _list_interpreter_directories(prefix / "bin/python")


def _list_interpreter_directories(program: Path) -> list[Path]:
    """Return the directories of the Python installation whose interpreter `program` is or links to, if it is one."""
    interpreter = program.resolve()
    prefix = interpreter.parent.parent
    if not (_INTERPRETER_PATH.fullmatch(str(interpreter)) and any(prefix.glob("lib*/py*/os.py"))):
        return []
    # uv links through an alias of the installation, such as `cpython-3.15` for `cpython-3.15.1`.
    aliases = [link.readlink().parent.parent for link in program.parent.glob("python*") if link.is_symlink()]
    return [
        directory
        for installation in {prefix, *aliases}
        if installation.is_absolute() and installation.resolve() == prefix
        for directory in _iter_related_directories(installation / "bin")
        if not directory.is_symlink()
    ]


def _list_linked_programs(entries: list[str], writable: WritableDirectories) -> list[Path]:
    """Return what the links in the `PATH` `entries` need: an environment, as with pipx, or else a single program."""
    directories = dict.fromkeys(os.path.realpath(entry) for entry in entries if not writable.is_redirected(entry))
    environments = set()
    paths: list[Path] = []
    program_count = 0
    for link, program in _iter_links(directories):
        if writable.is_redirected(link):
            continue
        if is_virtual_environment(program.parent.parent):
            environments.add(program.parent.parent)
        if str(program.parent) not in directories and program_count < MAX_PROGRAM_COUNT and _is_program(program):
            program_count += 1
            paths += (path for path in _list_link_chain(link, program) if str(path.parent) not in directories)
            paths += _list_interpreter_directories(program)
            paths += map(Path, _NODE_PACKAGE_PATH.findall(str(program))[:1])
    for prefix in environments:
        paths += _iter_environment_directories(prefix, writable)
    listed_paths = set(paths)
    return [path for path in listed_paths if listed_paths.isdisjoint(path.parents)]


def _iter_links(directories: Collection[str]) -> Iterator[tuple[Path, Path]]:
    """Yield each link in `directories` with its final target, unless that is in a system directory."""
    for directory in directories:
        links = []
        with suppress(OSError), os.scandir(directory) as entries:
            # Most links name a file beside them. If that is a link too, it is yielded by itself.
            links = [entry.path for entry in entries if entry.is_symlink() and "/" in os.readlink(entry)]
        for link in sorted(links):
            if not (target := os.path.realpath(link)).startswith(_SYSTEM_PREFIXES):
                yield Path(link), Path(target)


def _list_link_chain(link: Path, program: Path) -> list[Path]:
    """Return the paths from `link` to `program`, its final target."""
    chain = [link]
    with suppress(OSError):  # the last path is not a link
        while len(chain) <= MAX_LINK_COUNT:
            chain.append(chain[-1].parent.resolve() / chain[-1].readlink())
    steps = [Path(os.path.normpath(step)) for step in chain]  # `..` after a link may lead elsewhere
    return [*(step for step in steps if step.resolve() == program), program]


def _is_program(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.X_OK)) or is_credential(str(path)):
        return False
    with suppress(OSError), path.open("rb") as file:
        return file.read(4).startswith(_PROGRAM_SIGNATURES)
    return False
