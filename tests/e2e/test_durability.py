"""The order of a real host's system calls: what it acknowledges or acts on has been flushed to disk."""

import re
import shutil
import subprocess

import pytest

from tests.support.agent import AgentClient
from tests.support.host import BIN_DIRECTORY, HostProcess, get_task_state, wait_until
from tests.support.ledger_client import LedgerClient
from tests.support.model_server import FakeModelServer, TextReply, call_shell
from yak.wire.protocol import control

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")

TRACED_CALLS = "fsync,fdatasync,pwrite64,write,writev,sendto,sendmsg,/^rename,/^mkdir"
HTTP_RESPONSE = r"socket:.*HTTP/1\.1 200"
MODEL_REQUEST = r"socket:.*POST /v1/chat/completions"


class TracedHost(HostProcess):
    """A host that runs in the foreground under strace."""

    def start_traced(self):
        self.trace_path = self.root / "trace"
        options = ["-f", "--seccomp-bpf", "-y", "-s", "2100", "-e", f"trace={TRACED_CALLS}", "-o", self.trace_path]
        # The long hang timeout prevents pings, which would cause extra flushes.
        command = ["strace", *options, BIN_DIRECTORY / "yakd", "start", "--hang-timeout", "3600"]
        self.tracer = subprocess.Popen(command, env=self.env, cwd=self.root, stdout=subprocess.DEVNULL)
        wait_until(lambda: self.run_program("yakd", "status", expect=None).returncode == 0, 90)

    def read_calls(self, start=0):
        """Return the traced calls from line `start` on, without strace's escapes."""
        return self.trace_path.read_text(errors="replace").replace('\\"', '"').splitlines()[start:]


@pytest.fixture(scope="module")
def traced_host(tmp_path_factory, copilot_runtime_path):
    with FakeModelServer() as model:
        host = TracedHost(tmp_path_factory.mktemp("traced"), COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
        host.model = model
        try:
            host.start_traced()
            yield host
        finally:
            host.close()
            host.tracer.wait(60)


def find_call(calls, pattern, start=0):
    """Return the index of the first call from `start` on that matches the regex `pattern`. Fail if there is none."""
    index = next((index for index in range(start, len(calls)) if re.search(pattern, calls[index])), None)
    assert index is not None, f"no call after line {start} matches {pattern}"
    return index


def build_sync_pattern(path_suffix):
    return rf"sync\(\d+<[^>]*{re.escape(str(path_suffix))}>"


def assert_synced_before(calls, stored_text, effect, database="tasks.sqlite3"):
    """Assert that `stored_text` is written to `database` and flushed before the first call that matches `effect`."""
    write_index = find_call(calls, rf"pwrite64\(\d+<[^>]*{database}-wal>.*{stored_text}")
    assert find_call(calls, build_sync_pattern(f"{database}-wal"), write_index) < find_call(calls, effect)


def count_store_syncs(calls):
    return sum(bool(re.search(build_sync_pattern("tasks.sqlite3-wal"), call)) for call in calls)


def test_first_task_is_flushed_with_its_summary_and_directories_before_the_acknowledgement(traced_host):
    agent = AgentClient(traced_host, traced_host.model)
    start = len(traced_host.read_calls())
    agent.wait_for_state(agent.send("The first task.", wait=False), "COMPLETED")
    calls = traced_host.read_calls(start)
    (directory,) = traced_host.state_directory.glob(f"agents/{agent.id}-*")
    assert_synced_before(calls, "The first task", HTTP_RESPONSE)
    assert_synced_before(calls, '"live":true', MODEL_REQUEST)
    response_index = find_call(calls, HTTP_RESPONSE)
    for created_directory in (directory, directory.parent):
        creation_index = find_call(calls, rf'mkdir.*"{re.escape(str(created_directory))}"')
        assert find_call(calls, build_sync_pattern(created_directory.parent), creation_index) < response_index
    index = find_call(calls, r'summary\.json.*\["Summary",(1,0|0,1)')  # one task, queued or running
    for pattern in (r"sync\(.*summary\.json", r"rename.*summary\.json", build_sync_pattern(directory)):
        index = find_call(calls, pattern, index)
    assert index < find_call(calls, "pwrite64.*The first task")


def test_pause_and_approval_are_flushed_before_they_are_reported_or_acted_on(traced_host):
    agent = AgentClient(traced_host, traced_host.model, "--policy", "ask")
    start = len(traced_host.read_calls())
    task = agent.run_task(call_shell("echo approved-output > file.txt"), TextReply("Done."))
    calls = traced_host.read_calls(start)
    assert_synced_before(calls, "TASK_STATE_INPUT_REQUIRED", HTTP_RESPONSE)
    assert find_call(calls, r"sync\(.*inbox\.json") < find_call(calls, HTTP_RESPONSE)

    start += len(calls)
    agent.wait_for_state(agent.send("approve", taskId=task["id"], wait=False), "COMPLETED")
    calls = traced_host.read_calls(start)
    assert_synced_before(calls, '"text":"approve"', HTTP_RESPONSE)
    assert_synced_before(calls, '"baseline":', r"write\(\d+<[^>]*/file\.txt>")


def test_streamed_chunks_and_progress_are_not_flushed(traced_host):
    agent = AgentClient(traced_host, traced_host.model)
    agent.run_task(TextReply("Warm."))
    start = len(traced_host.read_calls())
    prompt = agent.add_script(*[[TextReply("Looking."), call_shell("ls")]] * 5, TextReply(*["chunk "] * 200))
    events = list(traced_host.stream(agent.id, prompt))
    assert get_task_state(events[-1]["statusUpdate"]) == "COMPLETED"
    calls = traced_host.read_calls(start)
    assert count_store_syncs(calls) <= 4  # at the acknowledgement, and at the start and end of the turn
    calls = calls[: find_call(calls, "socket:.*TASK_STATE_COMPLETED")]
    store_calls = [call for call in calls if "tasks.sqlite3-wal>" in call]
    assert count_store_syncs(store_calls[-1:]) == 1


def test_echo_backend_flushes_nothing_until_it_is_changed_to_a_model(traced_host):
    agent = AgentClient(traced_host, traced_host.model, "--backend", "echo")
    agent.send("Creates the store.")
    start = len(traced_host.read_calls())
    agent.send("An echo task.")
    assert not [call for call in traced_host.read_calls(start) if re.search(rf"sync\(.*/{agent.id}-", call)]

    traced_host.call_control(control.UpdateAgent(agent.id, {"backend": "copilot"}))
    start = len(traced_host.read_calls())
    task = agent.send("A model task.", wait=False)
    calls = traced_host.read_calls(start)
    assert_synced_before(calls, "A model task", HTTP_RESPONSE)
    assert find_call(calls, r"sync\(.*summary\.json") < find_call(calls, HTTP_RESPONSE)
    agent.wait_for_state(task, "COMPLETED")


def test_ledger_is_flushed_before_it_answers(traced_host):
    traced_host.register_agents(["initiator", "recipient"], backend="echo", requests="person")
    start = len(traced_host.read_calls())
    LedgerClient(traced_host).create_request("initiator", "recipient", title="A durable request")
    wait_until(lambda: any("socket:" in call and "A durable" in call for call in traced_host.read_calls(start)))
    calls = traced_host.read_calls(start)
    response = "socket:.*A durable request"
    assert_synced_before(calls, "A durable request", response, "ledger.sqlite3")
    assert find_call(calls, build_sync_pattern(traced_host.state_directory)) < find_call(calls, response)
