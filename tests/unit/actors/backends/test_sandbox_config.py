"""What a command writes does not extend the sandbox's grants for Git and for libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.host import write_files
from yak.actors.backends.copilot.sandbox.config import PRELUDE_DIRECTORY, prepare_sandbox
from yak.actors.shell.library_access import build_access_variables
from yak.actors.shell.sandbox_git_programs import protect_checkout
from yak.actors.shell.sandbox_guard import build_link_guard, build_mount_guard
from yak.actors.shell.sandbox_writes import WritableDirectories
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings


def create_isolated_worktree(repository, worktree):
    write_files(repository, dict.fromkeys(["HEAD", "objects/a", "yakd/task/HEAD", "worktrees/task/HEAD"], ""))
    write_files(repository, {"worktrees/task/commondir": "../../yakd/task"})
    write_files(worktree, {".git": f"gitdir: {repository}/worktrees/task"})


def test_links_and_git_files_that_a_command_can_write_grant_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "app/config"))
    config = ActorConfig("app", str(tmp_path / "app"), str(tmp_path / "state"), AgentSettings(), ModelSettings())
    write_files(tmp_path, {"private/git/ignore": "hush", "library/.venv/a": ""})
    create_isolated_worktree(tmp_path / "app/.git", tmp_path / "worktree")
    for name in "app/.git/lfs", "app/config", "library/node_modules":
        (tmp_path / name).symlink_to(tmp_path / "private")
    variables = build_access_variables(tmp_path / "copies", [tmp_path / "library"])

    def list_granted_paths():
        policy = prepare_sandbox(config, tmp_path / "worktree", variables).config.user_policy.filesystem
        paths = [path for path in map(Path, policy.readonly_paths + policy.readwrite_paths) if tmp_path in path.parents]
        return {str(path.relative_to(tmp_path)) for path in paths if tmp_path / "state" not in path.parents}

    git_paths = {"app/.git", "app/.git/objects", "app/.git/worktrees/task", "app/.git/yakd/task"}
    protected_paths = {"worktree/.git", "app/.git/worktrees/task/commondir", "app/.git/yakd/task/hooks"}
    assert list_granted_paths() == {"library/.venv", *git_paths, *protected_paths}
    assert [path.name for path in (tmp_path / "state" / PRELUDE_DIRECTORY).iterdir()] == ["gitconfig"]
    create_isolated_worktree(tmp_path / "other/.git", tmp_path / "worktree")
    assert list_granted_paths() == {"library/.venv", "worktree/.git"}


def test_git_protection_grants_no_repository_that_the_sandbox_hides(tmp_path, monkeypatch):
    home = tmp_path / "home"
    monkeypatch.setenv("HOME", str(home))
    write_files(home, dict.fromkeys([".git/config", "plain/a", "linked/a", "app/.git/HEAD"], ""))
    write_files(home, {"named/.git": "gitdir: ../.git", "app/.git/commondir": "../../.git"})
    (home / "linked/.git").symlink_to(home / ".git")
    (home / "app/.git/config").symlink_to(home / ".git/config")
    for name in "plain", "linked", "named", "app":
        protection = protect_checkout(home / name, [], WritableDirectories(mounted=[home / name]))
        assert all(home / name in path.parents for path in protection.read_only_paths + protection.parent_directories)
    assert [
        subprocess.run(["bash", "-c", build_link_guard([home / "linked" / name])]).returncode for name in ("a", ".git")
    ] == [0, 126]


@pytest.mark.skipif(sys.platform != "linux", reason="Only mounts are verified.")
def test_guard_refuses_a_path_that_is_replaced_before_or_after_it_is_built(tmp_path):
    path = tmp_path / "app/it's $(objects)"
    write_files(tmp_path, {"private/a": "", f"app/{path.name}/a": ""})
    writable = WritableDirectories(others=[tmp_path / "app"])

    def run_script(script):
        return subprocess.run(["bash", "-c", script], capture_output=True).returncode

    script = build_mount_guard([], [path], writable)
    assert run_script(script) == 0
    assert run_script(build_mount_guard([path], [], writable)) == 126  # A readable path must not be writable.
    path.rename(tmp_path / "original")
    path.symlink_to(tmp_path / "private")
    assert run_script(script) == 126
    assert run_script(build_mount_guard([], [path], writable)) == 126
