"""In any order of task changes, crashes and subscriptions, what was sent is stored, and streams add up to it."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec import json, msgpack

from yak.actors.tasks.execution_state import ExecutionState
from yak.actors.tasks.manager import TaskManager
from yak.actors.tasks.outbox import Outbox
from yak.actors.tasks.store import TaskStore
from yak.actors.tasks.subscriptions import Subscription
from yak.actors.tasks.transitions import TRANSITIONS, InvalidTransitionError
from yak.wire.a2a.types import TERMINAL_STATES, Message, Part, Role, StreamResponse, TaskState, join_text_parts
from yak.wire.protocol.frames import ActorStatus, Call, CallResult, FromActor, StreamItem
from yak.wire.protocol.operations import CallerOrigin, SubscribeToTask


class StreamClient:
    def __init__(self, call):
        self.call = call
        self.state = None
        self.result = ""
        self.is_complete = False

    def handle_event(self, event):
        assert not self.is_complete
        if event.task:
            assert self.state is None
            self.result = "".join(join_text_parts(artifact.parts) for artifact in event.task.artifacts)
        if update := event.artifact_update:
            self.result = (self.result if update.append else "") + join_text_parts(update.artifact.parts)
        else:
            self.state = (event.task or event.status_update).status.state
        self.call.begun = True


class TaskManagerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.clients = []
        self.start_actor()
        self.task_manager.create_task(
            "t", Message("m", Role.USER, [Part(text="hi")]), ExecutionState(CallerOrigin("http"))
        )
        self.subscribe()
        self.flush()

    def start_actor(self):
        self.store = TaskStore(Path(self.directory.name, "tasks.sqlite3"))
        self.outbox = Outbox(
            self.store.database,
            Path(self.directory.name),
            get_status=ActorStatus,
            requires_sync=lambda: True,
            send=self.deliver_frames,
        )
        self.task_manager = TaskManager(self.store, self.outbox, on_status=lambda _task_id, _status: None)
        self.task_manager.restore_tasks()

    def deliver_frames(self, body):
        for frame in msgpack.decode(body, type=list[FromActor]):
            if isinstance(frame, StreamItem):
                self.clients[frame.id].handle_event(json.decode(frame.body, type=StreamResponse))
            elif isinstance(frame, CallResult):
                self.clients[frame.id].is_complete = True

    @property
    def task(self):
        return self.task_manager.active_tasks.get("t")

    @rule()
    def subscribe(self):
        call = Call(
            id=len(self.clients), operation=SubscribeToTask("t"), origin=CallerOrigin("http"), streamed=True, key="key"
        )
        self.clients.append(StreamClient(call))
        self.task_manager.subscribe("t", Subscription(call, "subscribe"))

    @precondition(lambda self: self.task)
    @rule(state=st.sampled_from(TaskState))
    def update_status(self, state):
        if state in TRANSITIONS[self.task.state]:
            self.task.update_status(state)
        else:
            with pytest.raises(InvalidTransitionError):
                self.task.update_status(state)

    @precondition(lambda self: self.task and self.task.state is TaskState.SUBMITTED)
    @rule()
    def start_turn(self):
        self.task.start_turn()

    @precondition(lambda self: self.task and self.task.state is TaskState.WORKING)
    @rule(chunks=st.lists(st.text("aé😀\n", min_size=1) | st.none(), max_size=4))
    def write_result(self, chunks):
        for chunk in chunks:
            if chunk is None:
                self.task.reset_result()
            else:
                self.task.append_result(chunk)

    @rule()
    def flush(self):
        self.outbox.flush()

    @rule()
    def crash(self):
        """Close the store, which rolls back uncommitted writes as a kill does."""
        self.store.close()
        self.start_actor()
        for client in self.clients:
            if not client.is_complete:
                self.task_manager.subscribe("t", Subscription(client.call, "subscribe"))

    @invariant()
    def assert_reported_end_is_stored(self):
        stored = self.store.get_task("t")
        result = "".join(join_text_parts(artifact.parts) for artifact in stored.artifacts)
        for client in self.clients:
            if client.is_complete:
                assert client.state in TERMINAL_STATES
                assert (client.state, client.result) == (stored.status.state, result)

    def teardown(self):
        try:
            if self.task:
                self.task.update_status(TaskState.CANCELED)
            self.flush()
            assert all(client.is_complete for client in self.clients)
            self.assert_reported_end_is_stored()
        finally:
            self.store.close()
            self.directory.cleanup()


TestTaskManager = TaskManagerMachine.TestCase
TestTaskManager.settings = settings(max_examples=150, stateful_step_count=20)
