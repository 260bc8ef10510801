import json
import os

import pytest

from yak.actors.backends import session_logs
from yak.actors.backends.copilot_history import MIN_TRIMMED_BYTES, trim_event_log
from yak.actors.backends.session_logs import SessionLogMasker
from yak.actors.redaction import redactor
from yak.wire.state import disk_space
from yak.wire.state.paths import UNMASKED_LOGS_MARKER

VALUE = "made" + "Up7Value42xq" * 4
"""It is longer than its mask."""
SECRET_LINE = json.dumps({"data": {"result": f"DB_PASS={VALUE}\n"}}) + "\n"


@pytest.fixture
def log_masker(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(f"DB_PASS={VALUE}\n")
    monkeypatch.setattr(redactor, "_redactor", redactor.Redactor(tmp_path))
    monkeypatch.setattr(session_logs, "_open_patterns", set())
    monkeypatch.setattr(session_logs, "_unmasked_patterns", set())
    return SessionLogMasker(tmp_path)


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "events.jsonl"


def test_only_appended_text_is_masked(log_masker, log_path):
    log_path.write_text(SECRET_LINE)
    log_masker.open_log(str(log_path))
    retained_lines = [
        '{"plain":   1}\n',
        json.dumps({"reasoningText": VALUE, "image": {"data": VALUE, "mimeType": "image/png"}}) + "\n",
    ]
    log_path.write_text("".join([SECRET_LINE, *retained_lines, SECRET_LINE, SECRET_LINE[:-4]]))
    log_masker.close_logs()
    *lines, masked_line, truncated_line = log_path.read_text().splitlines(keepends=True)
    assert lines == [SECRET_LINE, *retained_lines]
    mask = redactor.get_redactor().redact(VALUE)
    assert json.loads(masked_line) == {"data": {"result": f"DB_PASS={mask}\n"}}
    assert truncated_line == SECRET_LINE[:-4].replace(VALUE, mask)
    assert log_path.stat().st_mode & 0o777 == 0o600


def test_deeply_nested_line_is_masked(log_masker, log_path):
    log_masker.open_log(str(log_path))
    line = "[" * 1500 + json.dumps(VALUE) + "]" * 1500 + "\n"
    log_path.write_text(line)
    log_masker.close_logs()
    assert log_path.read_text() == line.replace(VALUE, redactor.get_redactor().redact(VALUE))


def test_next_actor_masks_the_log_of_a_killed_one_unless_it_is_in_use(log_masker, log_path, monkeypatch):
    log_masker.open_log(str(log_path))
    log_path.write_text(SECRET_LINE)
    log_masker.mask_abandoned_logs()
    assert log_path.read_text() == SECRET_LINE

    monkeypatch.setattr(session_logs, "_open_patterns", set())
    lock_path = log_path.with_name(f"inuse.{os.getpid()}.lock")
    lock_path.touch()
    log_masker.mask_abandoned_logs()
    assert log_path.read_text() == SECRET_LINE
    assert log_path.with_name(UNMASKED_LOGS_MARKER).exists()

    lock_path.unlink()
    log_masker.mask_abandoned_logs()
    assert "DB_PASS=[yakd-redacted:DB_PASS." in log_path.read_text()
    assert not log_path.with_name(UNMASKED_LOGS_MARKER).exists()


def test_marker_stays_until_a_failed_masking_has_been_retried(log_masker, log_path, tmp_path, monkeypatch):
    marker_path = tmp_path / UNMASKED_LOGS_MARKER
    log_masker.open_log(str(log_path))
    log_path.write_text(SECRET_LINE)
    other_masker = SessionLogMasker(tmp_path)
    other_masker.open_log(str(tmp_path / "other.jsonl"))
    with monkeypatch.context() as full_disk:
        full_disk.setattr(disk_space, "MIN_FREE_BYTES", 1 << 60)
        log_masker.close_logs()
        other_masker.close_logs()
    assert (marker_path.exists(), log_path.read_text()) == (True, SECRET_LINE)

    other_masker.close_logs()
    assert not marker_path.exists()
    assert VALUE not in log_path.read_text()


def test_log_that_cannot_be_recorded_is_not_opened(log_masker, log_path, tmp_path):
    (tmp_path / "session-logs.json").mkdir()
    with pytest.raises(IsADirectoryError):
        log_masker.open_log(str(log_path))
    log_masker.close_logs()


def test_log_that_is_shorter_than_its_stored_offset_is_masked_from_the_start(log_masker, log_path):
    log_path.write_text('{"plain": 1}\n' * 20)
    log_masker.open_log(str(log_path))
    log_masker.close_logs()
    log_path.write_text("")  # as after a kill between a trim and the write of the offset
    log_masker.open_log(str(log_path))
    log_path.write_text(SECRET_LINE * 20)
    log_masker.close_logs()
    assert VALUE not in log_path.read_text()


@pytest.mark.parametrize(
    ("event_fields", "is_trimmed"),
    [
        ({"data": {"compactionAttemptId": "a", "success": True}}, True),
        ({"data": {"compactionAttemptId": "a", "success": False}}, False),
        ({"data": {"compactionAttemptId": "a", "success": True}, "agentId": "explorer"}, False),
        ({"data": {"compactionAttemptId": "unknown", "success": True}}, False),
    ],
)
def test_only_turns_before_a_successful_compaction_are_trimmed(log_path, event_fields, is_trimmed):
    events = [
        {"type": "user.message"},
        {"type": "tool.execution_complete", "data": {"result": "x" * MIN_TRIMMED_BYTES}},
        {"type": "skill.invoked"},
        {"type": "user.message"},
        {"type": "assistant.message"},
        {"type": "session.compaction_start", "data": {"compactionAttemptId": "a"}},
        {"type": "user.message"},
        {"type": "session.compaction_complete", **event_fields},
    ]
    lines = [*(json.dumps(event) + "\n" for event in events), '{"type": "assistant.mess']
    log_path.write_text("".join(lines))

    size = trim_event_log(log_path)

    expected_text = "".join([lines[0], *lines[2:]] if is_trimmed else lines)
    assert (size, log_path.read_text()) == (len(expected_text), expected_text)
