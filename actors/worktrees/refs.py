"""Synchronises branches and tags between a repository and the private refs of one of its worktrees."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yak.actors.changes.git.git_state import list_stashes
from yak.actors.changes.git.repository import PRIVATE_NAMESPACE, get_git_directories
from yak.actors.changes.serialization import load_msgpack, save_msgpack
from yak.actors.worktrees.isolation import activate_common_directory, create_common_directory
from yak.wire.system.git import run_git, run_git_checked
from yak.wire.system.git_branches import find_rebased_branches
from yak.wire.system.git_refs import UnusualRefsError, list_refs, read_loose_ref

_UNSHARED_REFS = ("refs/stash", f"refs/{PRIVATE_NAMESPACE}/")
_SYNCED_FILE = "synced-refs"
"""The value that each ref had when both sides last agreed on it."""
_NO_EXPORT_FILE = "no-export"
"""If it exists, no ref of the worktree is copied to the repository."""


class _Refs(NamedTuple):
    direct: dict[bytes, str]
    symbolic: dict[bytes, str]


class _RefStore(NamedTuple):
    """The refs of the repository at `directory`, or of the Git directory in `env`."""

    directory: Path
    env: Mapping[str, str] = {}

    def run_git(self, *arguments: str) -> bytes:
        return run_git_checked(self.directory, *arguments, env=self.env)

    def read_refs(self, *prefixes: str) -> _Refs:
        refs = _Refs({}, {})
        for name, (object_id, target) in list_refs(self.directory, *prefixes, is_git_directory=bool(self.env)).items():
            if target:
                refs.symbolic[name] = os.fsdecode(target)
            elif prefixes or not os.fsdecode(name).startswith(_UNSHARED_REFS):
                refs.direct[name] = object_id
        return refs

    def update_refs(self, old: Mapping[bytes, str], new: Mapping[bytes, str | None]) -> set[bytes]:
        """Set or, with None, delete each ref in `new` that still has its `old` value. Return those that changed."""
        commands = {}
        for name, object_id in sorted(
            new.items(), key=lambda item: item[1] is not None
        ):  # delete `a` before creating `a/b`
            if object_id is None:
                commands[name] = b"delete %b %b\n" % (name, old[name].encode())
            elif name in old:
                commands[name] = b"update %b %b %b\n" % (name, object_id.encode(), old[name].encode())
            else:
                commands[name] = b"create %b %b\n" % (name, object_id.encode())
        return self._run_transaction(list(commands.items()))

    def _run_transaction(self, commands: list[tuple[bytes, bytes]]) -> set[bytes]:
        """Bisect a transaction that fails, so that one locked or conflicting ref does not block the others."""
        if not commands:
            return set()
        request = b"".join(command for _, command in commands)
        arguments = ("update-ref", "-m", "yakd: synchronise a worktree", "--no-deref", "--stdin")
        if run_git(self.directory, *arguments, env=self.env, stdin=request, timeout=600).returncode == 0:
            return {name for name, _ in commands}
        if len(commands) == 1:
            return set()
        middle = len(commands) // 2
        return self._run_transaction(commands[:middle]) | self._run_transaction(commands[middle:])


def isolate_refs(workspace: Path, tree: Path) -> None:
    """Give the worktree at `tree` a private copy of the repository's refs, without the stash, if it has none yet."""
    directories = get_git_directories(tree)
    if directories.is_isolated or directories.per_worktree == directories.common or not (tree / ".git").is_file():
        return  # a command may have replaced or deleted `.git`, and Git then finds another repository
    private_directory = create_common_directory(workspace, directories)
    store = _RefStore(private_directory, {"GIT_DIR": str(private_directory)})
    refs = _RefStore(workspace).read_refs()
    if (private_directory / "reftable").exists():
        store.update_refs({}, refs.direct)
    else:
        _write_ref_files(store, refs, directories.common)
    save_msgpack(private_directory / _SYNCED_FILE, refs.direct)
    activate_common_directory(directories, private_directory)


def _write_ref_files(store: _RefStore, refs: _Refs, repository: Path) -> None:
    """Write `refs` and the HEAD of `repository` to the unused `store`. `update-ref` would write two files for each."""
    lines = (b"%b %b\n" % (object_id.encode(), name) for name, object_id in refs.direct.items())
    (store.directory / "packed-refs").write_bytes(b"".join(lines))
    for name, target in refs.symbolic.items():
        path = store.directory / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"ref: %b\n" % os.fsencode(target))
    with suppress(OSError, UnusualRefsError):  # `_mirror_head` asks Git
        if branch := read_loose_ref(repository / "HEAD").target:
            (store.directory / "HEAD").write_bytes(b"ref: %b\n" % branch)
    if any(name.startswith(b"refs/tags/") for name in refs.direct):
        store.run_git("pack-refs", "--all")  # it records the commit of each annotated tag


