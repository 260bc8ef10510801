"""Opens requests and applies steps to them. Each change is recorded, and the next step assigned."""

from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from yak.supervisor.ledger import formatting, state_machine
from yak.supervisor.ledger.access_control import AccessControl
from yak.supervisor.ledger.assignment import RequestAssigner
from yak.supervisor.ledger.delivery_notes import format_delivery_note
from yak.supervisor.ledger.ports import AgentDirectory, DependencyView
from yak.supervisor.ledger.store import LedgerStore
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.work_requests import (
    CHANGE_REQUEST_TYPES,
    TERMINAL_REQUEST_STATES,
    Channel,
    HistoryEntry,
    RequestRole,
    RequestStep,
    TaskReference,
    WorkRequest,
    WorkRequestDraft,
)
from yak.wire.protocol.ledger_messages import RequestRevision
from yak.wire.state.paths import HostPaths

MAX_TREE_DEPTH = 4
MAX_TREE_SIZE = 24


class StepAuthor(NamedTuple):
    """Who submits a step: the agent it is submitted for, the channel it arrives on, and the task if there is one."""

    agent_id: str
    channel: Channel
    task_id: str = ""


HOST_AUTHOR = StepAuthor("", "host")


class RequestWorkflow:
    """Changes requests. Every method must run in a transaction of the store."""

    def __init__(
        self,
        store: LedgerStore,
        access_control: AccessControl,
        directory: AgentDirectory,
        graph: DependencyView,
        paths: HostPaths,
    ) -> None:
        self.changed_requests: list[WorkRequest] = []
        """The requests saved since the caller last reset this list."""
        self._store = store
        self._access_control = access_control
        self._directory = directory
        self._graph = graph
        self._assigner = RequestAssigner(store, access_control, directory, paths)

    def open_request(
        self, draft: WorkRequestDraft, author: StepAuthor, *, is_user_authored: bool = False
    ) -> WorkRequest:
        """Create and assign a request. A notice with no recipient is sent to each of the author's consumers.

        The caller must have checked that `author` may contact the recipient. Raise `YakError` if `draft` is invalid.
        """
        request = self._build_request(draft, author)
        request.vetted = is_user_authored
        if draft.type == "decision":
            state_machine.apply_step(request, RequestStep("escalate", draft.goal, kind="product"), "initiator")
        elif draft.is_broadcast:
            request.state = "closed"
            request.turn = None
        self.append_history(request, author, "open", draft.goal)
        self.assign_and_save(request, author)
        if draft.is_broadcast:
            for consumer_id in self._list_notice_recipients(author):
                notice = structs.replace(draft, to=consumer_id, parent=request.id)
                self.open_request(notice, StepAuthor(author.agent_id, "host"))
        return request

    def apply_step(
        self, request: WorkRequest, step: RequestStep, role: RequestRole, author: StepAuthor, patch: str = ""
    ) -> None:
        """Apply `step` to `request`, record it and assign the next step. Raise `YakError` if it is not allowed."""
        if step.name == "evaluate" and request.accept and author.channel != "host":
            raise YakError(ErrorCode.FORBIDDEN, f"The acceptance command of {request.id} evaluates its deliveries.")
        if step.name == "reassign" and step.to:
            self._directory.get(step.to)
        previous_revision = request.move
        decision = request.block
        state_machine.apply_step(request, step, role)
        if step.name == "deliver" and request.state == "evaluation" and not author.task_id:
            request.unmeasured = True
            request.receipt = None
        if step.name == "decide" and decision:
            self._propagate_decision(request, decision.kind)
        if decision and not request.block and author.channel != "agent":
            request.move_limit = request.move + state_machine.REVISIONS_PER_EXTENSION
        self.append_history(request, author, step.name, step.text, option=_format_step_option(step), patch=patch)
        if request.move == previous_revision:
            self._assigner.forward_comment(request, author.task_id)
            self.save_request(request)
        else:
            self.assign_and_save(request, author)

    def escalate_failure(self, revision: RequestRevision, reason: str) -> None:
        """Pass a request whose assignee cannot submit a step to the owner. Do nothing if `revision` is stale."""
        request = self._store.get_request(revision.request)
        if request.move != revision.move:
            return
        request.assignee = None
        if request.block:
            request.failures += 1
        else:
            state_machine.block_request(request, "failure", reason, [state_machine.CONTINUE])
        self.append_history(request, HOST_AUTHOR, "escalate", reason)
        self.assign_and_save(request, HOST_AUTHOR)

    def remove_agent(self, agent_id: str) -> None:
        """Revoke the contacts of `agent_id`, withdraw its active requests, and pass its decisions to the user."""
        self._access_control.remove_agent(agent_id)
        for request in self._store.list_requests(agent_id):
            if request.initiator == agent_id:
                request.waiter = ""
            step = RequestStep("withdraw", f"The agent {agent_id} was removed.")
            self.apply_step(request, step, "owner", HOST_AUTHOR)
        for request in self._store.list_requests():
            if request.assignee and request.assignee.agent == agent_id:
                self.escalate_failure(RequestRevision(request.id, request.move), f"The agent {agent_id} was removed.")

    def recover_requests(self) -> None:
        """Apply what happened while no host ran: agents were removed, and tasks held only in memory were lost."""
        if not self._directory.persistent:
            self._store.delete_all_messages()
        referenced_ids = {agent_id for pair in self._store.get_approved_pairs() for agent_id in pair}
        for request in self._store.list_requests():
            referenced_ids |= {request.initiator, request.to, request.turn_of}
        for agent_id in sorted(referenced_ids - {"", *self._directory.agents}):
            self.remove_agent(agent_id)
        if self._directory.persistent:
            return
        reason = "The host has restarted, and it keeps tasks only in memory."
        for request in self._store.list_requests():
            if request.waiter:
                request.waiter = ""
                self.apply_step(request, RequestStep("withdraw", reason), "initiator", HOST_AUTHOR)
            elif request.assignee:
                self.escalate_failure(RequestRevision(request.id, request.move), reason)

    def append_history(
        self,
        request: WorkRequest,
        author: StepAuthor,
        step_name: str,
        text: str,
        *,
        option: str = "",
        patch: str = "",
    ) -> None:
        """Record a step in the history."""
        request.updated = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        default_author_name = "host" if author.channel == "host" else "owner"
        entry = HistoryEntry(
            time=request.updated,
            by=author.agent_id or default_author_name,
            channel=author.channel,
            step=step_name,
            state=request.state,
            text=text,
            option=option,
            patch=patch,
            task=author.task_id,
        )
        self._store.append_history(request, entry)

    def assign_and_save(self, request: WorkRequest, author: StepAuthor) -> None:
        """Assign the next step of `request`, then save it."""
        if request.state in ("evaluation", "closed"):
            provider = self._directory.agents.get(request.to)
            # Only a delivery refreshes the graph, so a later step keeps the note.
            if provider and request.type in CHANGE_REQUEST_TYPES and not request.delivery_note:
                request.delivery_note = format_delivery_note(request, provider.workspace, self._graph)
        elif request.state != "blocked":
            request.delivery_note = ""
        self._assigner.assign_next_step(request, author.task_id)
        self.save_request(request)

    def save_request(self, request: WorkRequest) -> None:
        """Update the derived fields of `request`, store it and add it to `changed_requests`."""
        if request.state in TERMINAL_REQUEST_STATES - {"closed"}:
            request.undo = [f"yakctl undo {task.id} -a {task.agent}" for task in reversed(request.tasks) if task.files]
        request.next = formatting.format_next_command(request)
        self._store.save_request(request)
        self.changed_requests.append(request)

    def _list_notice_recipients(self, author: StepAuthor) -> list[str]:
        """Return the consumers of the author's agent, and the agents that have sent it a request.

        An agent can give its own package any name, so a manifest edge carries its notice only along a contact.
        """
        provider = author.agent_id
        recipients = set(self._access_control.list_consumers(provider))
        for edge in self._graph.get_edges():
            if edge.provider != provider:
                continue
            needs_contact = author.channel == "agent" and edge.source == "manifest"
            if not needs_contact or self._access_control.are_in_contact(edge.consumer, provider):
                recipients.add(edge.consumer)
        return sorted(recipient for recipient in recipients if not self._graph.is_removed(recipient, provider))

    def _build_request(self, draft: WorkRequestDraft, author: StepAuthor) -> WorkRequest:
        """Validate `draft`, and return it as an unsaved request with its position and limits in a request tree."""
        initiator = self._directory.get(author.agent_id)
        self._validate_draft(draft, author)
        request = WorkRequest(
            **structs.asdict(draft),
            id=self._store.get_next_request_id(),
            initiator=initiator.id,
            channel=author.channel,
        )
        if draft.parent:
            parent = self._store.get_request(draft.parent)
            request.parent = parent.id
            request.tree = parent.tree
            request.depth = parent.depth + 1
            request.token_limit = parent.token_limit
            request.ruled_out = parent.ruled_out
        else:
            request.tree = author.task_id or request.id
            request.token_limit = initiator.settings.max_tokens
        if author.channel == "agent" and (
            request.depth > MAX_TREE_DEPTH or self._store.count_tree_requests(request.tree) >= MAX_TREE_SIZE
        ):
            limits = f"Requests nest {MAX_TREE_DEPTH} deep, and one task leads to at most {MAX_TREE_SIZE}."
            raise YakError(ErrorCode.BUSY, f"{limits} Do without this one.")
        request.options = state_machine.validate_options(request, draft.options)
        if author.task_id:
            request.tasks.append(TaskReference(author.agent_id, author.task_id))
            request.opener = author.task_id
            request.waiter = author.task_id if draft.blocking and draft.type != "notice" else ""
        return request

    def _validate_draft(self, draft: WorkRequestDraft, author: StepAuthor) -> None:
        if draft.to:
            self._directory.get(draft.to)
        if not (draft.title.strip() and draft.goal.strip()):
            message = "A request needs a title and a goal."
        elif draft.to == author.agent_id:
            message = "A request goes to another agent than the one that sends it."
        elif not draft.to and draft.type not in ("decision", "notice"):
            message = f"A {draft.type} needs a recipient."
        elif draft.accept and draft.type not in CHANGE_REQUEST_TYPES:
            message = f"A {draft.type} changes nothing, so it takes no acceptance command."
        elif draft.is_broadcast and not self._list_notice_recipients(author):
            message = f"{author.agent_id} has no consumers to notify. Name a recipient."
        else:
            return
        raise YakError(ErrorCode.INVALID_PARAMS, message)

    def _propagate_decision(self, request: WorkRequest, decision_kind: str) -> None:
        """Apply the effects of a decision on the request's tree and on its parent."""
        if decision_kind == "budget":
            self._store.reset_token_usage(request.tree)
        if request.type == "decision" and request.parent:
            parent = self._store.get_request(request.parent)
            state_machine.exclude_options(parent, request.ruled_out)
            self.save_request(parent)


def _format_step_option(step: RequestStep) -> str:
    """Return the argument of `step` that the history shows beside its text."""
    if step.option or step.to:
        return step.option or step.to
    if step.passed is not None:
        return "passed" if step.passed else "failed"
    return " | ".join(step.options)
