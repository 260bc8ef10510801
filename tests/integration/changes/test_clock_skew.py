"""Attribution on a file system whose clock differs from the process's, as a network file system's can."""

import time
from types import SimpleNamespace

import pytest

from yak.actors.changes import recorder
from yak.actors.changes.authorship import timing

DAY_NS = 86_400 * 10**9


@pytest.mark.parametrize("offset_ns", [-DAY_NS, DAY_NS], ids=["behind", "ahead"])
@pytest.mark.parametrize(
    "command", ["cp -r template/. . && pytest", "grep -l old *.txt | xargs sed -i s/old/new/ && pytest"]
)
def test_edit_belongs_to_the_task(workspace, slow_commands, monkeypatch, offset_ns, command):
    monkeypatch.setattr(timing, "MAX_STEP_SECONDS", 1000)  # so that the machine's speed has no effect
    monkeypatch.setattr(recorder, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + offset_ns))
    workspace.commit_files({"a.txt": "old\n", "template/a.txt": "new\n"})
    workspace.install_program("pytest", "true")
    workspace.run_command("task", command)
    attribution = workspace.journal.get_attribution("task")
    assert (attribution.task_paths, attribution.uncertain) == (["a.txt"], [])
