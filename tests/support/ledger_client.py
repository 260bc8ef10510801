"""Calls the request ledger of a real host through its control socket."""

import msgspec

from yak.cli.client.connection import ControlClient
from yak.wire.models import work_requests
from yak.wire.protocol import ledger_commands
from yak.wire.state.paths import HostPaths


class LedgerClient:
    """Creates, advances and reads work requests. Requests are passed and returned in their JSON form."""

    def __init__(self, host):
        self._paths = HostPaths.locate(None, None, host.env)

    def call(self, command):
        """Send `command` on a new connection and return the result."""
        with ControlClient(self._paths) as client:
            return client.call(command, object)

    def create_request(self, initiator, to, type="change", **fields):
        """Open a request from agent `initiator` to agent `to`. `fields` add or replace fields of the draft."""
        draft = msgspec.convert(
            {"to": to, "type": type, "title": "A title", "goal": "A goal"} | fields, work_requests.WorkRequestDraft
        )
        return self.call(ledger_commands.CreateRequest(initiator, draft))

    def submit_step(self, request, agent_id, step_name, text="", **fields):
        """Submit a step on behalf of `agent_id`, or of the owner if that is empty, and return the request."""
        step = work_requests.RequestStep(step_name, text, **fields)
        return self.call(ledger_commands.SubmitStep(request["id"], step, agent_id))

    def get_request(self, request):
        """Fetch the current version of `request`, with its history and children."""
        return self.call(ledger_commands.GetRequest(request["id"]))

    def wait_for_request(self, request):
        """Wait up to 60 seconds for `request` to end or to need input, and return it."""
        return self.call(ledger_commands.WaitForRequest(request["id"], 60))

    def list_requests(self, agent_id):
        """Return the requests in which `agent_id` takes part, including those that have ended."""
        return self.call(ledger_commands.ListRequests(agent_id, ended=True))


def list_steps(request_tree):
    """Return the names of the steps in the history of `request_tree`, oldest first."""
    return [entry["step"] for entry in request_tree["history"]]
