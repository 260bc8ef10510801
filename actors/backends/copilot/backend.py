"""Owns one Copilot runtime and a session for each conversation, and starts or resumes them on demand."""

import asyncio
import os
import re
import shutil
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from copilot import CopilotClient, CopilotSession
from msgspec.structs import replace

from yak.actors.backends.attachments import get_attachment_directory
from yak.actors.backends.base import LOST_HISTORY_NOTICE, TurnInput, TurnListener, TurnPaused
from yak.actors.backends.context_window.request_fitter import ContextTooSmallError
from yak.actors.backends.context_window.size_tracker import ContextSizeTracker
from yak.actors.backends.copilot.callbacks import SessionCallbacks
from yak.actors.backends.copilot.events import EventTranslator
from yak.actors.backends.copilot.instruction_filter import filter_instructions
from yak.actors.backends.copilot.mcp_files import list_mcp_files, read_skipped_servers
from yak.actors.backends.copilot.mcp_servers import McpAuthExpired
from yak.actors.backends.copilot.process import RuntimeExitedError, RuntimeProcess
from yak.actors.backends.copilot.provider.config import build_provider_config
from yak.actors.backends.copilot.reply_monitor import BadReply
from yak.actors.backends.copilot.reply_retries import ReplyRetries
from yak.actors.backends.copilot.sandboxed_commands import run_sandboxed
from yak.actors.backends.copilot.sdk.download import ensure_runtime, find_cached_runtime, is_runtime_damaged
from yak.actors.backends.copilot.sdk.sdk_compat import JsonRpcError
from yak.actors.backends.copilot.session import SessionRunner
from yak.actors.backends.copilot.session_inputs import read_session_inputs, read_signatures
from yak.actors.backends.copilot.session_options import build_options_update, build_session_options, select_persona
from yak.actors.backends.copilot.system_prompt import COMPACT_PROMPT_SUFFIX, SystemPrompt
from yak.actors.backends.copilot.temporary_sessions import open_temporary_session
from yak.actors.backends.copilot.tools.tool_view import ToolView
from yak.actors.backends.created_sessions import CreatedSessionStore
from yak.actors.backends.prompt_profile import get_prompt_profile
from yak.actors.redaction.redactor import get_redactor
from yak.wire.backends.diagnosis import suggest_installed_backends
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig
from yak.wire.state.sessions import MAIN_CONVERSATION, SessionRecord, SessionStore

type _ProgressCallback = Callable[[str], None]

MAX_IDLE_SESSION_COUNT = 8
"""Each open session uses runtime memory and runs its own MCP servers. A closed session is resumed on demand."""
_RETRY_PROMPT = "The MCP server has been signed in to again. Repeat the call that it refused, and go on."
_CONTINUE_PROMPT = "Go on with the task. Do not repeat a call that has returned a result."
_LOST_HISTORY_LINE = "Copilot's history of the conversation is missing or damaged, so this is the start of a new one."
_LOST_HISTORY_ERROR = re.compile(r"Session not found|Session file is corrupted")
_RUNTIME_CONTEXT_SIZE = 128_000
"""What the runtime assumes for an unknown model, and compacts its own history to."""


