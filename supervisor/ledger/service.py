"""The ledger's entry point for users and actors. It owns the write transaction."""

import functools
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup
from msgspec import structs

from yak.supervisor.change_notifier import ChangeNotifier
from yak.supervisor.ledger import formatting, state_machine
from yak.supervisor.ledger.access_control import AccessControl
from yak.supervisor.ledger.agent_calls import AgentCallHandler
from yak.supervisor.ledger.outbox import OutboxRelay
from yak.supervisor.ledger.ports import AgentDirectory, AgentMonitor, AgentTransport, DependencyView
from yak.supervisor.ledger.prune_selection import RequestScope
from yak.supervisor.ledger.pruning import prune_requests
from yak.supervisor.ledger.store import LedgerStore
from yak.supervisor.ledger.workflow import RequestWorkflow, StepAuthor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models import work_requests
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.pruning import RequestPruneResult
from yak.wire.models.work_requests import TERMINAL_REQUEST_STATES, Contact, RequestRole, WorkRequest, WorkRequestTree
from yak.wire.protocol import ledger_commands
from yak.wire.protocol.ledger_messages import CallerContext, LedgerQuery, LedgerResult
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.state.paths import DELIVERIES_DIRECTORY, HostPaths

log = logging.getLogger(__name__)
_VERIFICATION_WAIT_SECONDS = 5


