"""The components of an actor that handlers and slash commands use."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from yak.actors.backends.manager import BackendManager
from yak.actors.execution.ledger_client import LedgerClient
from yak.actors.execution.runner import TaskRunner
from yak.actors.execution.workspace import WorkspaceResources
from yak.actors.push.config_store import PushConfigStore
from yak.actors.push.queue import NotificationQueue
from yak.actors.push.service import PushService
from yak.actors.redaction.redactor import get_redactor
from yak.actors.search.service import SearchService
from yak.actors.tasks.manager import TaskManager
from yak.actors.tasks.outbox import Outbox
from yak.actors.tasks.scheduler import JobScheduler
from yak.actors.tasks.store import TaskStore
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import ActorStatus, Call, CallError
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.settings import ActorConfig, AgentSettings
from yak.wire.state.disk_space import describe_unexpected_error
from yak.wire.state.sessions import MAIN_CONVERSATION

log = logging.getLogger(__name__)

MAX_QUEUED_JOB_COUNT = 256


class ActorContext:
    """Constructs and connects an actor's components. Frames go to `send`, and background work runs in `task_group`."""

    def __init__(
        self, config: ActorConfig, store: TaskStore, send: Callable[[bytes], None], task_group: asyncio.TaskGroup
    ) -> None:
        agent_directory = Path(config.state_directory)
        self.store = store
        self.task_group = task_group
        self.outbox = Outbox(
            store.database, agent_directory, get_status=self.get_status, requires_sync=self._requires_sync, send=send
        )
        push_config_store = PushConfigStore(store.database)
        self.notification_queue = NotificationQueue(store, push_config_store, self.outbox, task_group)
        self.push = PushService(store, push_config_store, self.notification_queue)
        self.task_manager = TaskManager(store, self.outbox, on_status=self.push.notify_status)
        self.search = SearchService(Path(config.workspace), agent_directory)
        self.backend_manager = BackendManager(config, self.outbox.enqueue)
        self.ledger_client = LedgerClient(self.outbox.enqueue)
        self.resources = WorkspaceResources(
            config, self.backend_manager, self.ledger_client, self.search, self.outbox.enqueue
        )
        self.scheduler = JobScheduler(task_group, self.outbox.request_flush)
        self.task_runner = TaskRunner(self.resources, self.scheduler, on_status_change=self.outbox.request_flush)

    @property
    def config(self) -> ActorConfig:
        """The latest configuration."""
        return self.resources.config

    @property
    def settings(self) -> AgentSettings:
        """The latest agent settings."""
        return self.resources.config.settings

    def get_status(self) -> ActorStatus:
        """Return the counts of jobs and notifications. A job counts as queued unless it is in a turn or suspended."""
        running_count = self.task_runner.running_turn_count
        suspended_count = self.task_runner.suspended_turn_count
        return ActorStatus(
            queued=self.scheduler.queued_count + self.scheduler.running_count - running_count - suspended_count,
            running=running_count,
            undelivered=self.notification_queue.undelivered_count,
            suspended=suspended_count + self.task_runner.held_turn_count,
            outage=self.task_runner.outage_reason,
        )

    def get_conversation_name(self, context_id: str, origin: CallerOrigin, *, read_only: bool) -> str:
        """Return the model conversation of a task.

        Each other agent has its own. So do read-only tasks, which lets them run during an edit.
        """
        name = MAIN_CONVERSATION
        if origin.via == "agent":
            name = f"agent/{origin.agent}"
        elif self.settings.session_mode == "context":
            name = f"context/{context_id}"
        return f"questions/{name}" if read_only else name

    def require_queue_capacity(self) -> None:
        """Raise `YakError` if `MAX_QUEUED_JOB_COUNT` jobs are queued."""
        if self.scheduler.queued_count >= MAX_QUEUED_JOB_COUNT:
            raise YakError(
                ErrorCode.BUSY, f"This agent's queue is full, at {MAX_QUEUED_JOB_COUNT} tasks. Try again later."
            )

    @contextmanager
    def catch_call_errors(self, call: Call) -> Iterator[None]:
        """Send an exception as the response to `call`. Only a database error propagates, and ends the actor."""
        try:
            yield
        except YakError as error:
            self.outbox.enqueue(get_redactor().redact_data(CallError.from_error(call.id, error)))
        except sqlite3.DatabaseError:
            raise
        except Exception as error:
            log.exception("A call failed.")
            message = f"The agent failed unexpectedly ({describe_unexpected_error(error)}). Its log has the details."
            self.outbox.enqueue(CallError(call.id, ErrorCode.INTERNAL_ERROR.name, message))

    def _requires_sync(self) -> bool:
        return self.store.database.is_persistent and self.backend_manager.uses_model
