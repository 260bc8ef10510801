"""Batches on a real host: results, reruns, cancellation, kills and the rights of callers."""

import psutil
import pytest

from tests.support.batches import BatchClient, add_remote, commit_files, count_worktrees, resolve_ref
from tests.support.host import BIN_DIRECTORY, is_process_alive, run_git, wait_until, write_files
from tests.support.model_server import Barrier, TextReply, ToolCall, call_shell
from yak.cli.client.connection import ControlClient
from yak.supervisor.batches.attempts.runner import MAX_ACTOR_INTERRUPTION_COUNT
from yak.wire.errors import YakError
from yak.wire.models.batches import BatchChange
from yak.wire.protocol import batch_commands as commands
from yak.wire.protocol import control
from yak.wire.state.paths import HostPaths

APPEND = "echo line >> notes.txt"


def get_states(entries):
    return {agent: entry.state for agent, entry in entries.items()}


def read_notes(workspace):
    return run_git(workspace, "show", "change:notes.txt")


def test_each_outcome_is_reported_and_the_users_tree_is_untouched(host):
    batch = BatchClient(host)
    first = host.add_agent("first", files={"notes.txt": "a\nb\nc\nd\n"})
    second = host.add_agent("second", files={"notes.txt": "0\na\nb\nc\nd\n"})
    empty = host.add_agent("empty")
    broken = host.add_agent("broken", "--check", "! grep -q line notes.txt", files={"notes.txt": "x\n"})
    host.add_agent("reader", "--policy", "read-only")
    (host.root / "plain").mkdir()
    host.call_control(control.AddAgent(str(host.root / "plain")))
    run_git(first, "switch", "-qc", "feature")
    commit_files(first, {"feature.txt": "x\n"})
    write_files(first, {"notes.txt": "unfinished\n"})

    entries = batch.run(
        "first", "second", "empty", "broken", "reader", "plain", script=f"[ ! -f notes.txt ] || {APPEND}"
    )

    assert get_states(entries) == {
        **dict.fromkeys(["first", "second"], "committed"),
        **dict.fromkeys(["broken", "reader", "plain"], "failed"),
        "empty": "unchanged",
    }
    assert entries["broken"].verdict == "broken"
    assert "read-only" in entries["reader"].detail
    assert "Git repository" in entries["plain"].detail
    assert resolve_ref(first, "change") == entries["first"].commit
    assert resolve_ref(first, "change^") == resolve_ref(first, "main")
    assert (first / "notes.txt").read_text() == "unfinished\n"
    assert resolve_ref(empty, "change") == resolve_ref(broken, "change") == ""
    assert [count_worktrees(workspace) for workspace in (first, empty, broken)] == [0, 0, 1]
    groups = batch.diff().groups
    assert [group.agents for group in groups] == [["broken", "first", "second"]]
    assert all("+line\n" in group.patch for group in groups)
    wait_until(lambda: not any(agent.pid for agent in host.list_agents()))

    run_git(second, "switch", "-q", "change")
    result = batch.discard()
    assert result.deleted_branches == ["first"]
    assert [(item.agent, "checked out" in item.reason) for item in result.kept] == [("second", True)]
    assert (resolve_ref(first, "change"), count_worktrees(broken)) == ("", 0)
    assert host.call_control(commands.ListBatches()) == []


@pytest.mark.parametrize("checks", [True, False])
def test_rerun_replaces_only_the_batchs_own_commit(host, checks):
    batch = BatchClient(host)
    workspace = host.add_agent("app")
    clone = add_remote(workspace)

    def run_script(script):
        return batch.run("app", script=script, checks=checks)["app"]

    commit = run_script(APPEND).commit
    assert run_script(f"sleep 1; {APPEND}").commit == commit == resolve_ref(workspace, "change")
    assert run_script("true").state == "unchanged"
    assert resolve_ref(workspace, "change") == ""

    run_script(APPEND)
    upstream_commit = commit_files(clone, {"upstream.txt": "x\n"})
    run_git(clone, "push", "-q")
    run_script(APPEND)
    assert (resolve_ref(workspace, "change^"), read_notes(workspace)) == (upstream_commit, "line\n")

    run_git(workspace, "push", "-q", "origin", "change")
    run_git(clone, "fetch", "-q")
    run_git(clone, "switch", "-q", "change")
    foreign_commit = commit_files(clone, {"person.txt": "x\n"})
    run_git(clone, "push", "-q")
    assert "left as it is" in run_script(APPEND).detail
    assert run_script("echo other > notes.txt").state == "committed"
    assert (resolve_ref(workspace, "change^"), read_notes(workspace)) == (foreign_commit, "other\n")
    assert batch.discard().deleted_branches == []
    assert resolve_ref(workspace, "change^") == foreign_commit


