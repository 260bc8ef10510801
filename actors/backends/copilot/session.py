"""Runs and aborts turns on one open Copilot session."""

import asyncio
import base64
from contextlib import suppress
from functools import partial
from pathlib import Path

from copilot import CopilotSession, rpc
from copilot import session_events as events
from copilot.session import Attachment as SdkAttachment
from copilot.session import BlobAttachment

from yak.actors.backends.attachments import get_attachment_directory, save_attachments
from yak.actors.backends.base import Attachment, TurnPaused
from yak.actors.backends.context_window.compactor import COMPACTING_LINE, format_dropped_line
from yak.actors.backends.context_window.request_fitter import RequestFitter
from yak.actors.backends.context_window.size_tracker import ContextSizeTracker
from yak.actors.backends.copilot.callbacks import SessionCallbacks
from yak.actors.backends.copilot.event_filter import DuplicateEventFilter
from yak.actors.backends.copilot.events import EventTranslator
from yak.actors.backends.copilot.process import RuntimeProcess
from yak.actors.backends.copilot.session_inputs import SessionInputs
from yak.actors.backends.copilot.shell_processes import is_listening
from yak.actors.backends.copilot.turn_state import TurnState
from yak.actors.backends.copilot_home import get_session_directory
from yak.actors.backends.mcp_failures import ProblemReporter
from yak.wire.errors import YakError
from yak.wire.settings import ActorConfig

POLL_INTERVAL_SECONDS = 1.0
"""The interval at which background commands are checked once the model is idle."""
_MAX_COMMAND_WAIT_SECONDS = 600
_STOP_TIMEOUT_SECONDS = 5
_ABORT_RETRY_SECONDS = 0.2


