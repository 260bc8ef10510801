"""One open conversation: its agent process, tool server and stored session record."""

import asyncio
import glob
import hashlib
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from yak.actors.backends.acp.profile import AgentProfile, SessionContext
from yak.actors.backends.acp.prompts import PromptContent, build_turn_prompt
from yak.actors.backends.acp.session import AgentSession
from yak.actors.backends.acp.turn import AgentTurn
from yak.actors.backends.attachments import get_attachment_directory
from yak.actors.backends.base import LOST_HISTORY_NOTICE, TurnInput, TurnListener
from yak.actors.backends.session_logs import SessionLogMasker
from yak.actors.backends.tool_server.server import SERVER_NAME, ToolHandler, ToolServer
from yak.actors.shell.environment import build_shell_environment
from yak.wire.settings import ActorConfig
from yak.wire.state.paths import TEMPORARY_DIRECTORY
from yak.wire.state.sessions import SessionRecord, SessionStore

_INSTRUCTIONS_NOTICE = "The host's and the repository's instructions have changed. These replace the earlier ones:"


def _compute_digest(text: str) -> str:
    return text and hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def get_conversation_directory(config: ActorConfig, conversation: str) -> Path:
    """Return the directory for the attachments and the long tool results of `conversation`."""
    return get_attachment_directory(config, hashlib.sha256(conversation.encode()).hexdigest()[:32])


