"""Tracks the calls that wait on a task, and replays a task to a stream that outlived a restart."""

from collections.abc import Iterator
from typing import Literal, Protocol

from msgspec import Struct, json

from yak.actors.tasks.outbox import Outbox
from yak.actors.tasks.store import RESULT_ARTIFACT_ID, TaskStore, create_result_artifact
from yak.wire.a2a.types import (
    PAUSED_STATES,
    TERMINAL_STATES,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatusUpdateEvent,
)
from yak.wire.protocol.frames import Call, CallResult, StreamItem


class TaskLoader(Protocol):
    """`TaskStore.get_task`, or an equivalent that is faster for one task."""

    def __call__(self, task_id: str, history_length: int | None, *, for_person: bool) -> Task:
        """Return the task `task_id`."""


class Subscription(Struct):
    """A call that waits on a task."""

    call: Call
    kind: Literal["send", "subscribe", "cancel"]
    history_length: int | None = None

    def is_complete(self, state: TaskState) -> bool:
        """Return whether the call ends when its task is in `state`. Only a send also ends at a pause."""
        return state in TERMINAL_STATES or (state in PAUSED_STATES and self.kind == "send")


class SubscriptionRegistry:
    """Sends each task's events and final response to the calls that wait on it."""

    def __init__(self, store: TaskStore, outbox: Outbox) -> None:
        self._store = store
        self._outbox = outbox
        self._subscriptions: dict[str, dict[int, Subscription]] = {}
        """By task id, then by call id."""
        self._task_ids: dict[int, str] = {}
        """By call id."""

    def subscribe(self, task_id: str, subscription: Subscription, active_state: TaskState | None) -> None:
        """Start a stream with the current task, and keep the call open until `subscription` is complete.

        `active_state` is the task's state, or None if the task has ended.
        """
        call = subscription.call
        if call.streamed:
            task = self._store.get_task(task_id, subscription.history_length, for_person=call.origin.is_person)
            events = _build_replay_events(task) if call.begun else [StreamResponse(task=task)]
            for event in events:
                self._outbox.enqueue(StreamItem(call.id, json.encode(event)))
        if active_state is None or subscription.is_complete(active_state):
            self.complete_call(task_id, subscription)
        else:
            self._subscriptions.setdefault(task_id, {})[call.id] = subscription
            self._task_ids[call.id] = task_id

    def unsubscribe(self, call_id: int) -> None:
        """Remove the subscription of `call_id`, if it has one, without a response."""
        if task_id := self._task_ids.pop(call_id, None):
            del self._subscriptions[task_id][call_id]
            if not self._subscriptions[task_id]:
                del self._subscriptions[task_id]

    def has_streams(self, task_id: str) -> bool:
        """Return whether an event of `task_id` has a recipient."""
        for subscription in self._subscriptions.get(task_id, {}).values():  # noqa: SIM110 (faster than a generator)
            if subscription.call.streamed:
                return True
        return False

    def publish(self, task_id: str, event: StreamResponse, person_event: StreamResponse | None = None) -> None:
        """Send `event` to every stream of `task_id`. A person gets `person_event` instead, if there is one."""
        body = b""
        for subscription in self._subscriptions.get(task_id, {}).values():
            if person_event and subscription.call.streamed and subscription.call.origin.is_person:
                self._outbox.enqueue(StreamItem(subscription.call.id, json.encode(person_event)))
            elif subscription.call.streamed:
                body = body or json.encode(event)
                self._outbox.enqueue(StreamItem(subscription.call.id, body))

    def complete_for_state(self, task_id: str, state: TaskState, load_task: TaskLoader) -> None:
        """Respond to each call that is complete now that `task_id` is in `state`."""
        for subscription in list(self._subscriptions.get(task_id, {}).values()):
            if subscription.is_complete(state):
                self.complete_call(task_id, subscription, load_task)

    def complete_call(self, task_id: str, subscription: Subscription, load_task: TaskLoader | None = None) -> None:
        """End the call of `subscription`. Unless it is streamed, its result is the current task."""
        self.unsubscribe(subscription.call.id)
        body = b""
        if not subscription.call.streamed:
            for_person = subscription.call.origin.is_person
            load_task = load_task or self._store.get_task
            task = load_task(task_id, subscription.history_length, for_person=for_person)
            body = json.encode(task if subscription.kind == "cancel" else StreamResponse(task=task))
        self._outbox.enqueue(CallResult(subscription.call.id, body))


def _build_replay_events(task: Task) -> Iterator[StreamResponse]:
    """Yield `task` as updates, because a client accepts only one task snapshot in a stream."""
    artifacts = task.artifacts
    if not any(artifact.artifact_id == RESULT_ARTIFACT_ID for artifact in artifacts):
        artifacts = [create_result_artifact(""), *artifacts]  # replaces any text that the client already has
    for artifact in artifacts:
        update = TaskArtifactUpdateEvent(
            task_id=task.id,
            context_id=task.context_id,
            artifact=artifact,
            append=False,
            last_chunk=task.status.state in TERMINAL_STATES,
        )
        yield StreamResponse(artifact_update=update)
    yield StreamResponse(status_update=TaskStatusUpdateEvent(task.id, task.context_id, task.status))