def disable_ref_export(tree: Path) -> None:
    """Make `sync_refs` copy only from the repository to the isolated worktree at `tree`."""
    directories = get_git_directories(tree)
    if directories.is_isolated:
        (directories.common / _NO_EXPORT_FILE).touch()


def is_exporting_refs(tree: Path) -> bool:
    """Return whether `sync_refs` copies the refs of the worktree at `tree` to the repository."""
    return not (get_git_directories(tree).common / _NO_EXPORT_FILE).exists()


def release_private_branch(tree: Path) -> None:
    """Detach the HEAD of a worktree that exports no refs, since Git would lock the user's branch of the same name."""
    if not is_exporting_refs(tree) and (get_git_directories(tree).per_worktree / "HEAD").read_bytes().startswith(
        b"ref:"
    ):
        run_git(tree, "update-ref", "--no-deref", "HEAD", "HEAD")


def sync_refs(workspace: Path, tree: Path) -> None:
    """Copy each ref that only one side has changed to the other side, and protect the worktree's stash from `git gc`.

    A branch never moves under a working tree that has it checked out, and no ref of the user's is deleted.
    """
    directories = get_git_directories(tree)
    if not directories.is_isolated:
        return
    user_store = _RefStore(workspace)
    private_store = _RefStore(directories.common, {"GIT_DIR": str(directories.common)})
    user_refs = user_store.read_refs()
    private_refs = private_store.read_refs()
    synced = load_msgpack(directories.common / _SYNCED_FILE, dict[bytes, str]) or {}
    has_differences = user_refs.direct != private_refs.direct
    worktree_branch, user_branches = _read_checked_out_branches(workspace, tree) if has_differences else (b"", [])
    is_exporting = is_exporting_refs(tree)
    imports: dict[bytes, str | None] = {}
    exports: dict[bytes, str] = {}
    agreed_refs = {}
    for name in user_refs.direct.keys() | private_refs.direct.keys():
        user_id = user_refs.direct.get(name)
        private_id = private_refs.direct.get(name)
        if user_id and user_id == private_id:
            agreed_refs[name] = user_id
        elif private_id == synced.get(name) or (user_id != synced.get(name) and name.startswith(b"refs/remotes/")):
            if name != worktree_branch:
                imports[name] = user_id
        elif is_exporting and private_id and user_id == synced.get(name) and name not in user_branches:
            exports[name] = private_id
    agreed_refs |= {name: exports[name] for name in user_store.update_refs(user_refs.direct, exports)}
    imported = private_store.update_refs(private_refs.direct, imports)
    agreed_refs |= {name: user_refs.direct[name] for name in imported & user_refs.direct.keys()}
    remaining = user_refs.direct.keys() | (private_refs.direct.keys() - imported)
    new_synced = {name: synced[name] for name in synced.keys() & remaining} | agreed_refs
    if new_synced != synced:
        save_msgpack(directories.common / _SYNCED_FILE, new_synced)
    for name, target in user_refs.symbolic.items() - private_refs.symbolic.items():
        private_store.run_git("symbolic-ref", os.fsdecode(name), target)
    _mirror_head(directories.common.parent.parent, private_store)
    prefix = f"refs/{PRIVATE_NAMESPACE}/{directories.per_worktree.name}/"
    protected = user_store.read_refs(prefix).direct
    stash = {os.fsencode(prefix + commit): commit for commit in list_stashes(tree)}
    user_store.update_refs(protected, {name: stash.get(name) for name in stash.keys() ^ protected.keys()})


def _mirror_head(repository: Path, private_store: _RefStore) -> None:
    """Copy the user's HEAD, so that Git refuses to check out their branch in the worktree, as in any linked one."""
    is_reftable = (repository / "reftable").exists()  # its `HEAD` file is a constant
    if is_reftable or (repository / "HEAD").read_bytes() != (private_store.directory / "HEAD").read_bytes():
        branch = run_git(repository, "symbolic-ref", "-q", "HEAD").stdout.strip()
        private_store.run_git("symbolic-ref", "HEAD", os.fsdecode(branch) or f"refs/heads/{PRIVATE_NAMESPACE}-none")


def list_private_stash(tree: Path) -> list[str]:
    """Return the commits of the worktree's own stash entries, newest first."""
    return list_stashes(tree) if get_git_directories(tree).is_isolated else []


def _read_checked_out_branches(workspace: Path, tree: Path) -> tuple[bytes, list[bytes]]:
    """Return the branch of the worktree at `tree`, and those that another has checked out or any rebases."""
    worktree_branch = run_git(tree, "symbolic-ref", "-q", "HEAD").stdout.strip()
    fields = run_git_checked(workspace, "worktree", "list", "--porcelain", "-z").split(b"\0")
    other_branches = [field.removeprefix(b"branch ") for field in fields if field.startswith(b"branch ")]
    if worktree_branch in other_branches:
        other_branches.remove(worktree_branch)
    return worktree_branch, [*other_branches, *find_rebased_branches(get_git_directories(workspace).common)]
