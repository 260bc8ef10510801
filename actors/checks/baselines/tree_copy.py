"""Makes a private copy of a working directory in which its checks run as they do in the original."""

import os
import re
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yak.actors.changes.file_listing import list_directory
from yak.actors.changes.snapshots import MAX_FILE_BYTES
from yak.actors.checks.baselines.environment_hash import is_cache
from yak.actors.redaction.credentials import is_credential
from yak.wire.state.disk_space import copy_file
from yak.wire.system.git import run_git
from yak.wire.system.workspace_files import is_checkout

MAX_TREE_BYTES = 2 << 30
MAX_IGNORED_BYTES = 256 << 20
MAX_REWRITTEN_BYTES = 1 << 20
"""The size of the largest file in which the original's absolute path is replaced."""
MIRRORED_LEVEL_COUNT = 3
"""The number of parent directories whose other entries are linked, so that `../sibling` resolves."""

_CONTROL_SITE = Path(__file__).with_name("control_site")
_PROJECT_INSTALL_PATTERN = re.compile(
    r"\b(?:uv (?:sync|pip)|poetry (?:install|sync)|setup\.py develop|maturin develop)\b"
)


def installs_project(definition: str) -> bool:
    """Return whether the check with `definition` would install a copy into the environment of the original."""
    return bool(_PROJECT_INSTALL_PATTERN.search(definition))


