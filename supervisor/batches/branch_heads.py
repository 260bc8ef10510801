"""Reads the branches of a repository and of its remote, and fetches those that are out of date. Functions block."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import run_git
from yak.wire.system.git_branches import BRANCH_PREFIX
from yak.wire.system.git_refs import list_refs

_LIST_TIMEOUT_SECONDS = 20
_FETCH_TIMEOUT_SECONDS = 600


@dataclass(kw_only=True)
class BranchHeads:
    """The commit of each branch of the repository at `directory`, by branch name."""

    directory: Path
    env: Mapping[str, str]
    remote: str
    """Empty if there is none."""
    local_tips: dict[str, str]
    tracking_tips: dict[str, str]
    remote_tips: dict[str, str]
    """The same as `tracking_tips` unless `is_online`."""
    is_online: bool = False
    remote_default: str = ""
    """The branch of the remote's HEAD, if the remote named one."""

    def fetch_tip(self, branch: str) -> str:
        """Return the remote's commit of `branch`, fetched if necessary, or empty. Raise `YakError` if a fetch fails."""
        tip = self.remote_tips.get(branch, "")
        if not tip or tip == self.tracking_tips.get(branch):
            return tip
        tracking_ref = f"refs/remotes/{self.remote}/{branch}"
        options = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--end-of-options")
        refspec = f"+{BRANCH_PREFIX}{branch}:{tracking_ref}"
        process = run_git(
            self.directory, "fetch", *options, self.remote, refspec, env=self.env, timeout=_FETCH_TIMEOUT_SECONDS
        )
        # A concurrent fetch can lock the ref and still leave the commit. Git's message may quote a URL with a token.
        if process.returncode and run_git(self.directory, "cat-file", "-e", tip).returncode:
            message = f"{branch} could not be fetched. Run `git fetch {self.remote}` in {self.directory} for the cause."
            raise YakError(ErrorCode.WORK_FAILED, message)
        self.tracking_tips[branch] = tip
        return tip


def read_branch_heads(directory: Path, remote: str, env: Mapping[str, str]) -> BranchHeads:
    """Return the branches in `directory`, and those that `remote` lists or else had at the last fetch."""
    refs = list_refs(directory, BRANCH_PREFIX, "refs/remotes/")
    commits = {os.fsdecode(name): ref.object_id for name, ref in refs.items()}
    tracking_tips = _select_tips(commits, f"refs/remotes/{remote}/")
    tracking_tips.pop("HEAD", None)
    heads = BranchHeads(
        directory=directory,
        env=env,
        remote=remote,
        local_tips=_select_tips(commits, BRANCH_PREFIX),
        tracking_tips=tracking_tips,
        remote_tips=tracking_tips,
    )
    if remote and (remote_listing := _list_remote_refs(directory, remote, env)) is not None:
        heads.is_online = True
        heads.remote_tips = _select_tips(_parse_remote_refs(remote_listing), BRANCH_PREFIX)
        first_line = os.fsdecode(remote_listing.partition(b"\n")[0])
        if first_line.startswith("ref: ") and first_line.endswith("\tHEAD"):
            heads.remote_default = first_line.removeprefix(f"ref: {BRANCH_PREFIX}").removesuffix("\tHEAD")
    return heads


def _list_remote_refs(directory: Path, remote: str, env: Mapping[str, str]) -> bytes | None:
    """Return the output of `git ls-remote`, or None if the remote cannot be reached."""
    arguments = ("ls-remote", "--symref", "--end-of-options", remote, "HEAD", f"{BRANCH_PREFIX}*")
    try:
        process = run_git(directory, *arguments, env=env, timeout=_LIST_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    return None if process.returncode else process.stdout


def _parse_remote_refs(listing: bytes) -> dict[str, str]:
    rows = (os.fsdecode(line).partition("\t") for line in listing.splitlines() if not line.startswith(b"ref: "))
    return {ref: commit for commit, _, ref in rows}


def _select_tips(commits: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {ref.removeprefix(prefix): commit for ref, commit in commits.items() if ref.startswith(prefix)}
