import os
import tempfile
import time

import pytest

from yak.actors.policy.actions import ShellAction, WriteAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions
from yak.actors.policy.paths.created_files import CLAIMS_FILE, ClaimRecorder


class AgentTurn:
    """Evaluates calls as text, and records the claims of those that are allowed."""

    def __init__(self, root):
        self.recorder = ClaimRecorder(root / "state")
        self._workspace = root / "repo"

    def is_allowed(self, action):
        files = self.recorder.load_files()
        action = ShellAction(action) if isinstance(action, str) else action
        result = evaluate_actions([action], "guarded", self._workspace, created_files=files)
        if result.decision is PolicyDecision.ALLOW:
            self.recorder.record_call(files)
        return result.decision is PolicyDecision.ALLOW


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    for name in ("state", "repo", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "tmp"


@pytest.fixture
def turn(tmp_path, temporary_directory):
    return AgentTurn(tmp_path)


def change_file_later(path):
    """Change `path` until its change time, which comes from a coarse clock, is after the present."""
    now = time.time()
    path.touch()
    while path.stat().st_ctime <= now:
        os.utime(path)


def test_claim_outlasts_its_turn_until_the_file_changes(tmp_path, temporary_directory, turn):
    assert turn.is_allowed("echo a > $TMPDIR/out.txt")
    (temporary_directory / "out.txt").touch()
    turn.recorder.close()
    next_turn = AgentTurn(tmp_path)
    assert next_turn.is_allowed("echo b > $TMPDIR/out.txt")
    change_file_later(temporary_directory / "out.txt")
    assert next_turn.is_allowed("cat $TMPDIR/out.txt")
    next_turn.recorder.close()
    change_file_later(temporary_directory / "out.txt")
    assert not AgentTurn(tmp_path).is_allowed("cat $TMPDIR/out.txt")


@pytest.mark.parametrize("command", ["cat $TMPDIR/a", "echo a > $TMPDIR/a; git push"])
def test_read_or_unapproved_call_claims_nothing(temporary_directory, turn, command):
    turn.is_allowed(command)
    (temporary_directory / "a").touch()
    assert not turn.is_allowed("rm $TMPDIR/a")


def test_path_that_the_turn_did_not_create_is_not_claimed(tmp_path, temporary_directory, turn):
    assert turn.is_allowed("rm -f $TMPDIR/a")
    turn.recorder.close()
    (temporary_directory / "a").touch()
    assert not AgentTurn(tmp_path).is_allowed("rm -f $TMPDIR/a")


def test_symlink_out_of_a_scratch_directory_asks(tmp_path, temporary_directory, turn):
    assert turn.is_allowed("mkdir $TMPDIR/d")
    (temporary_directory / "d").mkdir()
    (temporary_directory / "d/link").symlink_to(tmp_path / "state")
    assert turn.is_allowed("echo a > $TMPDIR/d/file")
    assert not turn.is_allowed("echo a > $TMPDIR/d/link/file")


def test_output_of_a_scratch_script_is_claimed(temporary_directory, turn):
    source = f"open('{temporary_directory}/result.json', 'w')"
    assert turn.is_allowed(WriteAction(str(temporary_directory / "repro.py"), source))
    (temporary_directory / "result.json").touch()
    assert turn.is_allowed("cat $TMPDIR/result.json")


@pytest.mark.parametrize(
    ("new_names", "expected"), [(["tmp.bbbbbbbbbb"], True), (["tmp.bbbbbbbbbb", "tmp.cccccccccc"], False)]
)
def test_mktemp_claims_a_new_entry_unless_it_is_ambiguous(temporary_directory, turn, new_names, expected):
    (temporary_directory / "tmp.aaaaaaaaaa").touch()
    assert turn.is_allowed("mktemp")
    for name in new_names:
        (temporary_directory / name).touch()
    assert turn.is_allowed("rm $TMPDIR/tmp.bbbbbbbbbb") is expected
    assert not turn.is_allowed("rm $TMPDIR/tmp.aaaaaaaaaa")


def test_own_directory_is_deleted_unasked_until_it_holds_another_file(tmp_path, turn):
    assert turn.is_allowed("mkdir -p demo/a")
    (tmp_path / "repo/demo/a").mkdir(parents=True)
    (tmp_path / "repo/demo/a/file").touch()
    turn.recorder.close()
    assert AgentTurn(tmp_path).is_allowed("rm -r demo")
    change_file_later(tmp_path / "repo/demo/a/notes")
    assert not AgentTurn(tmp_path).is_allowed("rm -r demo")


def test_corrupt_claims_file_counts_as_empty(tmp_path, turn):
    (tmp_path / "state" / CLAIMS_FILE).write_text("{")
    assert turn.is_allowed("echo a > $TMPDIR/a")
