"""A repository with a worktree manager, and no host."""

from tests.support.host import create_repository
from yak.actors.changes.journal import ChangeJournal
from yak.actors.worktrees.manager import STANDING_WORKTREE, WorktreeManager

LINES = "".join(f"line {number}\n" for number in range(20))
FILES = {"a.txt": LINES, "b.txt": "b\n", "src/c.txt": "c\n", ".gitignore": "*.log\n__pycache__/\n"}


class WorktreeFixture:
    """The user's `workspace` with FILES, and the standing worktree at `tree`, which `create_worktree` creates."""

    def __init__(self, root):
        self.workspace = root / "repo"
        create_repository(self.workspace, FILES)
        self.manager = WorktreeManager(root / "worktrees", self.workspace)
        self.tree = self.manager.get_path(STANDING_WORKTREE)
        self.worktree_journal = ChangeJournal(root / "worktree-journal", self.tree)
        self.workspace_journal = ChangeJournal(root / "workspace-journal", self.workspace)

    def create_worktree(self):
        assert self.manager.create_worktree(STANDING_WORKTREE)
        self.manager.record_baseline(STANDING_WORKTREE)
        return self

    def diff_worktree(self):
        return self.manager.diff_worktree(STANDING_WORKTREE, self.worktree_journal)

    def apply_worktree(self):
        return self.manager.apply_worktree(STANDING_WORKTREE, self.worktree_journal, self.workspace_journal)

    def count_registrations(self):
        return len(list(self.workspace.glob(".git/worktrees/*")))
