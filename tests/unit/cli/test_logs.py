"""Writing, rotating and following log files."""

import subprocess
import sys

from yak.cli.output.log_tail import read_log


def test_following_a_log_loses_no_line_to_rotation_or_truncation(tmp_path):
    path = tmp_path / "a.log"
    (tmp_path / "a.log.1").write_text("1\n2\n3\n")
    path.write_bytes(b"4\ncaf\xc3")
    batches = read_log(path, 3, follow=True)
    assert next(batches) == ["2", "3", "4"]
    with path.open("ab") as file:
        file.write(b"\xa9\nlast of the old")
    path.replace(tmp_path / "a.log.1")
    path.write_text("first of the new\n")
    assert next(batches) + next(batches) == ["café", "last of the old", "first of the new"]
    path.write_text("cut\n")
    assert next(batches) == ["cut"]
    batches.close()


def test_host_log_keeps_three_private_backups_and_captures_stderr(tmp_path):
    script = (
        "import logging, os, pathlib; from yak.cli.client.daemon import start_logging\n"
        "start_logging(pathlib.Path('host.log'))\n"
        "for number in range(21): logging.info('%s %d', 'x' * 2**20, number)\n"
        "os.write(2, b'stray\\n')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    files = sorted(tmp_path.iterdir())
    assert [file.name for file in files] == ["host.log", "host.log.1", "host.log.2", "host.log.3"]
    assert all(file.stat().st_size <= 5 * 2**20 and not file.stat().st_mode & 0o077 for file in files)
    (lines,) = read_log(files[0], 100, follow=False)
    assert [line.split()[-1] for line in lines] == [*map(str, range(8, 21)), "stray"]
