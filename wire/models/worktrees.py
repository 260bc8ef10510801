"""The data that `/worktree` answers with."""

from msgspec import Struct

DISCARD_CONFIRMATION_HINT = "Discarding it takes --yes."
"""Ends the only refusal of `/worktree discard` that a confirmation overrides."""


class WorktreeInfo(Struct, rename="camel"):
    """One worktree in the result of `/worktree list`."""

    name: str
    path: str
    changed_files: int = 0
    ignored_files: int = 0
    """The number of ignored files that commands wrote, which are never applied."""
    commits: list[str] = []
    """The tip of each line of commits that no branch or tag contains."""
    problem: str = ""
    """Why the worktree cannot be applied; empty if it can."""
    stashes: list[str] = []
    """The commits of the entries in its own stash, newest first."""

    @property
    def has_work(self) -> bool:
        """Whether removing the worktree could lose anything."""
        return bool(self.changed_files or self.ignored_files or self.commits or self.stashes or self.problem)

    @property
    def summary(self) -> str:
        """One line that describes the unapplied work, or the problem."""
        ignored = f", {self.ignored_files} ignored" if self.ignored_files else ""
        commits = f", commits up to {' and '.join(commit[:12] for commit in self.commits)}" if self.commits else ""
        stashes = f", stashed work in {' and '.join(commit[:12] for commit in self.stashes)}" if self.stashes else ""
        return self.problem or f"{self.changed_files} changed{ignored}{commits}{stashes}"


class ApplyResult(Struct, rename="camel"):
    """The result of `/worktree apply`."""

    name: str
    files: list[str]
    checkpoint: str = ""
    """What `/undo` takes. Empty if no file changed."""
    commit: str = ""
    """The last commit made in the worktree."""
    kept_as: str = ""
    """The worktree's name from now on, if it still holds `left`, `left_commits` or `left_stashes`."""
    left: list[str] = []
    left_commits: list[str] = []
    """Commits whose work is not in the worktree's files, and that no branch or tag holds."""
    left_stashes: list[str] = []
    """The commits of the entries in the worktree's own stash, which are not applied."""
    committed_user_files: list[str] = []
    """The files with the user's uncommitted work that a commit made in the worktree includes."""
