"""Handles the requests of MCP servers that need a person: elicitation and OAuth sign-in."""

import asyncio
import logging
from collections import deque

from copilot import CopilotSession, rpc
from copilot import session_events as events

from yak.actors.backends.base import ElicitationResponse, TurnListener, TurnPaused
from yak.actors.backends.copilot.sdk.sdk_compat import JsonRpcError
from yak.actors.backends.mcp_failures import ProblemReporter, describe_failed_server
from yak.wire.errors import ErrorCode, YakError

log = logging.getLogger(__name__)

_SIGN_IN_SUCCESS_TEXT = "You are signed in, and the task goes on. You can close this page."
_POLL_INTERVAL_SECONDS = 0.05
_MAX_POLL_COUNT = 600
_TIMEOUT_ERROR_TEXT = "MCP error -32001"


class McpAuthExpired(TurnPaused):
    """An MCP server rejected its token. The turn ends as for a pause, and continues after a sign-in."""

    def __init__(self, server: str) -> None:
        self.server = server


class McpServerHandler:
    """Tracks the tool calls, elicitations and connection status of the MCP servers during one turn."""

    def __init__(self, session: CopilotSession, listener: TurnListener) -> None:
        self.has_servers = True
        """False once `sign_in` has found that the session has no MCP servers."""
        self._errors_by_server: dict[str, str] = {}
        self._session = session
        self._listener = listener
        self._servers_by_call_id: dict[str, str] = {}
        """The server of each MCP tool call that is running."""
        self._unanswered_requests: deque[events.ElicitationRequestedData] = deque()
        self._open_elicitations: dict[str, tuple[str, asyncio.Event]] = {}
        """The server of each open elicitation, and an event that is set when the server withdraws it."""
        self._timed_out_servers: set[str] = set()
        self._status_queues: dict[str, asyncio.Queue[events.SessionMcpServerStatusChangedData]] = {}

    def handle_event(self, event: events.SessionEvent) -> None:
        """Update the tracked calls, elicitations and statuses from `event`."""
        match data := event.data:
            case events.ToolExecutionStartData() if server := data.mcp_config_server_name or data.mcp_server_name:
                self._servers_by_call_id[data.tool_call_id] = server
            case events.ToolExecutionCompleteData() if server := self._servers_by_call_id.pop(data.tool_call_id, None):
                self._withdraw_elicitations(server, data)
            case events.ElicitationRequestedData():
                self._unanswered_requests.append(data)
                self._open_elicitations[data.request_id] = (data.elicitation_source or "", asyncio.Event())
            case events.ElicitationCompletedData() if data.request_id in self._open_elicitations:
                _, withdrawn = self._open_elicitations.pop(data.request_id)
                withdrawn.set()
            case events.SessionMcpServerStatusChangedData() if status_queue := self._status_queues.get(
                data.server_name
            ):
                status_queue.put_nowait(data)

    async def answer_elicitation(self) -> ElicitationResponse:
        """Return the listener's response to the oldest elicitation, or `cancel` if the server withdraws it.

        Raise `YakError` if the server's tool call times out first. The request comes from the session's events, since
        the argument of the SDK's callback is not enough to detect a withdrawal.
        """
        request = self._unanswered_requests.popleft() if self._unanswered_requests else None
        if not request or request.request_id not in self._open_elicitations:
            return ElicitationResponse("cancel")
        server, withdrawn = self._open_elicitations[request.request_id]
        question = "\n".join(filter(None, [request.message, request.url]))
        schema = request.requested_schema.to_dict() if request.requested_schema else None
        response_task = asyncio.create_task(self._listener.request_elicitation(server, question, schema))
        withdrawal_task = asyncio.create_task(withdrawn.wait())
        try:
            await asyncio.wait([response_task, withdrawal_task], return_when=asyncio.FIRST_COMPLETED)
            if server in self._timed_out_servers:
                message = f"Nobody answered the MCP server {server} before its call timed out."
                raise YakError(
                    ErrorCode.TIMED_OUT, f'{message} `"timeout": 660000` in its declaration allows ten minutes.'
                )
            return response_task.result() if response_task.done() else ElicitationResponse("cancel")
        finally:
            response_task.cancel()
            withdrawal_task.cancel()

    async def sign_in(self, expired_server: str | None) -> None:
        """Sign in to `expired_server` and to every server that needs authentication. Raise `YakError` on failure.

        The runtime receives the browser's redirect on loopback, and stores the token.
        """
        for server in dict.fromkeys(filter(None, [expired_server, *await self._list_unauthenticated_servers()])):
            request = rpc.MCPOauthLoginRequest(
                server, _SIGN_IN_SUCCESS_TEXT, client_name="yakd", force_reauth=server == expired_server
            )
            try:
                url = (await self._session.rpc.mcp.oauth.login(request)).authorization_url
            except JsonRpcError as error:
                if server == expired_server:
                    message = f"The MCP server {server} refuses access and offers no sign-in. Check its settings."
                    raise YakError(ErrorCode.WORK_FAILED, message) from error
                self._listener.report_progress(f"Going on without the MCP server {server}, which offers no sign-in")
                continue
            if url:
                self._status_queues[server] = asyncio.Queue()
                with self._listener.show_sign_in_url(server, url):
                    while (status := (await self._status_queues[server].get()).status.value) not in (
                        "connected",
                        "failed",
                    ):
                        pass
                if status == "failed":
                    message = f"The sign-in to the MCP server {server} failed. Send the message again for a new link."
                    raise YakError(ErrorCode.WORK_FAILED, message)

    def report_failed_servers(self, reporter: ProblemReporter) -> None:
        """Pass the session's `reporter` each server that `sign_in` has found failed, and log the cause of a new one."""
        for server, error in sorted(self._errors_by_server.items()):
            problem = describe_failed_server(server, "`yakctl logs` has the cause.")
            if reporter.report_problem(problem, self._listener.report_progress):
                log.warning("The MCP server %r did not start: %s", server, error)

    def _withdraw_elicitations(self, server: str, completion: events.ToolExecutionCompleteData) -> None:
        """Withdraw the open elicitations of `server` if `completion` has ended its last tool call."""
        for requesting_server, withdrawn in self._open_elicitations.values():
            if requesting_server == server and server not in self._servers_by_call_id.values():
                if completion.error and _TIMEOUT_ERROR_TEXT in completion.error.message:
                    self._timed_out_servers.add(server)
                withdrawn.set()

    async def _list_unauthenticated_servers(self) -> list[str]:
        """Return the servers in `needs-auth` in two consecutive polls, since a connecting server passes through it."""
        previous_names: list[str] = []
        for _ in range(_MAX_POLL_COUNT):
            servers = (await self._session.rpc.mcp.list()).servers
            self.has_servers = bool(servers)
            self._errors_by_server = {
                server.name: server.error or "no cause" for server in servers if server.status.value == "failed"
            }
            names = [server.name for server in servers if server.status.value == "needs-auth"]
            if names == previous_names and all(server.status.value != "pending" for server in servers):
                break
            previous_names = names
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return previous_names
