"""A2A's calls as the bytes of an HTTP request, in each binding."""

from typing import override

from bench.load import build_get_request, build_post_request
from tests.support.host import build_message


class RestBinding:
    """Builds A2A 1.0 requests for HTTP+JSON."""

    name = "HTTP+JSON"
    completed = "TASK_STATE_COMPLETED"

    def __init__(self, port: int, base: str = "/agents/{}") -> None:
        self.port = port
        self._format_base_path = base.format

    def build_send(self, agent: str, text: str, *, stream: bool = False, **fields: str) -> bytes:
        """Return a request that sends `text` to `agent`. `fields` are added to the message."""
        path = f"{self._format_base_path(agent)}/message:{'stream' if stream else 'send'}"
        return build_post_request(self.port, path, {"message": build_message(text, **fields)})

    def build_get_task(self, agent: str, task: str) -> bytes:
        """Return a request that gets `task`."""
        return build_get_request(self.port, f"{self._format_base_path(agent)}/tasks/{task}")

    def build_subscribe(self, agent: str, task: str) -> bytes:
        """Return a request that subscribes to `task`."""
        return self.build_get_task(agent, f"{task}:subscribe")

    def build_list_tasks(self, agent: str) -> bytes | None:
        """Return a request that lists the tasks of `agent`, or None if the binding has no such method."""
        return build_get_request(self.port, f"{self._format_base_path(agent)}/tasks")


class JsonRpcBinding(RestBinding):
    """Builds A2A 1.0 requests for JSON-RPC."""

    name = "JSON-RPC"
    version = "1.0"

    @override
    def build_send(self, agent: str, text: str, *, stream: bool = False) -> bytes:
        return self._build_call(agent, "SendStreamingMessage" if stream else "SendMessage", message=build_message(text))

    @override
    def build_get_task(self, agent: str, task: str) -> bytes:
        return self._build_call(agent, "GetTask", id=task)

    @override
    def build_subscribe(self, agent: str, task: str) -> bytes:
        return self._build_call(agent, "SubscribeToTask", id=task)

    @override
    def build_list_tasks(self, agent: str) -> bytes | None:
        return self._build_call(agent, "ListTasks")

    def _build_call(self, agent: str, method: str, **params: object) -> bytes:
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return build_post_request(self.port, f"{self._format_base_path(agent)}/a2a", call, self.version)


class LegacyBinding(JsonRpcBinding):
    """Builds A2A 0.3 requests for JSON-RPC."""

    name = "0.3"
    version = "0.3"
    completed = '"completed"'

    @override
    def build_send(self, agent: str, text: str, *, stream: bool = False) -> bytes:
        message = build_message(text) | {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}
        return self._build_call(agent, "message/stream" if stream else "message/send", message=message)

    @override
    def build_get_task(self, agent: str, task: str) -> bytes:
        return self._build_call(agent, "tasks/get", id=task)

    @override
    def build_subscribe(self, agent: str, task: str) -> bytes:
        return self._build_call(agent, "tasks/resubscribe", id=task)

    @override
    def build_list_tasks(self, agent: str) -> None:
        """Return None, because 0.3 has no such method."""


BINDINGS = (RestBinding, JsonRpcBinding, LegacyBinding)
