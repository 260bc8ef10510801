import os
import sys
from functools import partial

import pytest

from tests.support.host import build_isolated_environment, create_repository, is_process_alive, run_git, wait_until
from yak.supervisor.forges.programs import MAX_OUTPUT_BYTES, run_program
from yak.supervisor.forges.push import push_commit
from yak.wire.errors import ErrorCode, YakError

pytestmark = [pytest.mark.anyio, pytest.mark.event_loops("asyncio", "trio")]


@pytest.fixture
def workspace(tmp_path):
    workspace = create_repository(tmp_path / "app")
    run_git(tmp_path, "clone", "-q", "--bare", "app", "remote.git")
    run_git(workspace, "remote", "add", "origin", str(tmp_path / "remote.git"))
    return workspace


@pytest.fixture
def push(workspace, tmp_path):
    env = build_isolated_environment(tmp_path / "home")
    return partial(push_commit, workspace, remote="origin", branch="fix", allow_fast_forward=False, env=env)


def create_commit(workspace, message, parent="HEAD"):
    return run_git(workspace, "commit-tree", "-m", message, "-p", parent, "HEAD^{tree}").strip()


def list_remote_refs(workspace):
    return dict(line.split()[::-1] for line in run_git(workspace, "ls-remote", "--refs", "origin").splitlines())


async def test_own_commits_are_replaced(workspace, push):
    first, second, third = (create_commit(workspace, message) for message in "abc")
    await push(commit=first, own_commits=[])
    await push(commit=first, own_commits=[])
    await push(commit=second, own_commits=[first])
    await push(commit=third, own_commits=[second, first])  # the push of `second` was never recorded
    assert list_remote_refs(workspace)["refs/heads/fix"] == third


async def test_commit_of_a_person_is_never_overwritten(workspace, push):
    first = create_commit(workspace, "first")
    foreign = create_commit(workspace, "foreign", first)
    run_git(workspace, "push", "-q", "origin", f"{foreign}:refs/heads/fix")
    descendant = create_commit(workspace, "descendant", foreign)

    for commit, allow_fast_forward in ((create_commit(workspace, "second"), True), (descendant, False)):
        with pytest.raises(YakError, match="which yakd did not push"):
            await push(commit=commit, own_commits=[first], allow_fast_forward=allow_fast_forward)
        assert list_remote_refs(workspace)["refs/heads/fix"] == foreign
    await push(commit=descendant, own_commits=[first], allow_fast_forward=True)
    assert list_remote_refs(workspace)["refs/heads/fix"] == descendant


async def test_pre_push_hook_can_refuse_and_tags_stay_local(workspace, push):
    run_git(workspace, "config", "push.followTags", "true")
    run_git(workspace, "tag", "-am", "Private", "private")
    hook = workspace / ".git/hooks/pre-push"
    hook.write_text("#!/bin/sh\necho lint failed\nexit 1\n")
    hook.chmod(0o755)
    commit = create_commit(workspace, "first")
    with pytest.raises(YakError, match="lint failed"):
        await push(commit=commit, own_commits=[])
    hook.unlink()
    await push(commit=commit, own_commits=[])
    assert list(list_remote_refs(workspace)) == ["refs/heads/fix", "refs/heads/main"]


async def test_program_has_no_terminal_to_prompt_on(tmp_path):
    code = "import os, sys; print(os.getsid(0) == os.getpid(), repr(sys.stdin.read())); open('/dev/tty')"
    result = await run_program([sys.executable, "-c", code], directory=tmp_path, env={}, timeout=60)
    assert result.stdout == "True ''\n" and "/dev/tty" in result.stderr


async def test_timeout_kills_the_children_too(tmp_path):
    command = ["sh", "-c", "sleep 600 & echo $! > pid; wait"]
    with pytest.raises(YakError) as error:
        await run_program(command, directory=tmp_path, env={"PATH": os.defpath}, timeout=1)
    assert error.value.error_code is ErrorCode.TIMED_OUT
    wait_until(lambda: not is_process_alive(int((tmp_path / "pid").read_text())))


async def test_large_output_keeps_its_start_and_end(tmp_path):
    code = f"print('start', 'x' * {MAX_OUTPUT_BYTES + 1000}, 'end')"
    output = (await run_program([sys.executable, "-c", code], directory=tmp_path, env={}, timeout=60)).stdout
    assert (output[:5], output[-4:], len(output)) == ("start", "end\n", MAX_OUTPUT_BYTES)