class LedgerService:
    """Executes ledger commands and agent calls. Deliveries and deletions run in the background, in `task_group`."""

    def __init__(
        self,
        *,
        store: LedgerStore,
        access_control: AccessControl,
        directory: AgentDirectory,
        graph: DependencyView,
        transport: AgentTransport,
        monitor: AgentMonitor,
        paths: HostPaths,
        change_notifier: ChangeNotifier,
        task_group: TaskGroup,
    ) -> None:
        self._store = store
        self._access_control = access_control
        self._directory = directory
        self._graph = graph
        self._monitor = monitor
        self._paths = paths
        self._change_notifier = change_notifier
        self._task_group = task_group
        self._prune_lock = anyio.Lock()
        self._workflow = RequestWorkflow(store, access_control, directory, graph, paths)
        self._outbox_relay = OutboxRelay(
            store=store,
            workflow=self._workflow,
            transport=transport,
            monitor=monitor,
            write_transaction=self._write_transaction,
            task_group=task_group,
        )
        self._agent_call_handler = AgentCallHandler(
            store=store,
            workflow=self._workflow,
            access_control=access_control,
            directory=directory,
            graph=graph,
            transport=transport,
            write_transaction=self._write_transaction,
        )

    @property
    def has_database(self) -> bool:
        """Whether the database exists. The first transaction creates it."""
        return self._store.exists

    def recover_requests(self) -> None:
        """Resume the deliveries and deletions that a previous host left. Log an error if the database is unusable."""
        if not self._store.exists:
            return
        try:
            with self._write_transaction():
                self._workflow.recover_requests()
                active_ids = {request.id for request in self._store.list_requests()}
        except YakError as error:
            log.error("%s", error.message)
            return
        for directory in self._find_delivery_directories("*"):
            if directory.name not in active_ids:
                self._task_group.start_soon(_delete_directory, directory)

    async def handle_agent_call(self, agent_id: str, caller: CallerContext, query: LedgerQuery) -> LedgerResult:
        """Execute `query` for a task of `agent_id`. A failure is returned as text for the model, and never raised."""
        return await self._agent_call_handler.handle_call(agent_id, caller, query)

    def remove_agent(self, agent_id: str) -> None:
        """Withdraw the active requests of `agent_id` and revoke its contacts."""
        if self._store.exists:
            with self._write_transaction():
                self._workflow.remove_agent(agent_id)

    def get_reachable_agents(self, agent_id: str) -> set[str]:
        """Return the agents that `agent_id` may contact, itself included."""
        with self._store.open_transaction():
            return self._access_control.get_reachable_agents(agent_id)

    def list_active_requests(self) -> list[WorkRequest]:
        """Return the requests that have not ended."""
        if not self._store.exists:
            return []
        with self._store.open_transaction():
            return self._store.list_requests()

    async def prune_requests(self, scope: RequestScope, *, dry_run: bool) -> RequestPruneResult:
        """Delete the ended requests in `scope` that nothing needs. A failure is returned in the result."""
        async with self._prune_lock:
            result = await prune_requests(self._store, scope, dry_run=dry_run)
        self._change_notifier.notify_waiters()
        return result

    def list_inbox_entries(self) -> list[InboxEntry]:
        """Return all that waits for the user: tasks, then requests, each oldest first. Starts no actor."""
        task_entries = self._monitor.list_inbox_entries()
        if not self._store.exists:
            return task_entries
        with self._store.open_transaction():
            requests = self._store.list_requests_awaiting_user()
        return task_entries + [formatting.build_inbox_entry(request) for request in requests]

    def list_blockers(self, agent_id: str, task_id: str) -> list[InboxEntry]:
        """Return the inbox entries that block the requests for which the task `task_id` waits."""
        if not self._store.exists:
            return []
        inbox_entries = self.list_inbox_entries()
        if not inbox_entries:
            return []
        with self._store.open_transaction():
            requests = self._store.list_requests(agent_id)
            trees = [self._build_tree(request) for request in requests if request.waiter == task_id]
        return [entry for entry in work_requests.find_blockers(trees, inbox_entries) if entry.id != task_id]

    async def execute_command(
        self, command: ledger_commands.LedgerRequest, origin: CallerOrigin
    ) -> WorkRequest | list[WorkRequest] | list[Contact]:
        """Execute a ledger command of a user or an external client. Raise FORBIDDEN if `origin` is an agent."""
        if origin.via == "agent":
            raise YakError(
                ErrorCode.FORBIDDEN, "An agent takes part in requests through its yak_ tools, not its shell."
            )
        if isinstance(command, ledger_commands.WaitForRequest):
            return await self._wait_for_request(command)
        if isinstance(command, ledger_commands.SubmitStep) and command.step.name == "evaluate":
            await self._wait_for_verification(command.id)
        if _uses_graph(command):
            await self._graph.refresh_edges()
        with self._write_transaction():
            return self._dispatch_command(command, origin)

    @contextmanager
    def _write_transaction(self) -> Iterator[None]:
        """Commit the block, then deliver its messages, delete obsolete delivery copies and notify waiters."""
        changed_requests = self._workflow.changed_requests = []
        with self._store.open_transaction():
            yield
            recipients = self._store.list_message_recipients()
        self._outbox_relay.start_delivery(recipients)
        for request in changed_requests:
            if request.state in TERMINAL_REQUEST_STATES and request.accept:
                for directory in self._find_delivery_directories(request.id):
                    self._task_group.start_soon(_delete_directory, directory)
        if changed_requests:
            self._change_notifier.notify_waiters()

    def _dispatch_command(
        self, command: ledger_commands.LedgerRequest, origin: CallerOrigin
    ) -> WorkRequest | list[WorkRequest] | list[Contact]:
        match command:
            case ledger_commands.CreateRequest():
                author = _build_author(command.initiator, origin, at_terminal=command.at_terminal)
                return self._workflow.open_request(command.draft, author, is_user_authored=author.channel == "person")
            case ledger_commands.SubmitStep():
                return self._submit_step(command, origin)
            case ledger_commands.GetRequest():
                return self._build_tree(self._store.get_request(command.id))
            case ledger_commands.ListRequests():
                return self._store.list_requests(command.agent, include_ended=command.ended, limit=command.limit)
            case ledger_commands.SearchRequests():
                return self._store.search_requests(command.text, command.limit)
            case ledger_commands.SetContact():
                _require_user(origin, "approve or revoke a contact")
                initiator = self._directory.get(command.initiator)
                recipient = self._directory.get(command.to)
                self._store.set_contact_approval(initiator.id, recipient.id, approved=command.approved)
        return self._access_control.list_contacts()

    def _submit_step(self, command: ledger_commands.SubmitStep, origin: CallerOrigin) -> WorkRequest:
        request = self._store.get_request(command.id)
        if command.move not in (None, request.move):
            raise YakError(
                ErrorCode.CONFLICT, f"{request.id} has moved on. `yakctl request show {request.id}` says how."
            )
        role = _get_submitter_role(request, command)
        if role == "owner":
            _require_user(origin, "act as the owner")
        agent_id = state_machine.get_agent_for_role(request, role)
        author = _build_author(agent_id, origin, at_terminal=command.at_terminal)
        self._workflow.apply_step(request, command.step, role, author)
        return request

    async def _wait_for_request(self, command: ledger_commands.WaitForRequest) -> WorkRequestTree:
        """Return the request once it has ended or needs the user. Raise TIMED_OUT after `command.timeout`."""
        with anyio.move_on_after(command.timeout):
            while True:
                with self._store.open_transaction():
                    tree = self._build_tree(self._store.get_request(command.id))
                if tree.state in TERMINAL_REQUEST_STATES or tree.waiting or _is_awaiting_user(tree):
                    return tree
                await self._change_notifier.wait_for_change()
        raise YakError(
            ErrorCode.TIMED_OUT, f"{tree.id} is still in {tree.state}, and it is the turn of {tree.turn_of}."
        )

    async def _wait_for_verification(self, request_id: str) -> None:
        """Wait briefly, so that an evaluation right after a user's delivery is refused only if the checks are slow."""
        with anyio.move_on_after(_VERIFICATION_WAIT_SECONDS):
            while True:
                with self._store.open_transaction():
                    request = self._store.get_request(request_id)
                if request.block or not request.unmeasured:
                    return
                await self._change_notifier.wait_for_change()

    def _find_delivery_directories(self, request_id_pattern: str) -> Iterator[Path]:
        """Return the copies of delivered trees in every agent directory, including those of removed agents."""
        return self._paths.state_directory.glob(f"agents/*/{DELIVERIES_DIRECTORY}/{request_id_pattern}")

    def _build_tree(self, request: WorkRequest) -> WorkRequestTree:
        children = [self._build_tree(child) for child in self._store.list_children(request)]
        paused_task_ids = [task_id for child in children for task_id in child.waiting]
        if (task := request.assignee) and self._monitor.is_task_paused(task.agent, task.id):
            paused_task_ids.append(task.id)
        history = self._store.get_history(request)
        return WorkRequestTree(**structs.asdict(request), history=history, children=children, waiting=paused_task_ids)


