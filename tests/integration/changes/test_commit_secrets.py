"""The scan of commits for known secrets."""

import pytest

from yak.actors.changes.diffs.commit_secrets import list_secret_paths
from yak.actors.redaction.extraction import Secret
from yak.actors.redaction.redactor import Redactor
from yak.wire.errors import YakError

SECRET = "q7Zx9Lm2Vb8Kd4Rt"


def test_each_commit_is_scanned_and_a_missing_one_is_an_error(workspace):
    redactor = Redactor()
    redactor.add_secrets([Secret("TOKEN", SECRET)])
    workspace.commit_files({"root.txt": SECRET})
    workspace.commit_files({"root.txt": None, "renamed.txt": SECRET, "clean.bin": f"\0\0\n{'a' * 40}\0:\n"})
    workspace.run_git("commit", "-qm", "Empty", "--allow-empty")
    workspace.commit_files({f"line\n{'a' * 40}": "clean", "removed.bin": f"\0\0{SECRET}"})
    workspace.commit_files({"removed.bin": None, "latest.txt": f"token: {SECRET}\n"})
    commits = workspace.run_git("rev-list", "HEAD").decode().split()
    assert list_secret_paths(workspace.directory, commits, [redactor]) == ["latest.txt", "removed.bin", "root.txt"]
    with pytest.raises(YakError, match="could not read the commit 1111"):
        list_secret_paths(workspace.directory, ["1" * 40, *commits], [redactor])