class CopilotBackend:
    """The `Backend` that runs turns on the GitHub Copilot runtime."""

    needs_runtime = True
    max_runtime_use_count: int | None = 50  # the runtime keeps about 1 MB of each turn until it exits

    def __init__(self, config: ActorConfig) -> None:
        self.runtime: RuntimeProcess | None = None
        self.runners: dict[str, SessionRunner] = {}
        """The open sessions by conversation, least recently used first."""
        self._config = config
        self._size_tracker = ContextSizeTracker(config)
        self._session_store = SessionStore(Path(config.state_directory))
        self._created_sessions = CreatedSessionStore(config)
        self._runtime_with_cache: RuntimeProcess | None = None
        """The last runtime that opened a session, and therefore has cached instructions."""
        self._busy_conversations: set[str] = set()
        self._close_tasks: dict[str, asyncio.Task[None]] = {}
        self._start_lock = asyncio.Lock()
        self._start_error: YakError | None = None

    def is_runtime_deleted(self) -> bool:
        """Return whether a file of the runtime is gone, as after a cache cleanup. Its search tools then fail."""
        return self.runtime is not None and is_runtime_damaged(self.runtime.executable)

    async def prestart_runtime(self) -> None:
        """Start the runtime, unless it needs a download. Raise `YakError` if it or the model settings are unusable."""
        build_provider_config(self._config.model)
        if find_cached_runtime():
            await self._get_runtime(_ignore_progress)

    async def warm_up(self) -> None:
        """Start or check the runtime, unless it needs a download, which is left to the turn to report its progress."""
        if not self.runners:
            build_provider_config(self._config.model)  # raises for invalid settings before a runtime is started
        if self.runners or find_cached_runtime():
            (await self._get_runtime(_ignore_progress)).skip_next_ping()
            await self._size_tracker.refresh_size()  # while the turn's context is being read

    async def run_turn(self, turn: TurnInput, listener: TurnListener) -> None:
        """Run `turn`. Prompt the model again after a bad reply, and after renewing an MCP server's expired token."""
        provider = build_provider_config(self._config.model)
        api_key = provider.get("api_key") if provider else None
        expired_server = None
        reply_retries = ReplyRetries(listener)
        await self._size_tracker.refresh_size()
        while True:
            profile = get_prompt_profile(self._config)
            try:
                translator = EventTranslator(listener, api_key)
                return await self._run_prompt(turn, translator, expired_server)
            except McpAuthExpired as expiry:
                listener.reset_text()
                expired_server = expiry.server
                prompt = _RETRY_PROMPT
            except ContextTooSmallError:
                if get_prompt_profile(self._config) == profile:
                    raise
                if not translator.has_model_message:
                    continue  # the overflow has revealed a size that selects the compact profile
                expired_server = None
                prompt = _CONTINUE_PROMPT
            except BadReply as reply:
                expired_server = None
                prompt = reply_retries.take_hint(reply.defect)
            turn = replace(turn, prompt=prompt, attachments=[], notices="", introduction="")

    async def run_sandboxed(self, directory: Path, command: str, env: dict[str, str]) -> tuple[int, str]:
        """Run `command` in the runtime's sandbox, and return its exit code and output."""
        runtime = await self._get_runtime(_ignore_progress)
        return await runtime.run_monitored(run_sandboxed(runtime, self._config, directory, command, env))

    async def save_conversation(self, conversation: str) -> None:
        """Make the runtime write the history of `conversation` to disk, now and as the turn's other calls finish."""
        if runner := self.runners.get(conversation):
            await runner.save_history()

    async def delete_conversation(self, conversation: str) -> None:
        """Close the session of `conversation`, and delete its record, attachments and, if it is ours, its history."""
        record = self._session_store.get(conversation)
        if record and conversation != MAIN_CONVERSATION and not self._created_sessions.list_sessions(conversation):
            # An earlier release created it, since only the main conversation can be imported.
            with suppress(ValueError):
                self._created_sessions.add_session(conversation, uuid.UUID(record.id))
        sessions = self._created_sessions.list_sessions(conversation)
        self._session_store.remove(conversation)
        await self._close_session(conversation)
        for session in sessions:
            with suppress(OSError):  # Its record stays, so `yakctl prune` tries again and reports the error.
                await asyncio.to_thread(self._created_sessions.delete_session, session)
        if record:
            directory = get_attachment_directory(self._config, record.id)
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)

    async def compact_conversation(self, conversation: str, directory: Path) -> int:
        """Replace the history of `conversation` by a summary, and return the number of tokens freed."""
        if not (record := self._session_store.get(conversation)):
            return 0
        async with self._acquire_runner(TurnInput(conversation, directory, ""), _ignore_progress) as runner:
            if runner.session.session_id != record.id:  # the history is lost, which the next turn reports
                return 0
            result = await runner.runtime.run_monitored(runner.session.rpc.history.compact())
            if not result.success:
                message = "The conversation could not be compacted. Try again, or /new-session."
                raise YakError(ErrorCode.WORK_FAILED, message)
            await runner.save_history()
        return max(0, result.tokens_removed)

    async def close(self) -> None:
        """Stop the runtime and every process that it started."""
        self.runners.clear()
        if self.runtime:
            await self.runtime.stop()

    async def _run_prompt(self, turn: TurnInput, translator: EventTranslator, expired_server: str | None) -> None:
        async with self._acquire_runner(turn, translator.listener.report_progress) as runner:
            session_id = runner.session.session_id
            record = self._session_store.get(turn.conversation)
            has_lost_history = bool(record and record.answered and record.id != session_id)
            if not record or record.id != session_id:
                record = SessionRecord(session_id)
                self._session_store.put(turn.conversation, record)
            turn_prompt = await runner.request_fitter.prepare_prompt(turn.prompt)
            secret_spans = await asyncio.to_thread(get_redactor().find_spans, turn.request)
            if secret_spans and turn_prompt == turn.prompt:
                runner.callbacks.disclosures.requests.append(turn.request.strip())
            runner.callbacks.load_environment = turn.load_environment
            await runner.runtime.grant_toolchain_access(runner.session, turn)
            parts = ["" if record.answered else turn.introduction, turn.notices, turn_prompt]
            if has_lost_history:
                translator.listener.report_progress(_LOST_HISTORY_LINE)
                parts.insert(1, LOST_HISTORY_NOTICE)
            if runner.inputs.prompt_profile == "compact":
                parts.append(COMPACT_PROMPT_SUFFIX)
            prompt = "\n\n".join(filter(None, parts)).strip()
            try:
                await runner.run_turn(prompt, turn.attachments, translator, expired_server)
                await runner.runtime.run_monitored(
                    translator.reply_monitor.check_reply(translator.response_text, turn.request, runner.session)
                )
            except TurnPaused:
                if translator.has_model_message:
                    self._session_store.put(turn.conversation, SessionRecord(session_id, answered=True))
                raise
            if not record.answered:
                self._session_store.put(turn.conversation, SessionRecord(session_id, answered=True))

    @asynccontextmanager
    async def _acquire_runner(self, turn: TurnInput, on_progress: _ProgressCallback) -> AsyncIterator[SessionRunner]:
        """Yield the runner for `turn`, after closing the idle sessions above `MAX_IDLE_SESSION_COUNT`."""
        conversation = turn.conversation
        self._busy_conversations.add(conversation)
        try:
            idle_conversations = [name for name in self.runners if name not in self._busy_conversations]
            for name in idle_conversations[:-MAX_IDLE_SESSION_COUNT]:
                if name not in self._busy_conversations:  # it may have become busy during an earlier close
                    await self._close_session(name)
            runner = await self._get_runner(turn, on_progress)
            tool_view = ToolView(runner.inputs.prompt_profile, turn.is_read_only)
            runner.runtime.model_requests.tool_views[runner.session.session_id] = tool_view
            yield runner
        finally:
            self._busy_conversations.discard(conversation)
            if conversation in self.runners:
                self.runners[conversation] = self.runners.pop(conversation)

    async def _get_runner(self, turn: TurnInput, on_progress: _ProgressCallback) -> SessionRunner:
        """Return the runner of the turn's conversation. Reopen a session that has other inputs or lost its files."""
        conversation = turn.conversation
        if close_task := self._close_tasks.get(conversation):
            await asyncio.wait([close_task])
        if runner := self.runners.get(conversation):
            await runner.wait_until_stopped()
            source_files = runner.inputs.source_signatures.keys()
            inputs = read_session_inputs(turn, self._config, runner.inputs.skill_directories, source_files)
            if runner.inputs != inputs or runner.has_lost_files():
                await self._close_session(conversation)
        runtime = await self._get_runtime(on_progress)
        if conversation not in self.runners:
            self.runners[conversation] = await runtime.run_monitored(self._open_session(runtime, turn, on_progress))
        return self.runners[conversation]

    async def _get_runtime(self, on_progress: _ProgressCallback) -> RuntimeProcess:
        """Return the runtime. Start a new one if there is none, or if it does not respond.

        A caller that has waited for another's start gets that one's error, instead of a second timeout.
        """
        earlier_error = self._start_error
        async with self._start_lock:
            if self._start_error and self._start_error is not earlier_error:
                raise self._start_error
            if not (self.runtime and await self.runtime.check_health()):
                self.runners.clear()
                executable = find_cached_runtime() or await _download_runtime(self._config.agent, on_progress)
                self.runtime = RuntimeProcess(executable, self._config)
                try:
                    await self.runtime.start()
                except YakError as error:
                    self._start_error = error
                    raise
            return self.runtime

    async def _open_session(
        self, runtime: RuntimeProcess, turn: TurnInput, on_progress: _ProgressCallback
    ) -> SessionRunner:
        client = runtime.client
        directory = turn.working_directory
        callbacks = SessionCallbacks(runtime, directory)
        options = await build_session_options(client, self._config, directory)
        inputs = read_session_inputs(turn, self._config, options["skill_directories"])
        mcp_files = list_mcp_files(directory, is_trusted=self._config.settings.trust)
        skipped_servers = await asyncio.to_thread(read_skipped_servers, mcp_files)
        options["mcp_servers"] = skipped_servers.servers or None
        system_prompt = SystemPrompt(inputs.prompt_profile, turn.instruction_files)
        options["system_message"] = system_prompt.build_config()
        options |= callbacks.build_options(turn.tools)
        if options["provider"] and (size := self._size_tracker.get_size() or 0) > _RUNTIME_CONTEXT_SIZE:
            options["provider"].setdefault("max_prompt_tokens", size)
        record = self._session_store.get(turn.conversation)
        if record and self._runtime_with_cache is runtime:
            await _clear_instruction_cache(client, options)
        self._runtime_with_cache = runtime
        if record:
            await runtime.register_session_log(record.id)
        resumed_session = await _resume_session(client, record, options) if record else None
        session = resumed_session or await self._create_session(runtime, turn.conversation, options)
        callbacks.disclosures = runtime.model_requests.disclosures.setdefault(session.session_id, callbacks.disclosures)
        try:
            if resumed_session and not self._config.settings.persona:
                await session.rpc.agent.deselect()  # first, or the update below would build the tools once more
            instructions = await filter_instructions(session, directory, inputs.prompt_profile, turn.instruction_files)
            inputs = replace(inputs, source_signatures=read_signatures(instructions.source_files))
            system_prompt.extra_instructions = list(filter(None, instructions.loaded.texts.values()))
            await session.rpc.options.update(build_options_update(runtime.write_shell_prelude(session), instructions))
            for warning in *instructions.loaded.warnings, *skipped_servers.warnings:
                on_progress(warning)
            if persona := self._config.settings.persona:
                await select_persona(session, persona)
        except YakError:
            await session.disconnect()
            raise
        return SessionRunner(
            runtime=runtime,
            session=session,
            callbacks=callbacks,
            inputs=inputs,
            config=self._config,
            size_tracker=self._size_tracker,
        )

    async def _create_session(
        self, runtime: RuntimeProcess, conversation: str, options: dict[str, Any]
    ) -> CopilotSession:
        session_id = uuid.uuid4()
        self._created_sessions.add_session(conversation, session_id)
        await runtime.register_session_log(str(session_id))
        return await runtime.client.create_session(
            **options, session_id=str(session_id), refresh_custom_instructions=True
        )

    async def _close_session(self, conversation: str) -> None:
        if runner := self.runners.pop(conversation, None):
            close_task = asyncio.create_task(_disconnect_session(runner))
            self._close_tasks[conversation] = close_task
            close_task.add_done_callback(lambda _: self._close_tasks.pop(conversation, None))
            await asyncio.shield(close_task)


