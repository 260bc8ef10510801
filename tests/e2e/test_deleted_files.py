"""A running host whose files are deleted by a cleaner of temporary files, or deleted or forgotten by its user."""

import shutil
from contextlib import closing

from tests.support.batches import BatchClient, add_remote
from tests.support.host import HostProcess, get_task_state, is_process_alive, run_git, wait_until
from yak.wire.state.paths import HostPaths


def test_sockets_and_temporary_directory_are_restored(tmp_path):
    temporary_directory = tmp_path / "session-tmp"
    temporary_directory.mkdir()
    with closing(HostProcess(tmp_path, TMPDIR=str(temporary_directory))) as host:
        host.start().register_agents(["awake", "asleep"], backend="echo")
        host.send("awake", "hello")
        shutil.rmtree(HostPaths.locate(None, None, host.env).socket_directory)
        temporary_directory.rmdir()
        wait_until(temporary_directory.is_dir)
        assert temporary_directory.stat().st_mode & 0o777 == 0o700
        assert [get_task_state(host.send(agent.id, "hello")) for agent in host.list_agents()] == ["COMPLETED"] * 2


def test_host_stops_when_its_state_directory_is_replaced(host, tmp_path):
    host.add_agent("app", "--backend", "echo")
    task = host.send("app", "hello")
    shutil.copytree(host.state_directory, tmp_path / "backup", ignore=shutil.ignore_patterns("run"))
    host.state_directory.rename(tmp_path / "replaced")
    (tmp_path / "backup").rename(host.state_directory)
    wait_until(lambda: not is_process_alive(host.process.pid))
    assert get_task_state(host.start().get_task("app", task["id"])) == "COMPLETED"


def test_listing_clears_the_failure_of_an_agent_whose_workspace_is_back(host):
    workspace = host.add_agent("app", "--backend", "echo")
    shutil.rmtree(workspace)
    host.run_program("yakctl", "restart", "app")
    assert host.get_agent("app")["status"] == "failed"
    workspace.mkdir()
    assert host.get_agent("app")["status"] == "ready"


def test_batch_names_a_commit_that_a_new_clone_lacks(host):
    workspace = host.add_agent("app", "--backend", "echo")
    clone = add_remote(workspace)
    batch = BatchClient(host)
    commit = batch.run("app", script="echo new > new.txt")["app"].commit
    shutil.rmtree(workspace)
    run_git(clone, "clone", "-q", ".", str(workspace))
    expected_error = f"The commit {commit[:8]} is no longer in the repository."
    assert expected_error in batch.diff().errors["app"]
    publish_result = host.run_program("yakctl", "batch", "publish", "change", "--push-only", "--yes", expect=1)
    assert expected_error in publish_result.stdout
    host.run_program("yakctl", "batch", "retry", "change", "-a", "app")
    assert "+new" in batch.diff().groups[0].patch


def test_new_worktree_reports_many_forgotten_ones(host):
    workspace = host.add_agent("app", "--backend", "echo")
    worktrees_directory = HostPaths.locate(None, None, host.env).get_agent_directory("app", workspace) / "worktrees"
    for index in range(9):
        (worktrees_directory / f"{index:08}").mkdir(parents=True)
    outputs = [host.run_program("yakctl", "run", "-a", "app", "--script", "touch new").stderr for _ in range(2)]
    assert "other worktrees" not in outputs[0]
    assert "10 other worktrees are not applied or discarded" in outputs[1]
