"""A request workflow with a real store and registry but no actors: the test sends their reports."""

from msgspec import convert

from yak.supervisor.dependencies.graph import DependencyGraph
from yak.supervisor.ledger.access_control import AccessControl
from yak.supervisor.ledger.state_machine import get_agent_for_role
from yak.supervisor.ledger.store import LEDGER_FILE, LedgerStore
from yak.supervisor.ledger.task_reports import TaskReportHandler
from yak.supervisor.ledger.workflow import RequestWorkflow, StepAuthor
from yak.supervisor.registry.registry import AgentRegistry
from yak.wire.a2a.types import TaskState
from yak.wire.models.receipts import Receipt, TaskUsage
from yak.wire.models.work_requests import RequestStep, WorkRequestDraft
from yak.wire.protocol.ledger_messages import RequestRevision, TaskReport
from yak.wire.state.paths import HostPaths


def build_receipt(verdict):
    return Receipt(files=[], checks=[], repairs=0, usage=TaskUsage(), verdict=verdict, reasons=[])


class LedgerFixture:
    def __init__(self, root):
        self.root = root
        self.paths = HostPaths.locate(None, None, {"YAK_HOME": str(root / "state"), "HOME": str(root)})
        self.paths.state_directory.mkdir(exist_ok=True)
        self.registry = AgentRegistry(self.paths, {})
        self.store = LedgerStore(self.paths.state_directory / LEDGER_FILE)
        self.access_control = AccessControl(self.store, self.registry)
        self.graph = DependencyGraph(self.registry, self.store, self.paths.state_directory)
        self.workflow = RequestWorkflow(self.store, self.access_control, self.registry, self.graph, self.paths)

    def add_agent(self, name, **settings):
        (self.root / name).mkdir(exist_ok=True)
        self.registry.add(self.root / name, name, "shop", settings)

    def open_request(self, initiator="app", task="", **fields):
        draft = convert(
            {"to": "lib", "type": "change", "title": "A title", "goal": "A goal"} | fields, WorkRequestDraft
        )
        with self.store.open_transaction():
            return self.workflow.open_request(draft, StepAuthor(initiator, "agent" if task else "person", task)).id

    def apply_step(self, request_id, role, name, text="", channel="person", **fields):
        with self.store.open_transaction():
            request = self.store.get_request(request_id)
            self.workflow.apply_step(
                request, RequestStep(name, text, **fields), role, StepAuthor(get_agent_for_role(request, role), channel)
            )
        return request

    def build_report(self, request_id, state=TaskState.COMPLETED, **fields):
        """Return the arguments of `apply_report` for the current assignee ending in `state`."""
        request = self.store.get_request(request_id)
        return (
            request.assignee.agent,
            request.assignee.id,
            TaskReport([RequestRevision(request_id, request.move)], state, "Done.", **fields),
        )

    def apply_report(self, agent, task, report):
        with self.store.open_transaction():
            TaskReportHandler(self.store, self.workflow).apply_report(agent, task, report)

    def finish_assignment(self, request_id, *state, **fields):
        self.apply_report(*self.build_report(request_id, *state, **fields))
        return self.store.get_request(request_id)

    def pop_messages(self, agent):
        messages = []
        with self.store.open_transaction():
            for sequence_number, message in self.store.list_messages(agent):
                self.store.delete_message(sequence_number)
                messages.append(message)
        return messages

    def close(self):
        self.store.close()
        self.registry.close()
