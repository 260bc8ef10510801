"""Finds the commits that would become unreachable if a worktree were removed."""

import re
from collections.abc import Iterable, Set
from itertools import pairwise
from pathlib import Path

from yak.actors.changes.file_listing import format_path, iter_parents
from yak.actors.changes.git.repository import query_git
from yak.wire.system.git import run_git, run_git_checked
from yak.wire.system.git_refs import list_refs
from yak.wire.text import format_list

_MAX_LISTED_PATH_COUNT = 10
_REPLACES_COMMIT = re.compile(r"commit \(amend\)|rebase[^:]* \((?:fixup|squash|reword)\)")
"""Matches the reflog message of a commit that includes the work of the previous one."""


def list_loose_commits(workspace: Path, tree: Path, base: str) -> list[str]:
    """Return the tips of the work in `tree` that neither `base` nor a branch or tag of `workspace` holds.

    They are at its HEAD, on its private refs, or left behind by a checkout, a reset or a rebase.
    """
    head = query_git(tree, "rev-parse", "--revs-only", "HEAD")
    ref_commits = _list_branch_and_tag_ids(tree)
    if not head:
        # Git walks no reflog of an unborn branch by name.
        former_heads = query_git(tree, "rev-list", "--single-worktree", "--no-walk", "--reflog").split()
        return _find_tips(workspace, [*ref_commits, *former_heads], base)
    tips = _find_tips(workspace, [head, *ref_commits, *_list_former_heads(tree)], base)
    return [tip for tip in tips if tip == head or tip in ref_commits or not _is_replayed(tree, tip, head)]


def list_committed_paths(tree: Path, paths: Set[bytes]) -> list[str]:
    """Return the sorted files, among `paths` or under them, that a commit made in `tree` changes."""
    if not paths:
        return []
    options = ("--walk-reflogs", "--grep-reflog=^commit", "--format=", "--name-only", "--no-renames", "-z")
    committed_paths = set(run_git(tree, "log", *options, "HEAD", "--").stdout.split(b"\0"))
    return sorted(format_path(path) for path in committed_paths if not paths.isdisjoint([path, *iter_parents(path)]))


def describe_committed_user_files(paths: list[str]) -> str:
    """Return the warning that a commit includes `paths`, which held the user's uncommitted work."""
    return (
        "A commit made in the worktree includes files with your uncommitted work: "
        f"{format_list(paths, _MAX_LISTED_PATH_COUNT)}. Review it before you push it."
    )


def _list_branch_and_tag_ids(directory: Path) -> list[str]:
    return [ref.object_id for ref in list_refs(directory, "refs/heads/", "refs/tags/").values()]


def _list_former_heads(tree: Path) -> list[str]:
    log = run_git(tree, "log", "--walk-reflogs", "--format=%H %gs", "HEAD", "--").stdout
    entries = [line.decode(errors="replace").partition(" ") for line in log.splitlines()]
    return [
        older_commit
        for (_, _, newer_message), (older_commit, _, _) in pairwise(entries)
        if not _REPLACES_COMMIT.match(newer_message)
    ]


def _find_tips(workspace: Path, commits: Iterable[str], base: str) -> list[str]:
    candidates = set(commits).difference([base], _list_branch_and_tag_ids(workspace))
    if not candidates:
        return []
    request = "".join(f"{commit}\n" for commit in candidates).encode()
    exclusions = ("--not", base, "--branches", "--tags", "--remotes")
    output = run_git_checked(
        workspace, "rev-list", "--ignore-missing", "--parents", "--stdin", *exclusions, stdin=request
    )
    lines = [line.split() for line in output.decode().splitlines()]
    return sorted({line[0] for line in lines} - {parent for line in lines for parent in line[1:]})


def _is_replayed(tree: Path, tip: str, head: str) -> bool:
    """Return whether `head` has a commit with the same patch for each commit that only `tip` has."""
    completed_process = run_git(tree, "rev-list", "--count", "--cherry-pick", "--right-only", f"{head}...{tip}", "--")
    return completed_process.stdout.strip() == b"0"