class OpenConversation:
    """The conversation of `turn`, from `open_session` to `close`. `inputs` are from `read_session_inputs`."""

    def __init__(self, config: ActorConfig, profile: AgentProfile, turn: TurnInput, inputs: object) -> None:
        self.session = AgentSession(profile)
        self._config = config
        self._profile = profile
        self._inputs = inputs
        self._name = turn.conversation
        self._store = SessionStore(Path(config.state_directory))
        self._record = SessionRecord("")
        self._has_lost_history = False
        self._stored_instructions = ""
        self._log_masker = SessionLogMasker(Path(config.state_directory))
        self._log_prefix_pattern = ""
        self._is_idle = False
        self._resources = AsyncExitStack()
        self._tool_server: ToolServer | None = None
        private_directory = Path(config.state_directory, TEMPORARY_DIRECTORY, uuid.uuid4().hex[:12]).resolve()
        self._context = SessionContext(
            turn_input=turn,
            private_directory=private_directory,
            attachment_directory=get_conversation_directory(config, turn.conversation),
            prelude_path=private_directory / "prelude.sh",
            report_progress=lambda _: None,
        )

    @property
    def last_turn(self) -> TurnInput:
        """The latest turn, or the one that the conversation was opened for."""
        return self._context.turn_input

    @property
    def is_usable(self) -> bool:
        """Whether the session is open, and the agent has ended its last prompt."""
        return self._is_idle and self.session.process.is_running and not self.session.process.connection.is_waiting

    def can_run(self, turn: TurnInput, inputs: object) -> bool:
        """Return whether this process can run `turn`. Changed inputs are not worth the loss of the history."""
        last_turn = self.last_turn
        if not self.is_usable or turn.working_directory != last_turn.working_directory:
            return False
        return (inputs == self._inputs and turn.tools == last_turn.tools) or not self.session.can_restore

    async def open_session(self, report_progress: Callable[[str], None]) -> None:
        """Start the agent, and restore the stored session or start a new one. Call `close` also if it raises."""
        context = self._context
        turn = context.turn_input
        context.report_progress = report_progress
        context.private_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        context.private_directory.mkdir(mode=0o700)
        self._resources.callback(shutil.rmtree, context.private_directory, ignore_errors=True)
        hooks: dict[str, ToolHandler] = {}  # filled below, because the profile first needs the relay's command
        self._tool_server = ToolServer(
            turn.tools,
            context.attachment_directory,
            max_wait_seconds=self._profile.max_tool_wait_seconds,
            backend_tools=self._profile.create_tools(context),
            hooks=hooks,
        )
        self._resources.push_async_callback(self._tool_server.close)
        context.relay_command = await self._tool_server.start_listening()
        launch = await self._resources.enter_async_context(self._profile.prepare_session(context))
        hooks.update(launch.hooks)
        shell_environment = build_shell_environment(self._config)
        names = sorted(filter(str.isidentifier, launch.environment.keys() - shell_environment.keys()))
        context.base_prelude = f"unset {' '.join(names)}\n"
        context.prelude_path.write_bytes(os.fsencode(context.base_prelude))
        self._log_prefix_pattern = launch.log_prefix_pattern
        self._resources.push_async_callback(asyncio.to_thread, self._log_masker.close_logs)
        self._resources.push_async_callback(self.session.process.stop_agent)
        await self.session.process.start_agent(
            launch.command, shell_environment | launch.environment, turn.working_directory
        )
        await self.session.initialize_agent(launch)
        program, *arguments = context.relay_command
        server = {"name": SERVER_NAME, "command": program, "args": arguments, "env": []}
        params = {"cwd": str(turn.working_directory), "mcpServers": [server], **launch.session_params}
        if launch.meta:
            params["_meta"] = launch.meta
        self._stored_instructions = launch.stored_instructions
        await self._open_session(params)
        await self.session.configure_session(launch)
        self._is_idle = True

    async def run_turn(self, turn: TurnInput, listener: TurnListener, content: PromptContent | None = None) -> None:
        """Run `turn`, with `content` in place of its prompt if that is given."""
        assert self._tool_server
        context = self._context
        context.turn_input = turn
        content = content or await self._build_prompt(turn)
        agent_turn = AgentTurn(self._profile, context, self.session, listener)
        context.running_turn = self.session.observer = agent_turn
        is_complete = False
        self._is_idle = False
        try:
            async with (
                self._profile.bind_turn(context, agent_turn.end_turn),
                self._tool_server.bind_turn(turn, listener, agent_turn.end_turn),
            ):
                await agent_turn.run_prompts(content)
                is_complete = True
        finally:
            context.running_turn = self.session.observer = None
            self.save_record(is_answered=is_complete or agent_turn.has_model_output)
            await agent_turn.close(is_complete=is_complete)
            self._is_idle = True

    def save_record(self, *, is_answered: bool) -> None:
        """Store whether the session has a history, and what a later process must know about it."""
        digest = _compute_digest(self._stored_instructions) if is_answered else self._record.instructions_digest
        record = SessionRecord(
            id=self.session.id,
            answered=self._record.answered or is_answered,
            cost_usd=self.session.cost_usd if self._profile.restores_cost else self._record.cost_usd,
            instructions_digest=digest,
        )
        self._put_record(record)

    async def close(self) -> None:
        """End the agent and all that it has started."""
        try:
            if self._record.answered and self.session.process.is_running:  # the agent saves its cost as it exits
                self._put_record(replace(self._record, cost_usd=self.session.cost_usd))
        finally:
            await self._resources.aclose()

    def _put_record(self, record: SessionRecord) -> None:
        if record != self._record:
            self._store.put(self._name, record)
            self._record = record

    async def _open_session(self, params: dict[str, object]) -> None:
        record = self._store.get(self._name)
        if record and record.answered:
            self.session.cost_usd = record.cost_usd
            await self._register_log(record.id)
            if await self.session.restore_session(record.id, params):
                self._record = record
                return
            self.session.cost_usd = 0
            self._has_lost_history = True
        await self.session.create_session(params)
        if self._has_lost_history:  # Only now: if neither request succeeds, the stored conversation is kept.
            self._context.report_progress(
                f"{self._profile.name} could not restore the conversation, so this is the start of a new one."
            )
        await self._register_log(self.session.id)

    async def _register_log(self, session_id: str) -> None:
        if self._log_prefix_pattern:
            pattern = f"{self._log_prefix_pattern}{glob.escape(session_id)}.jsonl"
            await asyncio.to_thread(self._log_masker.open_log, pattern)

    async def _build_prompt(self, turn: TurnInput) -> PromptContent:
        if self._has_lost_history and not self._record.answered:
            turn = replace(turn, notices=f"{LOST_HISTORY_NOTICE}\n\n{turn.notices}".strip())
        if self._record.answered and self._record.instructions_digest != _compute_digest(self._stored_instructions):
            turn = replace(
                turn, notices=f"{_INSTRUCTIONS_NOTICE}\n{self._stored_instructions}\n\n{turn.notices}".strip()
            )
        return await asyncio.to_thread(
            build_turn_prompt,
            turn,
            self._context.attachment_directory,
            has_history=self._record.answered,
            accepts_images=self.session.capabilities.accepts_images,
        )
