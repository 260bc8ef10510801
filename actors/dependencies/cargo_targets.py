"""Gives a worktree its own Cargo target directory, which starts with the user's compiled dependencies.

Cargo judges a local package by the modification times of its files, so two trees that shared a target directory would
get each other's test binaries. A registry or Git package is identified by its version, and so is safe to reuse.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from yak.actors.checks.definitions.manifests import parse_table, read_first_file, read_table
from yak.wire.state.disk_space import copy_file

MAX_COPIED_BYTES = 2 << 30

DIRECTORY_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")
_CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"


def isolate_target_variables(tree: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep builds in the worktree `tree`; none unless a directory is configured. Blocks."""
    cargo_home = Path(variables.get("CARGO_HOME") or Path(variables.get("HOME", "/"), ".cargo"))
    paths = [variables[name] for name in DIRECTORY_VARIABLES if name in variables]
    for directory in cargo_home, *(parent / ".cargo" for parent in (tree, *tree.parents)):
        settings = parse_table(".toml", read_first_file(directory, ("config", "config.toml")), "build")
        paths += [str(directory.parent / str(settings[key])) for key in ("target-dir", "build-dir") if key in settings]
    if all("{" not in path and Path(os.path.normpath(tree / path)).is_relative_to(tree) for path in paths):
        return {}
    return dict.fromkeys(DIRECTORY_VARIABLES, str(tree / "target"))


def create_target_directory(source: Path, target: Path) -> None:
    """Create `target` in the project `target`, with the dependencies that the project `source` has compiled. Blocks."""
    directory = target / "target"
    if os.path.lexists(directory):
        return
    directory.mkdir()
    (directory / "CACHEDIR.TAG").write_text(_CACHE_TAG)
    (directory / ".gitignore").write_text("*\n")
    packages = [entry for entry in read_table(target / "Cargo.lock").get("package", ()) if isinstance(entry, dict)]
    local_names = {str(package.get("name")) for package in packages if "source" not in package}
    names = {str(package.get("name")) for package in packages} - local_names
    profile = source / "target/debug"
    try:
        with (profile / ".cargo-lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)  # it fails during the user's build
            files = list(_iter_unit_files(profile, names))
            if sum(file.lstat().st_size for file in files) <= MAX_COPIED_BYTES:
                for file in files:
                    copy = directory / "debug" / file.relative_to(profile)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy_file(file, copy)
    except OSError:
        shutil.rmtree(directory / "debug", ignore_errors=True)  # Cargo compiles the dependencies instead


def _iter_unit_files(profile: Path, package_names: set[str]) -> Iterator[Path]:
    """Yield the files of each compilation of `package_names`. Its hash follows the last hyphen of their names."""
    hashes = set()
    for fingerprint in (profile / ".fingerprint").iterdir():
        package_name, _, unit_hash = fingerprint.name.rpartition("-")
        if package_name in package_names:
            hashes.add(unit_hash)
            for directory in fingerprint, profile / "build" / fingerprint.name:
                yield from (parent / name for parent, _, names in directory.walk() for name in names)
    yield from (file for file in profile.glob("deps/*") if file.name.partition(".")[0].rpartition("-")[2] in hashes)
