"""Attribution of a call that ends while a background command keeps running."""

import pytest

from yak.actors.execution.change_tracker import ChangeTracker
from yak.actors.execution.turns import running_calls
from yak.actors.policy.actions import ShellAction


class TrackingVerifier:
    """The part of `TaskVerifier` that forwards to its tracker."""

    def __init__(self, tracker):
        self.tracker = tracker

    async def begin_write(self, scope, *_):
        await self.tracker.begin_write(scope)

    async def split_write_interval(self, list_writers, *, is_waiting):
        await self.tracker.flush_changes()
        await self.tracker.continue_write(list_writers(), is_waiting=is_waiting)


@pytest.mark.anyio
async def test_finished_move_does_not_claim_a_later_save(workspace, monkeypatch):
    monkeypatch.setattr(running_calls, "MAX_STEP_SECONDS", 0)
    monkeypatch.setattr(running_calls, "estimate_load_delay", lambda: 0)
    workspace.commit_files({"src/a.txt": "old\n"})
    tracker = ChangeTracker(workspace.journal, "t", workspace.directory)
    calls = running_calls.RunningCalls(TrackingVerifier(tracker))
    server, move = (ShellAction("npm start"),), (ShellAction("mv src lib"),)
    for actions in server, move:
        await calls.start_call(actions, tracker.get_write_scope(actions), None)
    workspace.run_shell("mv src lib")
    await calls.finish_actions(move)
    workspace.write_files({"lib/a.txt": "old\nuser\n"})
    workspace.journal.finish_task("t", "A task")
    assert workspace.journal.undo("t").refused == ["lib/a.txt"]
    assert workspace.read_files() == {"src/a.txt": "old\n", "lib/a.txt": "old\nuser\n"}
