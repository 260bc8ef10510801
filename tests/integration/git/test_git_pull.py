import asyncio
import os

import pytest

from tests.support.host import create_repository, run_git, wait_until, write_files
from yak.actors.execution.setup.git_pull import pull_branch


@pytest.fixture
def clone(tmp_path):
    """Return a clone that is one commit behind its origin."""
    origin = create_repository(tmp_path / "origin")
    run_git(tmp_path, "clone", "-q", "origin", "clone")
    write_files(origin, {"new.txt": "theirs"})
    run_git(origin, "add", "-A")
    run_git(origin, "commit", "-qm", "More")
    return tmp_path / "clone"


def test_pull_clean_branch_fast_forwards_without_hooks(clone):
    write_files(clone, {".git/hooks/post-merge": "#!/bin/sh\ntouch hooked\n", "notes.txt": "untracked"})
    (clone / ".git/hooks/post-merge").chmod(0o755)
    assert asyncio.run(pull_branch(clone)) == "Pulled 1 commit from origin/main."
    assert (clone / "new.txt").read_text() == "theirs"
    assert not (clone / "hooked").exists()
    assert asyncio.run(pull_branch(clone)) == "main is up to date with origin/main."


def test_pull_follows_tags_other_branches_and_a_local_upstream(clone):
    run_git(clone, "-C", "../origin", "tag", "v1")
    run_git(clone, "-C", "../origin", "branch", "other")
    run_git(clone, "branch", "--track", "local", "main")
    asyncio.run(pull_branch(clone))
    assert len(set(run_git(clone, "rev-parse", "HEAD", "v1", "origin/other").split())) == 1
    run_git(clone, "switch", "-q", "local")
    assert asyncio.run(pull_branch(clone)) == "Pulled 1 commit from main."


@pytest.mark.parametrize(
    ("files", "command", "reason"),
    [
        ({"README.md": "edited"}, "status", "main has uncommitted changes"),
        ({}, "branch --unset-upstream", "main has no upstream"),
        ({}, "commit --allow-empty -m Mine", "main and origin/main have diverged"),
        ({}, "checkout --detach", "HEAD is detached"),
        ({}, "remote set-url origin ../gone", "git fetch failed"),
        ({}, "-C ../origin branch -m next", "couldn't find remote ref refs/heads/main"),
        ({"new.txt": "mine", ".git/info/exclude": "new.txt"}, "status", "new.txt"),
    ],
)
def test_pull_when_unsafe_reports_reason_and_changes_nothing(clone, files, command, reason):
    write_files(clone, files)
    run_git(clone, *command.split())
    head = run_git(clone, "rev-parse", "HEAD")
    message = asyncio.run(pull_branch(clone))
    assert message.startswith("Not pulled: ")
    assert reason in message
    assert run_git(clone, "rev-parse", "HEAD") == head
    assert {name: (clone / name).read_text() for name in files} == files


def test_pull_outside_repository_is_skipped(tmp_path):
    assert asyncio.run(pull_branch(tmp_path)) == "Not pulled: the workspace is not a Git repository."


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def set_fake_ssh_command(clone, ssh):
    run_git(clone, "config", "core.sshCommand", write_script(clone.parent / "ssh", ssh))
    run_git(clone, "config", "ssh.variant", "simple")
    run_git(clone, "remote", "set-url", "origin", f"example.invalid:{clone.parent / 'origin'}")


@pytest.mark.parametrize(
    "ssh",
    [
        '[ "$SSH_ASKPASS_REQUIRE" = never ] || "$SSH_ASKPASS"',
        "echo url=https://example.invalid | git -c credential.helper= credential fill >/dev/null 2>&1",
    ],
    ids=["passphrase", "password"],
)
def test_pull_needing_credentials_never_prompts(clone, tmp_path, monkeypatch, ssh):
    for name in ("SSH_ASKPASS", "GIT_ASKPASS"):
        monkeypatch.setenv(name, write_script(tmp_path / "askpass", f"touch {tmp_path}/asked"))
    set_fake_ssh_command(clone, f"{ssh}; echo Permission denied >&2; exit 255")
    assert asyncio.run(pull_branch(clone)).startswith("Not pulled: git fetch failed (Permission denied")
    assert not (tmp_path / "asked").exists()


def test_pull_cancelled_during_fetch_changes_no_file(clone, tmp_path):
    os.mkfifo(tmp_path / "resume_fifo")
    set_fake_ssh_command(clone, f'touch {tmp_path}/fetching; cat {tmp_path}/resume_fifo; exec sh -c "$2"')

    async def cancel_during_fetch():
        pull_task = asyncio.create_task(pull_branch(clone))
        await asyncio.to_thread(wait_until, (tmp_path / "fetching").exists)
        pull_task.cancel()
        await asyncio.wait([pull_task])
        (tmp_path / "resume_fifo").write_text("")

    asyncio.run(cancel_during_fetch())  # joins the threads
    assert run_git(clone, "rev-list", "--count", "HEAD..@{upstream}") == "1\n"
    assert not (clone / "new.txt").exists()
