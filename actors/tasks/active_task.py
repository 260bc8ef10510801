"""A task that has not ended. Each change is stored, and then published to the task's subscribers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec import json, structs

from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.stream import StreamRedactor
from yak.actors.redaction.tool_output import redact_argument
from yak.actors.tasks.entries import TaskEntries
from yak.actors.tasks.execution_state import ExecutionState, PendingMessage, encode_execution_state
from yak.actors.tasks.inbox import Inbox, format_title
from yak.actors.tasks.input_requests import build_request_parts
from yak.actors.tasks.outbox import Outbox
from yak.actors.tasks.progress_lines import attach_argument, present_message
from yak.actors.tasks.store import EntryKind, TaskStore, create_result_artifact
from yak.actors.tasks.subscriptions import SubscriptionRegistry
from yak.actors.tasks.transcript import Transcript
from yak.actors.tasks.transitions import validate_transition
from yak.wire.a2a.types import (
    PAUSED_STATES,
    RESULT_ARTIFACT,
    TERMINAL_STATES,
    Artifact,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    join_text_parts,
)
from yak.wire.ids import generate_id
from yak.wire.protocol.operations import CallerOrigin

type StatusListener = Callable[[str, TaskStatus], None]
"""Called with a task's id and its new status, after the status is stored and before it is committed."""


class TaskServices(NamedTuple):
    """The components through which an actor's tasks store and publish their changes."""

    store: TaskStore
    outbox: Outbox
    subscriptions: SubscriptionRegistry
    inbox: Inbox
    on_status: StatusListener


def create_agent_message(parts: list[Part], context_id: str, task_id: str = "") -> Message:
    """Return a message from the agent, with a new id."""
    return Message(message_id=generate_id(), role=Role.AGENT, parts=parts, context_id=context_id, task_id=task_id)


