import pytest

from tests.support.git_versions import isolate_git_config, use_recent_git
from tests.support.worktrees import WorktreeFixture


@pytest.fixture(params=["files", "sha256", "recent-files", "recent-reftable"])
def repository(request, tmp_path, monkeypatch):
    """Return a repository in each storage format, with no worktree yet."""
    isolate_git_config(monkeypatch, tmp_path)
    if request.param.startswith("recent-"):
        use_recent_git(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DEFAULT_HASH", "sha256" if request.param == "sha256" else "sha1")
        patch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable" if request.param == "recent-reftable" else "files")
        return WorktreeFixture(tmp_path)