class TreeCopy:
    """A copy of `original` below `scratch_directory`. Methods block, and raise `OSError` if the copy cannot be made.

    With `is_library`, the copy is for another agent, and gets only the ignored files that are not credentials.
    Installed packages are linked, not copied. Links and editable installs that lead into the original are redirected.
    """

    def __init__(self, original: Path, scratch_directory: Path, *, is_library: bool = False) -> None:
        self.original = original.resolve()
        self.directory = scratch_directory.resolve() / "tree" / self.original.relative_to("/")
        self.bytecode_directory = scratch_directory / "bytecode"
        self.is_complete = True
        """False if ignored files were omitted."""
        self.has_stale_outputs = False
        """Whether ignored files were omitted because they changed during the task."""
        self._scratch_directory = scratch_directory.resolve()
        self._original_path_pattern = re.compile(re.escape(str(self.original)) + r"(?![\w.-])")
        self._is_library = is_library
        self._has_linked_environment = False
        self._copied_bytes = 0
        self._populate_lock = threading.Lock()
        self._is_cancelled = False

    def populate(self, task_start_ns: int, ignored_paths: list[str] | None = None) -> None:
        """Copy the tree. Ignored files that changed after `task_start_ns` may derive from the task, so are omitted.

        `ignored_paths` are those that existed at `task_start_ns`, if known. The copy is complete without the others.
        """
        with self._populate_lock:
            self._get_target(self.original).mkdir(exist_ok=True)
            self._link_siblings()
            self._clone_repository()
            listing = list_directory(self.original, with_ignored=True)
            if not self._is_library:
                self.copy_paths(map(os.fsdecode, listing.paths))
            self._copied_bytes = 0
            for path in sorted(map(os.fsdecode, listing.ignored) if ignored_paths is None else ignored_paths):
                self.copy_ignored(self.original / path, task_start_ns)

    def cancel_populate(self) -> None:
        """Stop a `populate` that runs in another thread, so that the scratch directory can be removed."""
        self._is_cancelled = True
        with self._populate_lock:
            return

    def copy_paths(self, paths: Iterable[str]) -> None:
        """Make each of `paths` in the copy what it is in the original now."""
        for path in paths:
            source = self.original / path
            target = self.directory / path
            if not target.parent.resolve().is_relative_to(self.directory):  # a parent is a link out of the copy
                continue
            if target.is_symlink() or target.is_file():
                target.unlink()
            with suppress(FileNotFoundError, NotADirectoryError):
                self._copy_file(source, source.lstat())
            if self._copied_bytes > MAX_TREE_BYTES:
                raise OSError(f"the tree is larger than {MAX_TREE_BYTES >> 30} GiB")

    def require_revertible(self, paths: Iterable[str]) -> None:
        """Raise `OSError` if one of `paths` is so large that the journal has no earlier version of it."""
        for path in paths:
            if (self.original / path).is_file() and (self.original / path).stat().st_size > MAX_FILE_BYTES:
                raise OSError(f"{path} is too large to revert")

    def relocate_files(self) -> None:
        """Replace the original's absolute path in the copy's text files."""
        original_path = os.fsencode(self.original)
        for parent, children, names in self.directory.walk():
            children[:] = [name for name in children if name not in (".git", ".jj", "node_modules")]
            for file in (parent / name for name in names):
                stat_result = file.lstat()
                if stat.S_ISREG(stat_result.st_mode) and stat_result.st_size <= MAX_REWRITTEN_BYTES:
                    content = file.read_bytes()
                    if original_path in content and b"\0" not in content:
                        file.chmod(stat_result.st_mode | stat.S_IWUSR)
                        file.write_bytes(os.fsencode(self._relocate_paths(os.fsdecode(content))))

    def relocate_command(self, command: str, env: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Return `command`, and the variables of `env` that must differ, for a run in the copy."""
        overrides = {
            name: self._relocate_paths(value)
            for name, value in env.items()
            if self._original_path_pattern.search(value)
        }
        python_path = filter(None, [str(_CONTROL_SITE), self._relocate_paths(env.get("PYTHONPATH", ""))])
        overrides |= {
            "PYTHONPATH": os.pathsep.join(python_path),
            "YAK_CONTROL_ORIGINAL": str(self.original),
            "YAK_CONTROL_COPY": str(self.directory),
            # The environments are shared with the original, so nothing may reinstall the project from the copy.
            "UV_NO_SYNC": "1",
            "PIP_DRY_RUN": "1",
            "pnpm_config_verify_deps_before_run": "false",
        }
        return self._relocate_paths(command), overrides

    def has_imported_original(self) -> bool:
        """Return whether the last check in the copy compiled a Python source file of the original."""
        original_bytecode = self.bytecode_directory / self.original.relative_to("/")
        return any("site-packages" not in file.parts for file in original_bytecode.rglob("*.pyc"))

    def shares_python_environment(self, env: dict[str, str]) -> bool:
        """Return whether uv could use an environment outside the copy. Otherwise it may create its own."""
        if self._has_linked_environment or env.get("UV_PROJECT_ENVIRONMENT") or env.get("VIRTUAL_ENV"):
            return True
        return any(os.path.islink(directory / ".venv") for directory in (self.directory, *self.directory.parents))

    def _relocate_paths(self, text: str) -> str:
        return self._original_path_pattern.sub(lambda _: str(self.directory), text)

    def _link_siblings(self) -> None:
        for source, target in zip(self.original.parents[:MIRRORED_LEVEL_COUNT], self.directory.parents, strict=False):
            with suppress(PermissionError):
                for entry in source.iterdir():
                    if (
                        entry.name not in (".git", ".jj")
                        and entry != self._scratch_directory
                        and not os.path.lexists(target / entry.name)
                    ):
                        (target / entry.name).symlink_to(entry)

    def _clone_repository(self) -> None:
        """Give checks that call Git a repository whose index and refs are not the user's."""
        if is_checkout(self.original):
            run_git(
                self.original, "clone", "--quiet", "--shared", "--no-checkout", "--template=", ".", str(self.directory)
            )
            if is_checkout(self.directory):
                run_git(self.directory, "read-tree", "HEAD")

    def _get_target(self, source: Path) -> Path:
        if self._is_cancelled:
            raise InterruptedError("the copy was abandoned")
        target = self.directory / source.relative_to(self.original)
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def _copy_file(self, source: Path, stat_result: os.stat_result) -> None:
        if stat.S_ISLNK(stat_result.st_mode):
            self._create_symlink(source)
        elif stat.S_ISREG(stat_result.st_mode):
            self._copied_bytes += stat_result.st_size
            copy_file(source, self._get_target(source))

    def _create_symlink(self, source: Path) -> None:
        """Link to what `source` resolves to, or to its copy if that is the project's own."""
        destination = Path(os.path.realpath(source))
        self._has_linked_environment |= os.path.isfile(destination / "pyvenv.cfg")
        if destination.is_relative_to(self.original):
            relative = destination.relative_to(self.original)
            if source.is_symlink() and "node_modules" not in relative.parts:
                destination = self.directory / relative
        self._get_target(source).symlink_to(destination)

    def copy_ignored(self, source: Path, task_start_ns: int) -> None:
        """Copy or link the ignored file or directory `source` as `populate` does."""
        if (
            source.name in (".git", ".jj", ".tox", ".nox")
            or source == self._scratch_directory
            or is_cache(os.fsencode(source))
            or (self._is_library and is_credential(str(source.relative_to(self.original))))
        ):
            return
        try:
            stat_result = source.lstat()
            if stat.S_ISLNK(stat_result.st_mode) or (source / "pyvenv.cfg").is_file():
                self._create_symlink(source)
            elif source.name == "node_modules":
                self._link_packages(source)
            elif stat.S_ISDIR(stat_result.st_mode):
                self._get_target(source).mkdir(exist_ok=True)
                for child in source.iterdir():
                    self.copy_ignored(child, task_start_ns)
            elif stat_result.st_ctime_ns > task_start_ns:
                self.has_stale_outputs = True
                self.is_complete = False
            elif self._copied_bytes + stat_result.st_size > MAX_IGNORED_BYTES:
                self.is_complete = False
            else:
                self._copy_file(source, stat_result)
        except FileNotFoundError, FileExistsError, PermissionError:
            self.is_complete = False

    def _link_packages(self, directory: Path) -> None:
        for entry in directory.iterdir():
            if (entry.name == ".bin" or entry.name.startswith("@")) and entry.is_dir(follow_symlinks=False):
                self._link_packages(entry)
            elif entry.is_file(follow_symlinks=False):
                self._copy_file(entry, entry.lstat())
            elif not is_cache(os.fsencode(entry)):
                self._create_symlink(entry)