def _ignore_progress(line: str) -> None:
    pass


async def _disconnect_session(runner: SessionRunner) -> None:
    await runner.wait_until_stopped()
    with suppress(RuntimeExitedError):
        await runner.runtime.run_monitored(runner.session.disconnect())
    runner.runtime.model_requests.request_fitters.pop(runner.session.session_id, None)


async def _download_runtime(agent: str, on_progress: _ProgressCallback) -> Path:
    """Download the runtime. Only it can tell whether Copilot is signed in, so name the alternatives before the wait."""
    if suggestion := suggest_installed_backends(agent, os.environ):
        on_progress(suggestion)
    loop = asyncio.get_running_loop()

    def report_progress(line: str) -> None:
        loop.call_soon_threadsafe(on_progress, line)

    try:
        return await asyncio.to_thread(ensure_runtime, progress=report_progress)
    finally:
        await asyncio.sleep(0)  # A thread that ends at once can return before its queued progress lines are reported.


async def _clear_instruction_cache(client: CopilotClient, options: dict[str, Any]) -> None:
    """Create and delete a session, since only a new session makes the runtime reload its cached instructions."""
    base_options = {name: options[name] for name in ("model", "provider", "working_directory")}
    async with open_temporary_session(client, **base_options, refresh_custom_instructions=True):
        pass


async def _resume_session(
    client: CopilotClient, record: SessionRecord, options: dict[str, Any]
) -> CopilotSession | None:
    """Return the resumed session, or None if its history was never stored, or has been deleted or damaged."""
    try:
        return await client.resume_session(record.id, **options)
    except JsonRpcError as error:
        if _LOST_HISTORY_ERROR.search(error.message):
            return None
        message = f"The conversation could not be resumed: {error.message.rstrip('.')}."
        raise YakError(ErrorCode.WORK_FAILED, f"{message} Send /new-session to start a new one.") from error
