"""Fast-forwards a workspace's branch before a task, if no local change can be lost."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from yak.actors.changes.file_listing import format_path
from yak.actors.changes.git.filters import get_filter_names
from yak.actors.changes.git.status import read_status
from yak.wire.errors import YakError
from yak.wire.system.git import check_ownership, list_disabled_filters, run_git, run_git_checked
from yak.wire.system.git_credentials import NO_PROMPT_ENV

_LAZY_FETCH_ENV = {"GIT_NO_LAZY_FETCH": "0"}
"""A partial clone downloads the new blobs during the merge."""
_FETCH_OPTIONS = ("--quiet", "--no-recurse-submodules", "--no-auto-maintenance")
_MAX_ERROR_LENGTH = 300
_MERGE_TIMEOUT_SECONDS = 1800
"""A merge may download Git LFS files, and leaves the tree partly updated if it is stopped."""


class _PullSkippedError(Exception):
    """The branch cannot be fast-forwarded safely. The message is the reason, as a clause."""


async def pull_branch(workspace: Path, git_variables: Mapping[str, str] = {}) -> str:
    """Fast-forward the branch of `workspace`, and return a progress message with the result or why it was skipped.

    The commands that connect to the remote get `git_variables`, such as the socket of the SSH agent.
    """
    try:
        return await _fast_forward(workspace, git_variables)
    except _PullSkippedError as error:
        return f"Not pulled: {error}."
    except YakError as error:
        return f"Not pulled: {_to_single_line(error.message).removesuffix('.')}."
    except subprocess.TimeoutExpired as error:
        return f"Not pulled: Git took more than {error.timeout:.0f} s."
    except OSError as error:
        return f"Not pulled: Git could not run ({error.strerror})."


async def _run_git(
    workspace: Path, *arguments: str, failure_reason: str = "", env: Mapping[str, str] = {}, timeout: float = 60
) -> str:
    """Return the output of a Git command. Raise `_PullSkippedError` if it fails."""
    # One thread for each command, so that a turn that is cancelled during the fetch does not merge.
    variables = {**env, **NO_PROMPT_ENV, **_LAZY_FETCH_ENV}
    process = await asyncio.to_thread(
        run_git, workspace, *arguments, env=variables, timeout=timeout, user_programs=True
    )
    check_ownership(process)
    if process.returncode:
        stderr = _to_single_line(process.stderr.decode(errors="replace"))
        raise _PullSkippedError(failure_reason or f"git {arguments[0]} failed ({stderr})")
    return process.stdout.decode(errors="replace").strip()


def _to_single_line(text: str) -> str:
    return " ".join(text.split())[:_MAX_ERROR_LENGTH]


async def _fast_forward(workspace: Path, git_variables: Mapping[str, str]) -> str:
    if await _run_git(workspace, "rev-parse", "--show-prefix", failure_reason="the workspace is not a Git repository"):
        raise _PullSkippedError("the workspace is only a part of a Git repository")
    branch = await _run_git(workspace, "symbolic-ref", "--short", "HEAD", failure_reason="HEAD is detached")
    status = await asyncio.to_thread(read_status, workspace)
    if status.changed.keys() - status.unknown:  # the merge itself refuses to overwrite an edit in `unknown`
        raise _PullSkippedError(f"{branch} has uncommitted changes")
    upstream = await _fetch_upstream(workspace, branch, git_variables)
    counts = await _run_git(workspace, "rev-list", "--left-right", "--count", "HEAD...@{upstream}")
    ahead_count, behind_count = map(int, counts.split())
    if not behind_count:
        return f"{branch} is up to date with {upstream}."
    if ahead_count:
        raise _PullSkippedError(f"{branch} and {upstream} have diverged")
    await asyncio.to_thread(_check_incoming_filters, workspace)
    # Git keeps untracked files, but by default overwrites ignored ones, such as `.env`.
    options = ("--quiet", "--ff-only", "--no-overwrite-ignore")
    await _run_git(workspace, "merge", *options, "@{upstream}", env=git_variables, timeout=_MERGE_TIMEOUT_SECONDS)
    noun = "commit" if behind_count == 1 else "commits"
    return f"Pulled {behind_count} {noun} from {upstream}."


async def _fetch_upstream(workspace: Path, branch: str, git_variables: Mapping[str, str]) -> str:
    """Fetch the remote of `branch`, and return the short name of its upstream.

    The upstream is named, since a plain fetch succeeds, and keeps the old commit, if the remote no longer has it.
    """
    output_format = "--format=%(upstream:short)%0a%(upstream:remotename)%0a%(upstream:remoteref)"
    fields = (await _run_git(workspace, "for-each-ref", output_format, f"refs/heads/{branch}")).splitlines()
    if len(fields) != 3:
        raise _PullSkippedError(f"{branch} has no upstream")
    upstream, remote, remote_ref = fields
    process = await asyncio.to_thread(run_git, workspace, "config", "--get-all", f"remote.{remote}.fetch")
    refspecs = [remote_ref, *os.fsdecode(process.stdout).splitlines()]
    await _run_git(workspace, "fetch", *_FETCH_OPTIONS, "--", remote, *refspecs, env=git_variables)
    return upstream


def _check_incoming_filters(workspace: Path) -> None:
    """Raise `_PullSkippedError` if the merge would write a file whose filter program the repository configures."""
    disabled_filters = list_disabled_filters(workspace, user_programs=True)
    if not disabled_filters:
        return
    paths = run_git_checked(workspace, "diff-tree", "-r", "-z", "--name-only", "HEAD", "@{upstream}").split(b"\0")[:-1]
    with TemporaryDirectory() as temporary_directory:
        env = {"GIT_INDEX_FILE": f"{temporary_directory}/index", **NO_PROMPT_ENV, **_LAZY_FETCH_ENV}
        run_git_checked(workspace, "-c", "core.splitIndex=false", "read-tree", "@{upstream}", env=env)
        filter_names = get_filter_names(workspace, paths, "--cached", env=env)
    for path, name in filter_names.items():
        if name in disabled_filters:
            raise _PullSkippedError(
                f"{format_path(path)} needs the repository's filter {name}, which only your own `git pull` runs"
            )