def test_cancel_and_removal_end_entries_and_retry_takes_them(host):
    batch = BatchClient(host)
    workspaces = {name: host.add_agent(name) for name in "abc"}
    gate = host.root / "gate"
    script = f"touch {host.root}/$YAK_AGENT.started; until [ -f {gate} ]; do sleep 0.05; done; {APPEND}"
    batch.start(*workspaces, script=script, jobs=1)
    wait_until((host.root / "a.started").exists)
    assert get_states(batch.wait(bool)) == {"a": "working", "b": "queued", "c": "queued"}
    with pytest.raises(YakError, match="still running"):
        batch.start("c", script="true")

    host.call_control(control.RemoveAgent("a"))
    wait_until((host.root / "b.started").exists)
    assert get_states(batch.cancel()) == dict.fromkeys("abc", "failed")
    assert not (host.root / "c.started").exists()

    gate.touch()
    with pytest.raises(YakError, match="takes no further instructions"):
        batch.retry("Try harder")
    entries = batch.retry()
    assert get_states(entries) == {"a": "failed", "b": "committed", "c": "committed"}
    assert "There is no agent 'a'" in entries["a"].detail
    assert count_worktrees(workspaces["b"]) == 0


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_interrupted_turn_starts_again_in_a_fresh_worktree(copilot_host, model, ending):
    host = copilot_host
    batch = BatchClient(host)
    workspace = host.add_agent("app", "--policy", "open")
    barrier = Barrier()
    model.add_script("Add a note", call_shell(APPEND), [barrier, TextReply("Done.")])
    batch.start("app", text="Add a note")
    assert barrier.reached.wait(60)
    interrupted_task = batch.wait(bool)["app"].task
    if ending == "kill":
        host.process.kill()
        wait_until(lambda: not is_process_alive(host.process.pid))
    else:
        host.stop()
    barrier.release.set()
    host.start()

    entry = batch.wait()["app"]
    assert entry.state == "committed"
    assert entry.task != interrupted_task
    assert (read_notes(workspace), count_worktrees(workspace)) == ("line\n", 0)


def test_actor_that_keeps_crashing_fails_only_its_own_entry(host):
    batch = BatchClient(host)
    for name in "ab":
        host.add_agent(name)
    marker = host.root / "started"
    batch.start("a", "b", script=f"{APPEND}; [ $YAK_AGENT = b ] || {{ touch {marker}; sleep 600; }}", jobs=1)
    for _ in range(MAX_ACTOR_INTERRUPTION_COUNT + 1):
        wait_until(marker.exists, 60)
        marker.unlink()
        psutil.Process(host.get_agent("a")["pid"]).kill()
    entries = batch.wait()
    assert get_states(entries) == {"a": "failed", "b": "committed"}
    assert "interrupted 4 times" in entries["a"].detail


def test_restart_lets_a_running_script_finish(host):
    batch = BatchClient(host)
    for name in "ab":
        host.add_agent(name)
    log = host.root / "log"
    batch.start("a", "b", script=f"echo $YAK_AGENT >> {log}; sleep 2; {APPEND}", jobs=1)
    wait_until(log.exists)
    host.run_program("yakd", "restart")
    assert get_states(batch.wait()) == dict.fromkeys("ab", "committed")
    assert log.read_text() == "a\nb\n"


def test_waiting_entry_frees_its_job_and_runtime_and_retry_adds_text(copilot_host, model):
    host = copilot_host
    host.stop()
    host.start("--max-awake", "1")
    batch = BatchClient(host)
    workspaces = {name: host.add_agent(name, "--policy", "ask") for name in "ab"}
    model.add_script("Also say done", ToolCall("create", path="done.txt", file_text="done\n"), TextReply("Done."))
    model.add_script("Add a note", call_shell(APPEND), TextReply("Done."))
    entries = batch.run("a", "b", text="Add a note", jobs=1)
    assert get_states(entries) == dict.fromkeys("ab", "waiting")
    assert {entry["id"] for entry in host.call_control(control.ListInbox())} == {e.task for e in entries.values()}
    wait_until(lambda: host.get_agent("a")["pid"] is None)

    host.run_program("yakctl", "show", entries["b"].task, expect=None)
    host.run_program("yakctl", "reply", entries["b"].task, "approve")
    batch.wait(lambda status: status.agents[1].state == "committed")
    assert read_notes(workspaces["b"]) == "line\n"
    assert get_states(batch.cancel()) == {"a": "failed", "b": "committed"}
    assert host.call_control(control.ListInbox()) == []

    assert batch.retry("Also say done")["a"].state == "waiting"
    assert "Add a note\n\nAlso say done" in model.requests[-1].prompt


def test_mcp_caller_cannot_skip_the_policy_or_change_a_persons_batch(host):
    batch = BatchClient(host)
    workspace = host.add_agent("app", "--policy", "ask")
    log = host.root / "hook.log"
    write_files(workspace, {".git/hooks/post-commit": f"#!/bin/sh\necho hook >> {log}\n"})
    (workspace / ".git/hooks/post-commit").chmod(0o755)
    batch.run("app", script=APPEND)
    for name in ("reference-transaction", "post-index-change"):
        (workspace / ".git/hooks" / name).symlink_to("post-commit")
    with ControlClient(HostPaths.locate(None, None, host.env), mcp=True) as client:
        for command in (
            commands.RunBatch("change", ["app"], BatchChange(script="true")),
            commands.RetryBatch("change"),
            commands.CancelBatch("change"),
            commands.DiscardBatch("change"),
        ):
            with pytest.raises(YakError, match=r"[Oo]nly a person"):
                client.call(command, object)
        client.call(commands.RunBatch("other", ["app"], BatchChange(script=APPEND, checks=False)), object)
    other_batch = BatchClient(host, "other")
    assert other_batch.wait()["app"].state == "waiting"
    other_batch.cancel()
    entry = other_batch.retry()["app"]
    assert entry.state == "waiting"
    host.run_program("yakctl", "show", entry.task, expect=None)
    host.run_program("yakctl", "reply", entry.task, "approve")
    other_batch.wait(lambda status: status.agents[0].state == "committed")
    assert log.read_text() == "hook\n"


def test_agent_reaches_only_its_contacts_and_its_own_batches(host):
    batch = BatchClient(host)
    host.add_agent("caller")
    host.add_agent("other")
    log = host.root / "log"
    yakctl = f"YAK_HOME={host.state_directory} {BIN_DIRECTORY}/yakctl"
    calls = ["batch run nested --script true -a other --detach", "batch status change"]
    batch.run("caller", script="; ".join(f"{yakctl} {call} 2>> {log}" for call in calls) + "; true", checks=False)
    assert "may not contact other" in log.read_text()
    assert "only the batches that it started" in log.read_text()
