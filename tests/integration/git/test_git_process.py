"""The host's Git calls ignore what the user's terminal sets, and leave nothing behind after a timeout."""

import os
import subprocess

import pytest

from tests.support.host import create_repository, is_process_alive, wait_until
from yak.wire.errors import YakError
from yak.wire.system.git import run_git
from yak.wire.system.user_git import run_user_git
from yak.wire.system.workspace_files import list_files


@pytest.mark.parametrize("variable", ["GIT_LITERAL_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_GLOB_PATHSPECS"])
def test_inherited_variable_does_not_change_a_pathspec(tmp_path, monkeypatch, variable):
    workspace = create_repository(tmp_path / "app", {"web/package.json": "{}"})
    monkeypatch.setenv(variable, "1")
    assert list_files(workspace, ["*package.json"]) == ["web/package.json"]


@pytest.mark.parametrize("run_command", [run_git, run_user_git])
def test_timeout_leaves_no_lock_file_and_no_process(tmp_path, monkeypatch, run_command):
    workspace = create_repository(tmp_path / "app", {".gitattributes": "*.bin filter=slow\n"})
    (workspace / "a.bin").write_text("content")
    pid_file = tmp_path / "pid"
    slow_filter = f"filter.slow.clean=echo $$ > {pid_file}.new; mv {pid_file}.new {pid_file}; exec sleep 60"
    communicate = subprocess.Popen.communicate

    def expire_during_filter(process, *arguments, **options):
        if "add" not in process.args:
            return communicate(process, *arguments, **options)
        wait_until(pid_file.exists)
        raise subprocess.TimeoutExpired(process.args, 1)

    monkeypatch.setattr(subprocess.Popen, "communicate", expire_during_filter)
    with pytest.raises((subprocess.TimeoutExpired, YakError)):
        run_command(workspace, "-c", slow_filter, "add", "a.bin", env=os.environ)
    assert not (workspace / ".git/index.lock").exists()
    wait_until(lambda: not is_process_alive(int(pid_file.read_text())))
