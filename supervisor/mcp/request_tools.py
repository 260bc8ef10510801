"""The MCP tools for requests between repositories."""

from typing import Annotated, Literal

from mcp.server.mcpserver import Context
from pydantic import Field

from yak.supervisor.mcp import results
from yak.supervisor.mcp.host_client import HostClient
from yak.supervisor.mcp.parameters import DEFAULT_WAIT_SECONDS, Offset, OptionalAgentId, RequestId, WaitSeconds
from yak.supervisor.mcp.progress import ProgressReporter
from yak.supervisor.mcp.size_limits import ToolResult, format_page
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.work_requests import (
    RequestStep,
    RequestType,
    WorkRequest,
    WorkRequestDraft,
    WorkRequestTree,
    find_blockers,
    validate_fields,
)
from yak.wire.protocol import ledger_commands
from yak.wire.protocol.control import ControlCommand, ListInbox

AgentStepName = Literal[
    "discuss", "propose", "accept", "deliver", "evaluate", "decline", "withdraw", "reassign", "escalate"
]
"""The steps that a request's sender or recipient may submit. Only a person may submit `decide`."""
_MAX_REQUEST_COUNT = 1000


class RequestTools:
    """Each public method is a tool. Its parameter names and its docstring, the tool's description, are public."""

    def __init__(self, client: HostClient) -> None:
        self._client = client

    async def create_request(
        self,
        title: str,
        goal: Annotated[str, Field(description="What is needed and why, not how.")],
        to: Annotated[str, Field(description="The recipient. Empty for a decision, or a notice to all.")] = "",
        agent: OptionalAgentId = None,
        type: RequestType = "task",
        constraints: str = "",
        acceptance: Annotated[str, Field(description="The criteria, in words.")] = "",
        accept: Annotated[
            str,
            Field(
                description="A command that tests each delivery. It runs in the sender's workspace, under its policy, "
                "with the delivered tree in $YAK_DELIVERY."
            ),
        ] = "",
        options: Annotated[list[str] | None, Field(description="The alternatives, for a decision.")] = None,
        priority: Literal["low", "normal", "high"] = "normal",
    ) -> ToolResult:
        """Order work from another repository on behalf of `agent`.

        Unlike run, it is recorded, may be discussed, and goes on in rounds until a delivery is accepted. Returns at
        once: then call wait_request.
        """
        draft = validate_fields(
            WorkRequestDraft,
            to=to,
            type=type,
            title=title,
            goal=goal,
            constraints=constraints,
            acceptance=acceptance,
            accept=accept,
            options=options,
            priority=priority,
        )
        agent_id = agent or await self._client.get_default_agent_id()
        request = await self._client.call(ledger_commands.CreateRequest(agent_id, draft), WorkRequest)
        return results.format_request(request)

    async def submit_step(
        self,
        id: RequestId,
        step: AgentStepName,
        *,
        agent: OptionalAgentId = None,
        text: str = "",
        passed: Annotated[bool | None, Field(description="For evaluate.")] = None,
        option: Annotated[str, Field(description="For accept.")] = "",
        options: Annotated[list[str] | None, Field(description="For propose and escalate.")] = None,
        breaking: Annotated[bool, Field(description="For propose: it would break consumers.")] = False,
        to: Annotated[str, Field(description="For reassign.")] = "",
        move: Annotated[
            int | None, Field(ge=0, description="Refuse the step if the request is past this move.")
        ] = None,
    ) -> ToolResult:
        """Take a step in a request on behalf of `agent`, one of its two sides.

        The recipient may propose, deliver or decline; the sender may accept a proposal, evaluate a delivery or
        withdraw; both may discuss, or escalate to the user. Only the user decides a blocked request.
        """
        request_step = validate_fields(
            RequestStep, name=step, text=text, passed=passed, option=option, options=options, breaking=breaking, to=to
        )
        await self._client.check_agent_exists(agent)
        agent_id = agent or await self._client.get_default_agent_id()
        command = ledger_commands.SubmitStep(id, request_step, agent_id, move=move)
        return results.format_request(await self._client.call(command, WorkRequest))

    async def show_request(self, id: RequestId) -> ToolResult:
        """Show a request: its goal, whose turn it is, its latest steps and delivery, and the requests below it."""
        return await self._fetch_request_tree(ledger_commands.GetRequest(id))

    async def list_requests(
        self,
        *,
        text: Annotated[str, Field(description="Search for these words, in ended requests too.")] = "",
        agent: Annotated[str | None, Field(description="Only those from or to this agent.")] = None,
        ended: Annotated[bool, Field(description="Include those that have ended.")] = False,
        offset: Offset = 0,
    ) -> ToolResult:
        """List the open requests, latest first, or search all for what was asked and decided before."""
        await self._client.check_agent_exists(agent)
        command: ControlCommand
        if text.strip():
            command = validate_fields(ledger_commands.SearchRequests, text=text, limit=_MAX_REQUEST_COUNT)
        else:
            command = ledger_commands.ListRequests(agent or "", ended, _MAX_REQUEST_COUNT)
        requests = await self._client.call(command, list[WorkRequest])
        if agent is not None:
            requests = [request for request in requests if agent in (request.initiator, request.to)]
        return format_page("requests", requests, results.format_request_summary, offset)

    async def wait_for_request(
        self, id: RequestId, context: Context, wait_seconds: WaitSeconds = DEFAULT_WAIT_SECONDS
    ) -> ToolResult:
        """Wait until a request has ended, or needs you or the user, and show it. Safe to repeat."""
        reporter = ProgressReporter(context, wait_seconds)
        reporter.set_message(f"Waiting for the request {id}.")

        async def wait_until_deadline() -> ToolResult:
            try:
                return await self._fetch_request_tree(ledger_commands.WaitForRequest(id, reporter.remaining_seconds))
            except YakError as error:
                if error.error_code is not ErrorCode.TIMED_OUT:
                    raise
            return await self.show_request(id)

        return await reporter.run_with_progress(reporter.retry_while_unavailable(wait_until_deadline))

    async def _fetch_request_tree(
        self, command: ledger_commands.GetRequest | ledger_commands.WaitForRequest
    ) -> ToolResult:
        tree = await self._client.call(command, WorkRequestTree)
        inbox_entries = await self._client.call(ListInbox(), list[InboxEntry])
        return results.format_request_tree(tree, find_blockers([tree], inbox_entries))
