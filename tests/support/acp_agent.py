"""A small coding agent on the protocol's own SDK, which calls the scripted model.

    python acp_agent.py MODEL_URL [--ask] [--restore load|resume|none] [--no-compact]

Without `--ask` it reports each tool call and runs it at once. It keeps its sessions in the home directory.
"""

import argparse
import asyncio
import gc
import json
import os
import sys
import uuid
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

lazy import acp
lazy import httpx
lazy import pydantic
lazy from acp import schema

COST_PER_REQUEST = 0.25
_KINDS = {"bash": "execute", "create": "edit", "edit": "edit", "view": "read"}


def _build_text(text):
    return schema.TextContentBlock(type="text", text=text)


def _describe_call(call_id, name, arguments):
    fields = {"tool_call_id": call_id, "title": name, "kind": _KINDS.get(name, "other"), "raw_input": arguments}
    if path := arguments.get("path"):
        fields["locations"] = [schema.ToolCallLocation(path=os.path.abspath(path))]
    if fields["kind"] == "edit":
        new_text = arguments.get("file_text", arguments.get("new_str"))
        change = {"path": os.path.abspath(path), "old_text": arguments.get("old_str"), "new_text": new_text}
        fields["content"] = [schema.FileEditToolCallContent(type="diff", **change)]
    return fields


