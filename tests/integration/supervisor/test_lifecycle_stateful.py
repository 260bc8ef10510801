"""Any order of calls, kills, restarts and sleeps, on a real host with real echo actors."""

import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from msgspec import json

from tests.support.host import is_process_alive
from tests.support.router import TERMINAL_ORIGIN, open_echo_supervisor, send_echo, wait_until
from yak.wire.a2a.types import ListTasksResponse, TaskState
from yak.wire.errors import YakError
from yak.wire.protocol.operations import ListTasks


class LifecycleMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.root = Path(self.stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.portal = self.stack.enter_context(start_blocking_portal("trio"))
        host = open_echo_supervisor(self.root, "one", idle_timeout=0.05)
        self.supervisor = self.stack.enter_context(self.portal.wrap_async_context_manager(host))
        self.task_ids = []
        self.pids = set()
        self.kill_count = 0

    @rule(kill=st.booleans())
    def send_message(self, kill):
        """Send a message; the kill arrives before, while or after the actor handles it."""
        call = self.portal.start_task_soon(send_echo, self.supervisor, "one", "hello")
        if kill:
            self.kill_actor()
        try:
            task = call.result(30)
        except YakError:
            assert self.kill_count > 2
        else:
            assert task.status.state is TaskState.COMPLETED or kill
            self.task_ids.append(task.id)

    @rule()
    def kill_actor(self):
        self.kill_count += 1
        self.portal.call(
            lambda: (process := self.supervisor.pool.get_handle("one").process) and process.send_signal(signal.SIGKILL)
        )

    @rule()
    def restart_agent(self):
        self.portal.call(self.supervisor.pool.restart_agent, "one")

    @rule()
    def wait_for_sleep(self):
        self.portal.call(wait_until, lambda: self.supervisor.pool.get_handle("one").process is None)

    @rule()
    def remove_and_add(self):
        self.portal.call(self.supervisor.pool.remove_agent, "one")
        added = self.supervisor.registry.add(self.root / "one", "one", None, {"backend": "echo"})
        self.portal.call(self.supervisor.pool.configure_agent, added)

    @invariant()
    def check_failure_needs_restart_limit(self):
        handle = self.supervisor.pool.get_handle("one")
        assert handle.status != "failed" or self.kill_count > 5
        if process := handle.process:
            self.pids.add(process.pid)

    def teardown(self):
        with self.stack:
            self.restart_agent()
            page = self.portal.call(self.supervisor.router.call, "one", ListTasks(page_size=100), TERMINAL_ORIGIN)
            assert set(self.task_ids) <= {task.id for task in json.decode(page, type=ListTasksResponse).tasks}
        assert not any(map(is_process_alive, self.pids))


TestLifecycle = LifecycleMachine.TestCase
TestLifecycle.settings = settings(max_examples=8, stateful_step_count=30)
