"""An MCP server on stdio, which writes its pid to the file named by its first argument.

The tools `greet` and `list`, which is read-only, return immediately.
The tool `order` elicits a size and returns the response.
SIGUSR1 cancels all pending elicitations.
"""

import json
import os
import signal
import sys
from pathlib import Path

ELICITATION_SCHEMA = {
    "type": "object",
    "properties": {"size": {"type": "string", "enum": ["small", "large"]}},
    "required": ["size"],
}
_TOOLS = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in ("greet", "order")]
_TOOLS.append({"name": "list", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}})


def text(content):
    """Return a tool result that consists of the text `content`."""
    return {"content": [{"type": "text", "text": content}]}


RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "greeter", "version": "1"},
    },
    "tools/list": {"tools": _TOOLS},
    "tools/call": text("greetings from MCP"),
}


def build_declaration(pid_file):
    """Return the `.mcp.json` entry that starts this server and makes it write its pid to `pid_file`."""
    return {"type": "local", "command": sys.executable, "args": [__file__, str(pid_file)], "tools": ["*"]}


def build_response(request):
    """Return the JSON-RPC response to `request`: a fixed result, or an error for an unknown method."""
    result = RESULTS.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": request["id"], **reply}


def _send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def serve():
    """Handle JSON-RPC messages from stdin until it is closed."""
    call_ids_by_elicitation = {}

    def cancel_elicitations(*_):
        while call_ids_by_elicitation:
            elicitation_id, call_id = call_ids_by_elicitation.popitem()
            _send_message(method="notifications/cancelled", params={"requestId": elicitation_id})
            _send_message(id=call_id, result=text("gave up"))

    signal.signal(signal.SIGUSR1, cancel_elicitations)
    for message in map(json.loads, sys.stdin):
        if "method" not in message:
            if message["id"] in call_ids_by_elicitation:
                call_id = call_ids_by_elicitation.pop(message["id"])
                _send_message(id=call_id, result=text(json.dumps(message.get("result"))))
        elif message.get("params", {}).get("name") == "order":
            Path(sys.argv[1]).write_text(str(os.getpid()))
            elicitation_id = f"size-{message['id']}"
            call_ids_by_elicitation[elicitation_id] = message["id"]
            _send_message(
                id=elicitation_id,
                method="elicitation/create",
                params={"message": "Which size?", "requestedSchema": ELICITATION_SCHEMA},
            )
        elif "id" in message:
            _send_message(**build_response(message))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(str(os.getpid()))
    serve()
