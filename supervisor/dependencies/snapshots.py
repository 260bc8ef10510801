"""Reads a workspace's manifests and remotes, with the file signatures that show when to read them again."""

import os
import posixpath
import subprocess
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

from msgspec import Struct

from yak.supervisor.forges.remotes import parse_remote_url
from yak.wire.manifests.discovery import is_project_directory
from yak.wire.manifests.scan import WorkspaceManifests, scan_workspace
from yak.wire.system.file_signatures import find_changed_files, hash_file_signatures, list_git_metadata_paths
from yak.wire.system.git import run_git
from yak.wire.system.workspace_files import is_dependency_directory

_MAX_WATCHED_SUBDIRECTORY_COUNT = 500


class WorkspaceSnapshot(Struct):
    """What the graph needs from one workspace."""

    manifests: WorkspaceManifests
    remotes: list[str] = []
    """The results of `normalize_git_url`."""
    signature_hashes: dict[str, int] = {}
    """Empty if the workspace could not be read."""


def read_snapshot(workspace: Path) -> WorkspaceSnapshot:
    """Return the current snapshot of `workspace`. Blocks. A failure is recorded in the errors of its manifests."""
    start_time_ns = time.time_ns()
    try:
        os.stat(workspace)
        manifests = scan_workspace(workspace)
        output = run_git(workspace, "config", "-z", "--get-regexp", r"^remote\..*\.(push)?url$").stdout
        hashes = hash_file_signatures(workspace, _list_watched_paths(workspace, manifests.paths), start_time_ns)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return WorkspaceSnapshot(WorkspaceManifests(errors=[f"The workspace cannot be read: {error}"]))
    urls = [entry.partition("\n")[2] for entry in output.decode(errors="replace").split("\0")[:-1]]
    is_listed = bool(manifests.paths) or not manifests.errors
    return WorkspaceSnapshot(manifests, list(map(normalize_git_url, urls)), hashes if is_listed else {})


def is_snapshot_current(workspace: Path, snapshot: WorkspaceSnapshot) -> bool:
    """Return whether the files from which `snapshot` was read are unchanged. Blocks, but starts no process."""
    try:
        return bool(snapshot.signature_hashes) and not find_changed_files(workspace, snapshot.signature_hashes)
    except OSError:
        return False


def normalize_git_url(url: str) -> str:
    """Return a key that is equal for the HTTPS and SSH URLs of one repository. For a local one it is the path."""
    if address := parse_remote_url(url):
        return f"{address.host}/{address.project}".lower()
    return url.removeprefix("file://").rstrip("/").removesuffix(".git").rstrip("/")


def _list_watched_paths(workspace: Path, manifest_paths: list[str]) -> set[str]:
    """Return the manifests, Git's index and configuration, and the directories in which a manifest is likely to appear.

    Those are the first two levels, each ancestor of a manifest, and the subdirectories of these ancestors. A new
    manifest in any other directory is found when the index changes.
    """
    paths = {".gitignore", *manifest_paths}
    paths |= {os.path.realpath(workspace / path) for path in manifest_paths if os.path.islink(workspace / path)}
    if (workspace / ".git").is_dir():
        paths |= {".git/index", ".git/config", ".git/info/exclude"}
    else:
        paths.update(list_git_metadata_paths(workspace, "index", "info/exclude"))
    ancestors = {".", *(str(parent) for path in manifest_paths for parent in PurePosixPath(path).parents)}
    parents = dict.fromkeys([".", *_list_subdirectories(workspace, "."), *sorted(ancestors)])
    subdirectories = [path for parent in parents for path in _list_subdirectories(workspace, parent)]
    return paths | ancestors | set(subdirectories[:_MAX_WATCHED_SUBDIRECTORY_COUNT])


def _list_subdirectories(workspace: Path, directory: str) -> list[str]:
    names = []
    with suppress(OSError), os.scandir(workspace / directory) as entries:
        names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    paths = (
        posixpath.normpath(f"{directory}/{name}")
        for name in sorted(names)
        if not name.startswith(".") and not is_dependency_directory(name)
    )
    return list(filter(is_project_directory, paths))