async def _delete_directory(directory: Path) -> None:
    await anyio.to_thread.run_sync(functools.partial(shutil.rmtree, directory, ignore_errors=True))


def _uses_graph(command: ledger_commands.LedgerRequest) -> bool:
    if isinstance(command, ledger_commands.CreateRequest):
        return command.draft.is_broadcast
    return isinstance(command, ledger_commands.SubmitStep) and command.step.name == "deliver"


def _is_awaiting_user(tree: WorkRequestTree) -> bool:
    return tree.mover == "person" or any(map(_is_awaiting_user, tree.children))


def _get_submitter_role(request: WorkRequest, command: ledger_commands.SubmitStep) -> RequestRole:
    step_name = command.step.name
    if not command.agent or step_name == "decide" or (step_name == "reassign" and request.block):
        return "owner"
    if command.agent == request.to:
        return "recipient"
    if command.agent == request.initiator:
        return "initiator"
    return "owner"


def _build_author(agent_id: str, origin: CallerOrigin, *, at_terminal: bool) -> StepAuthor:
    return StepAuthor(agent_id, "person" if origin.via == "terminal" and at_terminal else "outside")


def _require_user(origin: CallerOrigin, action: str) -> None:
    if not origin.is_person:
        raise YakError(ErrorCode.FORBIDDEN, f"Only a person may {action}, with yakctl or the dashboard.")
