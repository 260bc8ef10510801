"""The state that a session's runner and its callbacks share during one turn."""

import asyncio
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from copilot import CopilotSession, rpc
from copilot import session_events as events

from yak.actors.backends.base import TurnPaused
from yak.actors.backends.copilot.events import EventTranslator
from yak.actors.backends.copilot.mcp_servers import McpServerHandler
from yak.actors.backends.copilot.provider.stalls import StallMonitor
from yak.actors.backends.copilot.shell_processes import ShellProcessTracker
from yak.actors.policy.actions import Action, ShellAction


class TurnState:
    """The pending requests and the allowed tool calls of a running turn."""

    def __init__(self, session: CopilotSession, translator: EventTranslator, attachment_directory: Path) -> None:
        self.session = session
        self.translator = translator
        self.listener = translator.listener
        self.attachment_directory = attachment_directory
        self.sent_prompt: str | None = None
        self.mcp_handler = McpServerHandler(session, translator.listener)
        self.process_tracker: asyncio.Task[ShellProcessTracker] | None = None
        """Created before the turn's first shell command."""
        self.pending_requests: set[asyncio.Task[Any]] = set()
        """The runtime's requests that the listener has not answered yet."""
        self.model_requests: list[StallMonitor] = []
        self.input_lock = asyncio.Lock()
        """Elicitations are answered in the order of their events."""
        self.authorizing_call_ids: set[str] = set()
        """The tool calls that have an unanswered permission request. A call may make more than one."""
        self.saved_call_count: int | None = None
        """The number of completed calls when the history was last saved; None if this turn has not saved it."""
        self.stopped = asyncio.Event()
        self.approved_read_ids: set[str] = set()
        """The ids of the tool calls whose results the model sees unmasked."""
        self.notices: dict[str, str] = {}
        """The text that follows the result of a tool call, by the call's id."""
        self._unfinished_actions: list[tuple[str, Action]] = []
        """The actions that the listener has allowed and not been told the end of, each with the id of its call."""
        self._flush_lock = asyncio.Lock()

    def handle_event(self, event: events.SessionEvent) -> None:
        """Pass `event` to the translator and the MCP handler."""
        if isinstance(event.data, events.ToolExecutionStartData):  # some providers reuse the id of an earlier call
            self.approved_read_ids.discard(event.data.tool_call_id)
        self.translator.handle_event(event)
        self.mcp_handler.handle_event(event)

    async def run_request[T](self, request: Coroutine[Any, Any, T]) -> T | None:
        """Return the result of `request`, or None if it paused or failed the turn, or if the turn ended first."""
        task = asyncio.create_task(request)
        self.pending_requests.add(task)
        await asyncio.wait([task])
        self.pending_requests.discard(task)
        self.translator.state_changed.set()
        try:
            return None if task.cancelled() else task.result()
        except TurnPaused as pause:
            self.translator.pause_turn(pause)
        except Exception as error:
            self.translator.fail_turn(error)
        return None

    def record_allowed_call(self, call_id: str, actions: list[Action]) -> None:
        """Record that a tool call is about to run, for which the listener has allowed `actions`."""
        self._unfinished_actions += [(call_id, action) for action in actions]
        if call_id:
            self.translator.running_call_ids.add(call_id)

    async def flush_finished_actions(self) -> None:
        """Pass to the listener's `flush_changes` the actions whose call has returned and whose command has exited."""
        async with self._flush_lock:
            open_call_ids = self.translator.running_call_ids | self.authorizing_call_ids
            finished = [entry for entry in self._unfinished_actions if entry[0] not in open_call_ids]
            if any(isinstance(action, ShellAction) for _, action in finished):
                tasks = await self.list_running_tasks()
                running = {ShellAction(task.command) for task in tasks if isinstance(task, rpc.TaskShellInfo)}
                finished = [entry for entry in finished if entry[1] not in running]
            for entry in finished:
                self._unfinished_actions.remove(entry)
            if finished:
                await self.listener.flush_changes(*(action for _, action in finished))

    async def list_running_tasks(self) -> list[rpc.TaskInfo]:
        """Return the shell commands and sub-agents that are running in the session."""
        return [task for task in (await self.session.rpc.tasks.list()).tasks if task.status.value == "running"]
