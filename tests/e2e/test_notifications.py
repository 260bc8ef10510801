"""The notify command of a real host."""

import json
import shutil

import pytest

from tests.support.batches import BatchClient
from tests.support.host import is_process_alive, wait_until, write_files
from tests.support.model_server import TextReply, call_shell
from yak.wire.models.batches import ACTIVE_STATES
from yak.wire.protocol import control

pytestmark = pytest.mark.usefixtures("disable_fork_server")

SECRET = "s3cr3t-Value-9f8e7d6c5b4a"


def wait_for_events(host, count):
    """Return the events in `events` in the host's home directory, once it has at least `count`."""
    path = host.root / "home" / "events"
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count, 60)
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def notifying_host(unstarted_host, copilot_runtime_path, model):
    host = unstarted_host
    host.env |= {"COPILOT_CLI_PATH": str(copilot_runtime_path), **model.env}
    write_files(host.root, {"my bin/notify": '#!/bin/sh\ncat >> "$1"\n'})
    (host.root / "my bin/notify").chmod(0o755)
    return host.start("--notify-command", "'my bin/notify' events", "--notify-after", "0")


def test_events_are_redacted_and_sent_once_across_restarts(notifying_host, model):
    host = notifying_host
    host.add_agent("app", "--policy", "ask", files={".env": f"API_TOKEN={SECRET}\n"})
    task = host.send("app", model.add_script("job-1-x", call_shell(f"touch {SECRET}"), TextReply("Done.")))
    [event] = wait_for_events(host, 1)
    assert (event["type"], event["title"], event["task"]) == ("waiting", "app waits for an approval", task["id"])
    assert event["link"] == f"{host.url}/ui#/agents/app/{task['id']}"
    assert "touch" in event["text"]

    missing_workspace = host.add_agent("gone", "--backend", "echo")
    shutil.rmtree(missing_workspace)
    host.run_program("yakd", "restart")
    assert wait_for_events(host, 2)[1]["title"] == "The agent gone failed"

    host.stop()
    host.run_program("yakctl", "ui", "--no-open")  # starts the host
    host.add_agent("echo", "--backend", "echo", files={".env": f"API_TOKEN={SECRET}\n"})
    host.send("echo", f"Use {SECRET} $(touch injected)")
    event = wait_for_events(host, 3)[2]
    assert (event["type"], event["agent"], event["state"]) == ("task-ended", "echo", "completed")
    assert event["text"].endswith("$(touch injected)")
    host.stop()
    events = wait_for_events(host, 3)
    assert len(events) == 3
    assert SECRET not in json.dumps(events)
    assert not (host.root / "home" / "injected").exists()


def test_batch_notifies_of_identical_approvals_together_and_of_its_end_only(notifying_host, model):
    host = notifying_host
    agents = ["a", "b", "c"]
    host.register_agents(agents, policy="ask")
    batch = BatchClient(host, "fix/all")
    text = model.add_script("job-2-x", call_shell("touch made"), TextReply("Done."))
    entries = batch.run(*agents, text=text, jobs=1)
    assert {entry.state for entry in entries.values()} == {"waiting"}
    wait_for_events(host, 1)
    host.run_program("yakctl", "batch", "cancel", batch.name, expect=None)
    batch.wait(lambda status: ACTIVE_STATES.isdisjoint(status.count_states()))
    host.stop()
    events = wait_for_events(host, 2)
    assert [event["type"] for event in events if event["type"] != "waiting"] == ["batch-ended"]
    assert len(events) <= 3  # a second `waiting` is due if the first entry is cancelled well before the others
    event = events[-1]
    assert (event["text"], event["state"], event["link"]) == ("3 failed", "failed", f"{host.url}/ui#/batches/fix%2Fall")


def test_hung_command_delays_no_task_and_does_not_outlive_the_host(unstarted_host):
    host = unstarted_host.start("--notify-command", "echo $$ >> events; exec sleep 600", "--notify-after", "0")
    host.add_agent("app", "--backend", "echo")
    host.send("app", "one")
    [pid] = wait_for_events(host, 1)
    assert host.send("app", "two")["status"]["state"] == "TASK_STATE_COMPLETED"
    assert is_process_alive(pid)
    assert host.call_control(control.GetStatus())["options"]["notifyCommand"].startswith("echo")
    host.stop()
    assert host.list_processes() == []
    assert "Traceback" not in (host.state_directory / "host.log").read_text()