class ScriptedAgent:
    def __init__(self, options):
        self._options = options
        self._http = httpx.AsyncClient(timeout=None, verify=False, trust_env=False)
        self._turn = None

    def on_connect(self, client):
        self._client = client

    async def initialize(self, protocol_version, **_):
        capabilities = {
            "loadSession": self._options.restore == "load",
            "promptCapabilities": {"image": True},
            "sessionCapabilities": {"resume": {}} if self._options.restore == "resume" else {},
        }
        return schema.InitializeResponse.model_validate({"protocolVersion": 1, "agentCapabilities": capabilities})

    async def new_session(self, cwd, mcp_servers=None, **_):
        self._id = uuid.uuid4().hex
        self._state = {"messages": [], "cost": 0}
        await self._open_session(mcp_servers)
        return schema.NewSessionResponse(session_id=self._id)

    async def resume_session(self, session_id, cwd, mcp_servers=None, **_):
        self._id = session_id
        if not self._state_path.exists():
            raise acp.RequestError.resource_not_found(session_id)
        self._state = json.loads(self._state_path.read_text())
        await self._open_session(mcp_servers)
        return schema.ResumeSessionResponse()

    async def load_session(self, cwd, session_id, mcp_servers=None, **_):
        await self.resume_session(session_id, cwd, mcp_servers)
        for message in self._state["messages"]:
            await self._send_text(message["content"])
        return schema.LoadSessionResponse()

    async def prompt(self, session_id, prompt, **_):
        text = "".join(block.text if block.type == "text" else f"<{block.mime_type}>" for block in prompt)
        if text == "/compact":
            self._state["messages"] = []
            await self._send_usage()
            return schema.PromptResponse(stop_reason="end_turn")
        self._turn = asyncio.create_task(self._run_turn(text))
        await asyncio.wait([self._turn])
        stop_reason = "cancelled" if self._turn.cancelled() else self._turn.result()
        return schema.PromptResponse(stop_reason=stop_reason)

    async def cancel(self, session_id, **_):
        """Stop the turn, but not its commands, which the client must then kill."""
        if self._turn:
            self._turn.cancel()

    @property
    def _state_path(self):
        return Path.home() / f"acp-session-{self._id}.json"

    async def _open_session(self, mcp_servers):
        (self._server,) = mcp_servers
        commands = [] if self._options.no_compact else [schema.AvailableCommand(name="compact", description="")]
        update = schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=commands)
        await self._client.session_update(self._id, update)

    def _add_message(self, role, content):
        self._state["messages"].append({"role": role, "content": content})
        self._state_path.write_text(json.dumps(self._state))

    async def _send_text(self, text):
        update = schema.AgentMessageChunk(session_update="agent_message_chunk", content=_build_text(text))
        await self._client.session_update(self._id, update)

    async def _send_usage(self):
        cost = schema.Cost(amount=self._state["cost"], currency="USD")
        used = 100 * len(self._state["messages"])
        update = schema.UsageUpdate(session_update="usage_update", used=used, size=100_000, cost=cost)
        await self._client.session_update(self._id, update)

    async def _run_turn(self, prompt):
        self._add_message("user", prompt)
        while True:
            text, calls = await self._request_reply()
            self._state["cost"] += COST_PER_REQUEST
            self._add_message("assistant", text)
            await self._send_usage()
            if not calls:
                return "end_turn"
            await asyncio.gather(*map(self._handle_call, calls))

    async def _request_reply(self):
        body = {"model": "scripted", "stream": True, "messages": self._state["messages"]}
        text = ""
        calls = []
        async with self._http.stream("POST", f"{self._options.model_url}/chat/completions", json=body) as response:
            if response.is_error:
                raise acp.RequestError.internal_error((await response.aread()).decode())
            async for line in response.aiter_lines():
                if line.startswith("data: {"):
                    event = json.loads(line.removeprefix("data: "))
                    delta = event["choices"][0]["delta"]
                    calls += delta.get("tool_calls", [])
                    if chunk := delta.get("content"):
                        text += chunk
                        await self._send_text(chunk)
                    if usage := event.get("usage"):
                        counts = schema.Usage(
                            total_tokens=usage["total_tokens"], output_tokens=usage["completion_tokens"]
                        )
                        await self._client.session_update(self._id, schema.SessionUpdateTokenUsage(usage=counts))
        return text, calls

    async def _handle_call(self, call):
        name = call["function"]["name"]
        arguments = json.loads(call["function"]["arguments"])
        is_reported = not arguments.pop("unreported", False)
        fields = _describe_call(call["id"], name, arguments)
        if is_reported:
            start = schema.ToolCallStart(session_update="tool_call", status="in_progress", **fields)
            await self._client.session_update(self._id, start)
        is_allowed = not (self._options.ask and name in _KINDS) or await self._request_permission(call["id"])
        result = await self._run_tool(name, arguments) if is_allowed else "The user refused."
        self._add_message("tool", result)
        if is_reported:
            update = schema.ToolCallProgress(
                session_update="tool_call_update",
                tool_call_id=call["id"],
                status="completed" if is_allowed else "failed",
                raw_output=result,
            )
            await self._client.session_update(self._id, update)

    async def _request_permission(self, call_id):
        kinds = ("allow_always", "reject_once", "allow_once")
        options = [schema.PermissionOption(option_id=f"id-{kind}", name=kind, kind=kind) for kind in kinds]
        response = await self._client.request_permission(self._id, schema.ToolCallUpdate(tool_call_id=call_id), options)
        return getattr(response.outcome, "option_id", None) == "id-allow_once"

    async def _run_tool(self, name, arguments):
        if name == "bash":
            process = await asyncio.create_subprocess_exec(
                "bash", "-c", arguments["command"], stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True
            )
            return (await process.communicate())[0].decode()
        if name not in _KINDS:
            return await self._call_host_tool("yak_ask_user" if name == "ask_user" else name, arguments)
        path = Path(arguments["path"])
        if name == "create":
            path.write_text(arguments["file_text"])
        elif name == "edit":
            path.write_text(path.read_text().replace(arguments["old_str"], arguments["new_str"]))
        return path.read_text()

    async def _call_host_tool(self, name, arguments):
        relay = await asyncio.create_subprocess_exec(self._server.command, *self._server.args, stdin=PIPE, stdout=PIPE)
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        relay.stdin.write(json.dumps(request).encode() + b"\n")
        try:
            return json.loads(await relay.stdout.readline())["result"]["content"][0]["text"]
        finally:
            relay.stdin.close()


def _reduce_import_time():
    """Shorten the lazy imports, which are most of a test's CPU time."""
    gc.disable()
    sys.modules.update(trio=None, rich=None)  # httpx imports these only if it can
    pydantic.BaseModel.model_config["defer_build"] = True  # a run uses few of the SDK's models


if __name__ == "__main__":
    _reduce_import_time()
    parser = argparse.ArgumentParser()
    parser.add_argument("model_url")
    parser.add_argument("--ask", action="store_true")
    parser.add_argument("--restore", default="resume")
    parser.add_argument("--no-compact", action="store_true")
    asyncio.run(acp.run_agent(ScriptedAgent(parser.parse_args()), use_unstable_protocol=True))
    gc.freeze()  # or the interpreter collects garbage at exit