class ActiveTask:
    """The status, history, result and artifacts of one task. `TaskManager` creates it."""

    def __init__(
        self,
        services: TaskServices,
        *,
        row_id: int,
        task_id: str,
        context_id: str,
        state: TaskState,
        execution: ExecutionState,
    ) -> None:
        self.id = task_id
        self.context_id = context_id
        self.state = state
        self.execution = execution
        self.store = services.store
        self.transcript = Transcript(services.store.transcripts, task_id, services.outbox.request_flush)
        self.git_commands: set[str] = set()
        """The commands that get the SSH agent as a whole. Not stored: a command is evaluated before each run."""
        self._services = services
        self._outbox = services.outbox
        self._row_id = row_id
        self._entries = TaskEntries(services.store, row_id)
        self._result_start_index = 0
        self._result_chunk_count = 0
        self._result_redactor = StreamRedactor()
        self._is_result_reset = False
        """Subscribers have text that is no longer the result, and nothing has replaced it yet."""

    def load_entry_counts(self) -> None:
        """Continue after the entries that an earlier actor stored."""
        self._result_chunk_count = self._entries.restore_position()

    def append_history(self, message: Message) -> None:
        """Add a caller's `message` to the history, and set its task id and context id."""
        message.task_id = self.id
        message.context_id = self.context_id
        self._append_entry(EntryKind.MESSAGE, json.encode(message))

    def add_pending_message(self, message: Message, origin: CallerOrigin) -> None:
        """Add `message` to the history and to the input of the next turn."""
        self.execution.turn.add_message(PendingMessage(self._entries.next_index, origin))
        self.append_history(message)

    def get_message(self, entry_index: int) -> Message:
        """Return the message at `entry_index`. The one that started the task is at 0."""
        return self._entries.get_message(entry_index)

    def save(self, *, commit: bool = False) -> None:
        """Store a change to `execution` that comes with no new status."""
        self.store.update_execution_state(self._row_id, encode_execution_state(self.execution))
        self._outbox.request_flush()
        if commit:
            self._outbox.commit()

    def start_turn(self) -> tuple[list[PendingMessage], list[str]]:
        """Record durably that a turn has started, and return the messages and instructions that it consumes."""
        pending_input = self.execution.turn.start()
        self.update_status(TaskState.WORKING)
        self._outbox.commit()
        return pending_input

    def pause(self) -> None:
        """Publish the open input request, and wait for its response."""
        request = self.execution.approval.input_request
        assert request
        self.reset_result()
        request.question = get_redactor().redact(request.question)
        request.choices = get_redactor().redact_data(request.choices)
        request.no_rule_reason = get_redactor().redact(request.no_rule_reason)
        # Only in a copy, because the answer is validated against the schema.
        shown_request = structs.replace(request, requested_schema=get_redactor().redact_data(request.requested_schema))
        state = TaskState.INPUT_REQUIRED
        unstored_message = None
        if request.authorization_url:  # the URL stays in memory
            state = TaskState.AUTH_REQUIRED
            unstored_message = self._create_message(build_request_parts(shown_request))
            request.authorization_url = ""
            shown_request.authorization_url = ""
        self._set_status(state, self._create_message(build_request_parts(shown_request)), unstored_message)
        self._services.inbox.add(self.id, request, title=self.load_title())

    def load_title(self) -> str:
        """Return the start of the task's first message, redacted and on one line."""
        return format_title(self.get_message(0))

    def resume(self) -> None:
        """Close the input request, and return to `WORKING`."""
        self.execution.approval.close_request()
        self.update_status(TaskState.WORKING)

    def report_progress(self, text: str, *, argument: str = "") -> None:
        """Publish `text` in a `WORKING` status, unless the task is paused. A person also sees `argument`."""
        if self.state not in PAUSED_STATES:
            self.update_status(TaskState.WORKING, text, argument=argument)

    def update_status(self, state: TaskState, text: str = "", data: object = None, *, argument: str = "") -> None:
        """Change to `state`, with a redacted message if there is `text`. May raise `InvalidTransitionError`."""
        message = None
        if text:
            parts = [Part(text=text), Part(data=data)] if data else [Part(text=text)]
            message = self._create_message(get_redactor().redact_data(parts))
        self._set_status(state, message, argument=argument)

    def append_result(self, text: str) -> None:
        """Append `text` to the result, redacted. A suffix that could be the start of a secret is buffered."""
        if redacted_text := self._result_redactor.redact_chunk(text):
            self._append_result_chunk(redacted_text)

    def flush_result(self) -> None:
        """Append the text that `append_result` has buffered, because nothing follows it."""
        if redacted_text := self._result_redactor.flush_buffer():
            self._append_result_chunk(redacted_text)

    def get_result_text(self) -> str:
        """Return the whole result so far."""
        self.flush_result()
        artifacts = self.store.get_task(self.id, history_length=0).artifacts
        return "".join(join_text_parts(artifact.parts) for artifact in artifacts if artifact.name == RESULT_ARTIFACT)

    def reset_result(self) -> str:
        """Turn the result so far into a progress message, and return its text."""
        self.flush_result()
        if not self._result_chunk_count:
            return ""
        text = self._entries.pop_result_text(self._result_start_index).strip()
        self._result_chunk_count = 0
        self._is_result_reset = True
        if text and self.state is TaskState.WORKING:
            self.report_progress(text)
        return text

    def add_artifact(self, name: str, part: Part) -> None:
        """Store and publish a complete artifact that holds `part`, redacted."""
        self.flush_result()
        artifact = Artifact(name.lower(), [get_redactor().redact_data(part)], name)
        self._append_entry(EntryKind.ARTIFACT, json.encode(artifact))
        self._publish_artifact(artifact, append=False, is_last=True)

    def _create_message(self, parts: list[Part]) -> Message:
        return create_agent_message(parts, self.context_id, self.id)

    def _create_status_event(self, status: TaskStatus) -> StreamResponse:
        return StreamResponse(status_update=TaskStatusUpdateEvent(self.id, self.context_id, status))

    def _set_status(
        self, state: TaskState, message: Message | None, unstored_message: Message | None = None, *, argument: str = ""
    ) -> None:
        """Store and publish a status. Clients get `unstored_message`, if there is one, in place of `message`."""
        validate_transition(self.state, state)
        if self.state in PAUSED_STATES:
            self._services.inbox.remove(self.id)
            self.store.status_overrides.pop(self.id, None)
        self.transcript.set_paused(is_paused=state in PAUSED_STATES)
        history_message = attach_argument(message, redact_argument(argument)) if message and argument else message
        if state in TERMINAL_STATES:
            self._finish_result(state)
            self.execution.turn.stop()
        elif history_message:
            self._append_entry(EntryKind.MESSAGE, json.encode(history_message))
        self.state = state
        status = TaskStatus(state, self.store.next_timestamp(), message)
        self.store.update_status(self._row_id, status, encode_execution_state(self.execution))
        self._services.on_status(self.id, status)
        if unstored_message:
            status = structs.replace(status, message=unstored_message)
            self.store.status_overrides[self.id] = status
        self._outbox.request_flush()
        subscriptions = self._services.subscriptions
        if subscriptions.has_streams(self.id):
            person_event = None
            if history_message and argument:
                person_message = present_message(history_message, for_person=True)
                person_event = self._create_status_event(structs.replace(status, message=person_message))
            subscriptions.publish(self.id, self._create_status_event(status), person_event)
        if state in TERMINAL_STATES or state in PAUSED_STATES:
            subscriptions.complete_for_state(self.id, state, partial(self._load_task, status))

    def _load_task(self, status: TaskStatus, task_id: str, history_length: int | None, *, for_person: bool) -> Task:
        """Return this task, whose status is `status`, from memory if its entries are cached."""
        if self._entries.cached_entries is None:
            return self.store.get_task(task_id, history_length, for_person=for_person)
        task = Task(id=task_id, context_id=self.context_id, status=status)
        self.store.fill_task(task, self._entries.cached_entries.values(), history_length, for_person=for_person)
        return task

    def _append_result_chunk(self, text: str, *, is_last: bool = False) -> None:
        if not self._result_chunk_count:
            self._result_start_index = self._entries.next_index
        self._append_entry(EntryKind.RESULT_TEXT, text.encode(errors="replace"))
        self._publish_artifact(create_result_artifact(text), append=self._result_chunk_count > 0, is_last=is_last)
        self._result_chunk_count += 1
        self._is_result_reset = False

    def _finish_result(self, state: TaskState) -> None:
        """Merge the result's chunks into one entry, and publish the last chunk."""
        self.flush_result()
        if self._result_chunk_count > 1:
            text = self._entries.pop_result_text(self._result_start_index)
            self._append_entry(EntryKind.RESULT_TEXT, text.encode())
        if self._result_chunk_count:
            self._publish_artifact(create_result_artifact(""), append=True, is_last=True)
        elif self._is_result_reset or state is TaskState.COMPLETED:
            self._append_result_chunk("", is_last=True)

    def _append_entry(self, kind: EntryKind, body: bytes) -> None:
        self._outbox.request_flush()
        self._entries.append_entry(kind, body)

    def _publish_artifact(self, artifact: Artifact, *, append: bool, is_last: bool) -> None:
        if self._services.subscriptions.has_streams(self.id):
            update = TaskArtifactUpdateEvent(
                task_id=self.id, context_id=self.context_id, artifact=artifact, append=append, last_chunk=is_last
            )
            self._services.subscriptions.publish(self.id, StreamResponse(artifact_update=update))
