"""Reads HEAD and the stash of a working directory, and finds the paths that a move of either has changed."""

from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from yak.wire.system.git import run_git
from yak.wire.system.git_refs import may_have_ref

_MAX_REFLOG_ENTRY_COUNT = 1000


class GitState(Struct, frozen=True):
    """The commits at HEAD and at the top of the stash. Each is empty if there is none."""

    head: str = ""
    stash: str = ""
    stashes: list[str] = []
    """The commit of every stash entry. They are listed only before a command that runs `git stash`."""


class GitMoves(Struct):
    """How HEAD and the stash moved between two states."""

    head_entries: dict[bytes, tuple[str, str]] = {}
    """The old and the new tree entry of each path that differs, as "MODE ID". An empty one stands for no file."""
    head_verbs: set[str] = set()
    """The subcommands that moved HEAD, from the reflog. Empty if there is no reflog."""
    stash_paths: set[bytes] = set()
    new_stashes: list[str] = []


def read_git_state(directory: Path) -> GitState:
    """Return the state of the repository that contains `directory`; an empty state outside Git."""
    lines = _run_git(directory, "cat-file", "--batch-check=%(objectname)", stdin=b"HEAD\nrefs/stash\n").splitlines()
    head, stash = ("" if b" " in line else line.decode() for line in lines or (b"", b""))  # as in "HEAD missing"
    return GitState(head, stash)


def list_stashes(directory: Path) -> list[str]:
    """Return the commit of each stash entry, so that index N is `stash@{N}`."""
    if not may_have_ref(directory, "refs/stash"):
        return []
    return _run_git(directory, "rev-list", "--walk-reflogs", "refs/stash", "--").decode().split()


def list_stashed_paths(directory: Path, stash: str) -> set[bytes]:
    """Return the tracked and untracked paths that the stash entry at commit `stash` holds."""
    untracked_paths = _run_git(directory, "ls-tree", "-rz", "--name-only", f"{stash}^3").split(b"\0")[:-1]
    return {*_diff_entries(directory, f"{stash}^", stash), *untracked_paths}


def find_git_moves(directory: Path, before: GitState) -> GitMoves:
    """Compare the current state of `directory` with `before`."""
    after = read_git_state(directory)
    moves = GitMoves()
    if before.head and after.head != before.head:
        moves.head_entries = _diff_entries(directory, before.head, after.head)
        moves.head_verbs = _list_reflog_verbs(directory, before.head)
    elif after.head != before.head and _list_reflog_verbs(directory, "") == {"commit"}:  # the first commits
        empty_tree = _run_git(directory, "hash-object", "-ttree", "--stdin").decode().strip()
        moves = GitMoves(_diff_entries(directory, empty_tree, after.head), {"commit"})
    if after.stash != before.stash:
        stashes = list_stashes(directory)
        was_popped = bool(before.stash) and before.stash not in stashes
        if was_popped:
            moves.stash_paths = list_stashed_paths(directory, before.stash)
        if before.stashes or not was_popped:
            old_stashes = {before.stash, *before.stashes}
            moves.new_stashes = list(takewhile(lambda stash: stash not in old_stashes, stashes))
        for stash in moves.new_stashes:
            moves.stash_paths |= list_stashed_paths(directory, stash)
    return moves


def _list_reflog_verbs(directory: Path, old_head: str) -> set[str]:
    options = ("--walk-reflogs", "--no-show-signature", f"--max-count={_MAX_REFLOG_ENTRY_COUNT}", "--format=%H %gs")
    entries = [line.split() for line in _run_git(directory, "log", *options).decode(errors="replace").splitlines()]
    new_entries = takewhile(lambda entry: entry[:1] != [old_head], entries)
    return {"".join(entry[1:2]).rstrip(":") for entry in new_entries}


def _diff_entries(directory: Path, old_commit: str, new_commit: str) -> dict[bytes, tuple[str, str]]:
    options = ("-r", "-z", "--raw", "--no-renames", "--relative")
    fields = _run_git(directory, "diff-tree", *options, old_commit, new_commit).split(b"\0")
    entries = {}
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old_id, new_id, status = header.decode().removeprefix(":").split()
        entries[path] = "" if status == "A" else f"{old_mode} {old_id}", "" if status == "D" else f"{new_mode} {new_id}"
    return entries


def _run_git(directory: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Return the output, which is empty outside a repository or for a revision that does not exist."""
    return run_git(directory, *arguments, stdin=stdin).stdout
