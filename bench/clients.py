"""A client for each interface."""

import itertools
import subprocess
from contextlib import ExitStack, closing
from typing import NamedTuple, override

from msgspec import json

from bench.bindings import RestBinding
from bench.load import KeepAliveConnection, build_get_request, build_post_request
from bench.timing import Operation, require_output
from tests.support.host import BIN_DIRECTORY, HostProcess


class Invocation(NamedTuple):
    """How each interface invokes one feature. An interface whose field is empty lacks the feature."""

    yakctl_arguments: list[str]
    slash_command: tuple[str, str] | None = None
    """The agent and the text, for A2A."""
    mcp_call: tuple[str, dict[str, object]] | None = None
    """The tool and its arguments."""
    page: tuple[str, str] | None = None
    """The dashboard's route, and the selector of the result. Without it, the dashboard sends `slash_command`."""


class Client:
    """Each method prepares an operation to time, or returns None if the interface lacks the feature."""

    name: str

    def send(self, agent: str, text: str) -> Operation:
        """Prepare to send `text` and wait for the task's whole answer."""
        raise NotImplementedError

    def send_command(self, agent: str, text: str) -> Operation:
        """Prepare to send the slash command `text`."""
        return self.send(agent, text)

    def search(self, agent: str, words: str) -> Operation:
        """Prepare to search the workspace of `agent` for `words`."""
        return self.send_command(agent, f"/search {words}")

    def undo(self, agent: str) -> Operation:
        """Prepare to undo the latest task of `agent`."""
        return self.send_command(agent, "/undo")

    def stream(self, agent: str, text: str) -> Operation:
        """Prepare to send `text` and read the streamed answer."""
        return self.send(agent, text)

    def get_task(self, agent: str, task: str) -> Operation:
        """Prepare to get `task`."""
        raise NotImplementedError

    def list_tasks(self, agent: str) -> Operation | None:
        """Prepare to list the latest tasks of `agent`."""
        return None

    def list_agents(self) -> Operation | None:
        """Prepare to list the agents."""
        return None

    def list_requests(self) -> Operation | None:
        """Prepare to list the work requests."""
        return None

    def prepare_invocation(self, invocation: Invocation) -> Operation | None:
        """Prepare this interface's form of `invocation`."""
        return self.send_command(*invocation.slash_command) if invocation.slash_command else None


class A2aClient(Client):
    """Calls the host through one A2A binding."""

    def __init__(self, exit_stack: ExitStack, binding: RestBinding) -> None:
        self.name = binding.name
        self._binding = binding
        self._completed = binding.completed
        self._connection = exit_stack.enter_context(closing(KeepAliveConnection(binding.port)))

    @override
    def send(self, agent: str, text: str) -> Operation:
        return require_output(self._completed, self.send_command(agent, text))

    @override
    def send_command(self, agent: str, text: str) -> Operation:
        return self._connection.prepare_call(self._binding.build_send(agent, text))

    @override
    def stream(self, agent: str, text: str) -> Operation:
        return require_output(
            self._completed, self._connection.prepare_call(self._binding.build_send(agent, text, stream=True))
        )

    @override
    def get_task(self, agent: str, task: str) -> Operation:
        return self._connection.prepare_call(self._binding.build_get_task(agent, task))

    @override
    def list_tasks(self, agent: str) -> Operation | None:
        request = self._binding.build_list_tasks(agent)
        return self._connection.prepare_call(request) if request else None

    @override
    def list_agents(self) -> Operation | None:
        return (
            self._connection.prepare_call(build_get_request(self._binding.port, "/catalog"))
            if type(self._binding) is RestBinding
            else None
        )


class _McpClient(Client):
    _ids = itertools.count(1)

    @override
    def send(self, agent: str, text: str) -> Operation:
        return self._prepare_tool_call("run", agent=agent, text=text)

    @override
    def search(self, agent: str, words: str) -> Operation:
        return self._prepare_tool_call("search", agent=agent, text=words)

    @override
    def get_task(self, agent: str, task: str) -> Operation:
        return self._prepare_tool_call("follow_task", agent=agent, task=task)

    @override
    def list_agents(self) -> Operation:
        return self._prepare_tool_call("list_agents")

    @override
    def list_requests(self) -> Operation:
        return self._prepare_tool_call("list_requests")

    @override
    def prepare_invocation(self, invocation: Invocation) -> Operation | None:
        if invocation.mcp_call is None:
            return None
        tool, arguments = invocation.mcp_call
        return self._prepare_tool_call(tool, **arguments)

    def _prepare_tool_call(self, name: str, /, **arguments: object) -> Operation:
        return require_output('"isError":false', self._prepare_request("tools/call", name=name, arguments=arguments))

    def _prepare_request(self, method: str, **params: object) -> Operation:
        return self._prepare_transfer({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params})

    def _prepare_transfer(self, call: object) -> Operation:
        raise NotImplementedError


class McpHttpClient(_McpClient):
    """Calls the MCP tools over streamable HTTP."""

    name = "MCP, HTTP"

    def __init__(self, exit_stack: ExitStack, host: HostProcess) -> None:
        self._port = host.port
        self._connection = exit_stack.enter_context(closing(KeepAliveConnection(host.port)))

    def _prepare_transfer(self, call: object) -> Operation:
        return self._connection.prepare_call(build_post_request(self._port, "/mcp", call))


class McpStdioClient(_McpClient):
    """Calls the MCP tools through `yakctl mcp`."""

    name = "MCP, stdio"

    def __init__(self, exit_stack: ExitStack, host: HostProcess) -> None:
        pipe = subprocess.PIPE
        self._server = exit_stack.enter_context(
            subprocess.Popen([BIN_DIRECTORY / "yakctl", "mcp"], env=host.env, cwd=host.root, stdin=pipe, stdout=pipe)
        )
        client = {"name": "bench", "version": "1"}
        self._prepare_request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)()
        self._write_line(json.encode({"jsonrpc": "2.0", "method": "notifications/initialized"}))

    def _prepare_transfer(self, call: object) -> Operation:
        line = json.encode(call)

        def operation() -> str:
            self._write_line(line)
            return self._server.stdout.readline().decode()

        return operation

    def _write_line(self, line: bytes) -> None:
        self._server.stdin.write(line + b"\n")
        self._server.stdin.flush()


class YakctlClient(Client):
    """The whole process, with the output that a person gets through a pipe."""

    name = "`yakctl`"

    def __init__(self, host: HostProcess) -> None:
        self._host = host

    @override
    def send(self, agent: str, text: str) -> Operation:
        return self._prepare_command("run", "-a", agent, "-", stdin=text)

    @override
    def search(self, agent: str, words: str) -> Operation:
        return self._prepare_command("search", "-a", agent, words)

    @override
    def undo(self, agent: str) -> Operation:
        return self._prepare_command("undo", "-a", agent)

    @override
    def get_task(self, agent: str, task: str) -> Operation:
        return self._prepare_command("show", "-a", agent, task)

    @override
    def list_tasks(self, agent: str) -> Operation:
        return self._prepare_command("tasks", "-a", agent)

    @override
    def list_agents(self) -> Operation:
        return self._prepare_command("list")

    @override
    def list_requests(self) -> Operation:
        return self._prepare_command("request", "list")

    @override
    def prepare_invocation(self, invocation: Invocation) -> Operation:
        return self._prepare_command(*invocation.yakctl_arguments)

    def _prepare_command(self, *arguments: str, stdin: str = "") -> Operation:
        return lambda: self._host.run_program("yakctl", *arguments, input=stdin).stdout
