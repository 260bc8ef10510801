"""Chooses who submits the next step of a request, and queues the message for that assignee."""

from yak.supervisor.ledger import formatting, state_machine
from yak.supervisor.ledger.access_control import AccessControl
from yak.supervisor.ledger.ports import AgentDirectory
from yak.supervisor.ledger.store import LedgerStore
from yak.wire.ids import generate_id
from yak.wire.models.work_requests import CHANGE_REQUEST_TYPES, TERMINAL_REQUEST_STATES, TaskReference, WorkRequest
from yak.wire.protocol.ledger_messages import Assignment, CreateAssignedTask, NotifyTask, RequestRevision
from yak.wire.protocol.operations import CancelTask
from yak.wire.state.paths import DELIVERIES_DIRECTORY, HostPaths

_MAX_TOPIC_GOAL_LENGTH = 1000


class RequestAssigner:
    """Assigns requests. Every method must run in a transaction of the store, and the caller saves the request."""

    def __init__(
        self, store: LedgerStore, access_control: AccessControl, directory: AgentDirectory, paths: HostPaths
    ) -> None:
        self._store = store
        self._access_control = access_control
        self._directory = directory
        self._paths = paths

    def assign_next_step(self, request: WorkRequest, author_task_id: str) -> None:
        """Assign the current revision of `request` to a task or to the user, or block it if it exceeds its budget.

        The previous assignee is cancelled, unless it submitted the last step (`author_task_id`) or is the waiter.
        """
        if (previous := request.assignee) and previous.id not in (author_task_id, request.waiter):
            self._store.enqueue_message(previous.agent, CancelTask(previous.id))
        request.assignee = None
        request.mover = None
        request.turn_of = state_machine.get_agent_for_role(request, request.turn)
        if request.state in TERMINAL_REQUEST_STATES:
            if request.waiter:
                self._notify_task(request, TaskReference(request.initiator, request.waiter), has_ended=True)
            request.waiter = ""
            return
        if not request.block:
            self._block_if_over_budget(request)
        if request.turn == "owner":
            request.turn_of = self._find_product_owner(request) or ""
        self._choose_assignee(request)

    def forward_comment(self, request: WorkRequest, author_task_id: str) -> None:
        """Notify the assigned task of a step that did not change the revision, unless that task submitted it."""
        if request.mover == "agent" and (task := request.assignee) and task.id != author_task_id:
            self._notify_task(request, task)

    def _choose_assignee(self, request: WorkRequest) -> None:
        revision = RequestRevision(request.id, request.move)
        if request.state == "evaluation" and request.unmeasured:
            self._create_task(request, request.to, Assignment(revision, "measure"))
        elif request.state == "evaluation" and request.accept:
            assignment = Assignment(
                revision=revision,
                kind="accept",
                command=request.accept,
                vetted=request.is_vetted,
                follows=request.waiter,
            )
            self._create_task(request, request.initiator, assignment)
        elif request.turn == "initiator" and request.waiter:
            request.mover = "agent"
            request.assignee = TaskReference(request.initiator, request.waiter)
            self._notify_task(request, request.assignee, revision_number=request.move)
        elif not self._is_agent_turn(request):
            request.mover = "person"
        elif formatting.is_change_due(request):
            self._create_task(request, request.turn_of, Assignment(revision, "work", follows=request.last_writer_id))
        else:
            self._create_task(request, request.turn_of, Assignment(revision, "think"))

    def _is_agent_turn(self, request: WorkRequest) -> bool:
        """Return whether a model, rather than the user, submits the next step."""
        agent = self._directory.agents.get(request.turn_of)
        if agent is None:
            return False
        if request.turn == "initiator":
            return request.channel == "agent"
        return request.turn == "owner" or agent.settings.requests == "agent"

    def _find_product_owner(self, request: WorkRequest) -> str | None:
        """Return the id of the agent that makes the pending decision, or None if the user makes it.

        A party to the request is never chosen, and no agent is asked twice. The initiator's catalog peers come first.
        """
        assert request.block
        peers = self._access_control.get_catalog_peers(request.initiator)
        candidates = [
            agent
            for agent in self._directory.agents.values()
            if agent.settings.product_owner and agent.id not in (request.initiator, request.to)
        ]
        owner = max(candidates, key=lambda agent: agent.id in peers, default=None)
        if not owner or request.failures or request.block.kind in ("budget", *owner.settings.reserve):
            return None
        return owner.id

    def _block_if_over_budget(self, request: WorkRequest) -> None:
        if request.move > request.move_limit:
            question = f"The request has changed hands {request.move} times."
        elif (token_count := self._store.get_token_usage(request.tree)) >= request.token_limit:
            question = f"The request and those around it have used {token_count:,} tokens."
        else:
            return
        state_machine.block_request(request, "budget", question, [state_machine.CONTINUE])

    def _create_task(self, request: WorkRequest, agent_id: str, assignment: Assignment) -> None:
        """Make a new task of `agent_id` the assignee, and queue the message that creates it."""
        task_id = generate_id()
        uses_model = assignment.kind in ("work", "think")
        request.mover = "agent" if uses_model else "host"
        request.assignee = TaskReference(agent_id, task_id)
        request.tasks.append(TaskReference(agent_id, task_id))
        assignment.topic = f"{request.title}\n{request.goal[:_MAX_TOPIC_GOAL_LENGTH]}"
        assignment.tokens = max(1, request.token_limit - self._store.get_token_usage(request.tree))
        if assignment.kind != "think":
            exporting_task_id = request.measured_by if assignment.kind == "accept" else task_id
            assignment.delivery = self._get_delivery_path(request, exporting_task_id)
        if uses_model:
            text = self._format_prompt(request, include_instruction=True)
        else:
            verb = "Evaluate" if assignment.kind == "accept" else "Check"
            text = f"{verb} the delivery of request {request.id}."
        sender = request.to if agent_id == request.initiator else request.initiator
        message = CreateAssignedTask(
            task=task_id,
            sender=sender,
            text=text,
            assignment=assignment,
            provider_workspace=self._get_provider_workspace(request, agent_id),
        )
        self._store.enqueue_message(agent_id, message)

    def _get_provider_workspace(self, request: WorkRequest, agent_id: str) -> str:
        """Return the recipient's workspace if `agent_id` has ordered a change there; otherwise an empty string."""
        provider = self._directory.agents.get(request.to)
        if provider and agent_id == request.initiator and request.type in CHANGE_REQUEST_TYPES:
            return str(provider.workspace)
        return ""

    def _get_delivery_path(self, request: WorkRequest, task_id: str) -> str:
        """Return the directory for the task's copy of its delivered tree; empty if no acceptance command needs one.

        It is in the initiator's state directory, which the initiator's sandbox can read. Each task has its own
        directory, so that a superseded task cannot overwrite another's copy.
        """
        initiator = self._directory.agents.get(request.initiator)
        if not request.accept or initiator is None:
            return ""
        agent_directory = self._paths.get_agent_directory(initiator.id, initiator.workspace)
        return str(agent_directory / DELIVERIES_DIRECTORY / request.id / task_id)

    def _notify_task(
        self, request: WorkRequest, task: TaskReference, *, revision_number: int | None = None, has_ended: bool = False
    ) -> None:
        """Queue an update for `task`. With `revision_number`, the task must submit a step on that revision."""
        message = NotifyTask(
            task=task.id,
            key=generate_id(),
            request=request.id,
            text=self._format_prompt(request, include_instruction=revision_number is not None),
            move=revision_number,
            ended=has_ended,
            provider_workspace=self._get_provider_workspace(request, task.agent),
        )
        self._store.enqueue_message(task.agent, message)

    def _format_prompt(self, request: WorkRequest, *, include_instruction: bool) -> str:
        history = self._store.get_history(request, formatting.MAX_PROMPT_HISTORY_COUNT)
        return formatting.format_prompt(request, history, include_instruction=include_instruction)