class SessionRunner:
    """Runs one turn at a time on `session`, which was opened with `callbacks` and `inputs`."""

    def __init__(
        self,
        *,
        runtime: RuntimeProcess,
        session: CopilotSession,
        callbacks: SessionCallbacks,
        inputs: SessionInputs,
        config: ActorConfig,
        size_tracker: ContextSizeTracker,
    ) -> None:
        self.runtime = runtime
        self.session = session
        self.callbacks = callbacks
        self.inputs = inputs
        self._attachment_directory = get_attachment_directory(config, session.session_id)
        self.request_fitter = callbacks.request_fitter = RequestFitter(size_tracker, self._attachment_directory)
        runtime.model_requests.request_fitters[session.session_id] = self.request_fitter
        self._event_filter = DuplicateEventFilter()
        self._command_timeout_seconds = min(_MAX_COMMAND_WAIT_SECONDS, config.settings.turn_timeout / 2)
        self._may_have_mcp_servers = True
        self._problem_reporter = ProblemReporter()
        self._stop_task: asyncio.Task[None] | None = None
        self._metadata_path = get_session_directory(session.session_id) / "workspace.yaml"

    def has_lost_files(self) -> bool:
        """Return whether the session's directory was deleted. The runtime would write a log that it cannot resume."""
        return not self._metadata_path.exists()

    async def run_turn(
        self, prompt: str, attachments: list[Attachment], translator: EventTranslator, expired_server: str | None
    ) -> None:
        """Send `prompt` and return when the turn has ended. On any exception, abort the turn before re-raising.

        `expired_server` names an MCP server whose sign-in must be repeated first.
        """
        turn = TurnState(self.session, translator, self._attachment_directory)
        self.callbacks.turn = turn
        self.runtime.model_requests.turns[self.session.session_id] = turn
        self.request_fitter.start_turn(translator.listener, translator.fail_turn)
        unsubscribe = self.session.on(self._event_filter.wrap_handler(partial(self._handle_event, turn)))
        try:
            await self.runtime.run_monitored(self._send_and_wait(turn, prompt, attachments, expired_server))
        except BaseException as error:
            self._detach_turn(turn)
            self._stop_task = asyncio.create_task(self._stop_turn(turn, is_pause=isinstance(error, TurnPaused)))
            self._stop_task.add_done_callback(lambda _: unsubscribe())
            self._stop_task.add_done_callback(lambda _: self._mark_stopped(turn))
            await self.wait_until_stopped()
            raise
        self._detach_turn(turn)
        unsubscribe()
        self._mark_stopped(turn)

    async def save_history(self) -> None:
        """Make the runtime write the session's history to disk now, so that the runtime can be stopped."""

        async def send_request() -> None:  # even reading `client.rpc` raises once the runtime has exited
            await self.runtime.client.rpc.sessions.save(rpc.SessionsSaveRequest(self.session.session_id))

        if turn := self.callbacks.turn:
            turn.saved_call_count = turn.translator.completed_call_count
        await self.runtime.run_monitored(send_request())

    async def wait_until_stopped(self) -> None:
        """Wait until the last turn has been aborted. The abort continues if the caller is cancelled."""
        if self._stop_task:
            await asyncio.wait([self._stop_task])

    def _handle_event(self, turn: TurnState, event: events.SessionEvent) -> None:
        match event.data:
            case events.AssistantUsageData(input_tokens=token_count) if token_count and not event.agent_id:
                self.request_fitter.record_input_tokens(int(token_count))
            case events.SessionCompactionStartData():
                self.request_fitter.report_progress(COMPACTING_LINE)
            case events.SessionTruncationData(messages_removed_during_truncation=message_count):
                self.request_fitter.report_progress(format_dropped_line(message_count))
        turn.handle_event(event)

    def _detach_turn(self, turn: TurnState) -> None:
        self.request_fitter.end_turn()
        self.callbacks.turn = None
        turn.translator.mute()
        for request in turn.pending_requests:
            request.cancel()

    def _mark_stopped(self, turn: TurnState) -> None:
        turns = self.runtime.model_requests.turns
        if turns.get(self.session.session_id) is turn:
            del turns[self.session.session_id]
        turn.stopped.set()

    async def _send_and_wait(
        self, turn: TurnState, prompt: str, attachments: list[Attachment], expired_server: str | None
    ) -> None:
        if self._may_have_mcp_servers:
            await turn.mcp_handler.sign_in(expired_server)
            turn.mcp_handler.report_failed_servers(self._problem_reporter)
            self._may_have_mcp_servers = turn.mcp_handler.has_servers
        paragraphs: list[str] = []
        images: list[SdkAttachment] = []
        if attachments:
            paragraphs, images = await asyncio.to_thread(
                _prepare_attachments, attachments, self._attachment_directory, self.request_fitter.get_inline_limit()
            )
        turn.sent_prompt = "\n\n".join([prompt, *paragraphs])
        turn.translator.set_prompt_id(await self.session.send(turn.sent_prompt, attachments=images or None))
        await self._wait_until_idle(turn)
        if error := turn.translator.failure or turn.translator.pause_reason:
            raise error
        await turn.flush_finished_actions()

    async def _wait_until_idle(self, turn: TurnState) -> None:
        """Wait until the turn ends or fails, or is paused and has nothing left running."""
        translator = turn.translator
        idle_seconds = 0.0
        while not translator.is_finished:
            translator.state_changed.clear()
            await turn.flush_finished_actions()
            if turn.pending_requests and turn.saved_call_count not in (None, translator.completed_call_count):
                await self.save_history()  # a parallel call has finished while another is suspended
            # An abort discards the result of a call that has returned, until the runtime reports it complete.
            has_open_calls = translator.running_call_ids or translator.returned_call_ids or turn.pending_requests
            is_drained = translator.pause_reason and not has_open_calls
            if is_drained and not await self._should_wait_for_command(turn, idle_seconds):
                return
            try:
                async with asyncio.timeout(POLL_INTERVAL_SECONDS):
                    await translator.state_changed.wait()
            except TimeoutError:
                if turn.pending_requests:
                    continue
                if translator.is_model_idle and idle_seconds:
                    await self._cancel_background_commands(turn, idle_seconds)
                if translator.is_model_idle or is_drained:
                    idle_seconds += POLL_INTERVAL_SECONDS
                else:
                    idle_seconds = 0.0

    async def _should_wait_for_command(self, turn: TurnState, idle_seconds: float) -> bool:
        """Return whether a command that outlasted its tool call is expected to exit. A server is not."""
        if idle_seconds >= self._command_timeout_seconds:
            return False
        for task in _filter_attached_shells(await turn.list_running_tasks()):
            if task.command in turn.translator.background_commands:
                continue
            if not (task.pid and await asyncio.to_thread(is_listening, task.pid)):
                return True
        return False

    async def _cancel_background_commands(self, turn: TurnState, idle_seconds: float) -> None:
        """Cancel the commands that keep the turn open, which the runtime does to resume the model when they exit."""
        tasks = await turn.list_running_tasks()
        if not all(isinstance(task, rpc.TaskShellInfo) for task in tasks):
            return  # the commands may belong to a running sub-agent
        if await self._should_wait_for_command(turn, idle_seconds):
            return
        for task in _filter_attached_shells(tasks):
            if turn.translator.is_model_idle:
                turn.listener.report_progress("Stopped a background command that was still running")
                await self.session.rpc.tasks.cancel(rpc.TasksCancelRequest(task.id))

    async def _stop_turn(self, turn: TurnState, *, is_pause: bool) -> None:
        """Abort `turn` and its model requests, and kill its commands. A pause leaves detached commands running."""
        tracker = await turn.process_tracker if turn.process_tracker and not is_pause else None
        # Listed before the abort, while a process that cleared its environment can still be found by its parent.
        processes = await asyncio.to_thread(tracker.find_processes) if tracker else set()
        with suppress(YakError):  # the runtime has exited, and its commands were killed
            try:
                async with asyncio.timeout(_STOP_TIMEOUT_SECONDS):
                    await self.runtime.run_monitored(self._abort_turn(turn))
                    if is_pause:
                        await self.save_history()
            except TimeoutError:
                await self.runtime.stop("stopped answering")
        for model_request in turn.model_requests:  # the runtime's abort does not always close them
            await model_request.abort_request()
        if tracker:
            await asyncio.to_thread(tracker.kill_processes, processes)

    async def _abort_turn(self, turn: TurnState) -> None:
        """Abort until the idle event arrives, since it would otherwise end the next turn.

        The runtime ignores an abort that arrives before it has accepted the prompt.
        """
        translator = turn.translator
        while turn.sent_prompt is not None and not translator.session_idle.is_set():
            await self.session.abort()
            for task in await turn.list_running_tasks():
                if getattr(task, "attachment_mode", None) is not rpc.TaskShellInfoAttachmentMode.DETACHED:
                    await self.session.rpc.tasks.cancel(rpc.TasksCancelRequest(task.id))
            with suppress(TimeoutError):
                async with asyncio.timeout(_ABORT_RETRY_SECONDS):
                    await translator.session_idle.wait()
            if not translator.is_prompt_accepted and not (await self.session.rpc.metadata.is_processing()).processing:
                return


def _prepare_attachments(
    attachments: list[Attachment], directory: Path, max_inline_bytes: int
) -> tuple[list[str], list[SdkAttachment]]:
    """Save `attachments`, and return their prompt paragraphs and the images in the SDK's format. Blocks."""
    paragraphs, images = save_attachments(attachments, directory, max_inline_bytes)
    return paragraphs, [
        BlobAttachment(
            type="blob",
            data=base64.b64encode(image.content).decode(),
            mimeType=image.media_type,
            displayName=image.name,
        )
        for image in images
    ]


def _filter_attached_shells(tasks: list[rpc.TaskInfo]) -> list[rpc.TaskShellInfo]:
    shells = [task for task in tasks if isinstance(task, rpc.TaskShellInfo)]
    return [task for task in shells if task.attachment_mode is rpc.TaskShellInfoAttachmentMode.ATTACHED]
