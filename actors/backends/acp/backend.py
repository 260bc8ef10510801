"""Owns an agent process for each open conversation, and starts or restores them on demand."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from yak.actors.backends.acp.compaction import compact_history
from yak.actors.backends.acp.conversation import OpenConversation, get_conversation_directory
from yak.actors.backends.acp.profile import AgentProfile
from yak.actors.backends.base import TurnInput, TurnListener
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig
from yak.wire.state.sessions import SessionStore

MAX_IDLE_PROCESS_COUNT = 2
"""An agent process takes about 300 MB. A conversation whose process was ended is restored on demand."""


class AcpBackend:
    """The `Backend` that runs turns on the ACP agent that `profile` describes."""

    needs_runtime = True
    max_runtime_use_count: int | None = None  # an ACP agent may not restore its sessions

    def __init__(self, config: ActorConfig, profile: AgentProfile) -> None:
        self.conversations: dict[str, OpenConversation] = {}
        """The open conversations by name, least recently used first."""
        self._config = config
        self._profile = profile
        self._session_store = SessionStore(Path(config.state_directory))
        self._busy_names: set[str] = set()
        self._close_tasks: dict[str, asyncio.Task[None]] = {}

    def is_runtime_deleted(self) -> bool:
        """Return False, since a running adapter has loaded its code."""
        return False

    async def prestart_runtime(self) -> None:
        """Do nothing, because how a process starts depends on its turn."""

    async def warm_up(self) -> None:
        """Do nothing, because how a process starts depends on its turn."""

    async def run_turn(self, turn: TurnInput, listener: TurnListener) -> None:
        """Run `turn` in its conversation's process."""
        if not self._profile.asks_permission:
            await listener.track_whole_turn()
        async with self._acquire_conversation(turn, listener.report_progress) as conversation:
            await conversation.run_turn(turn, listener)

    async def run_sandboxed(self, directory: Path, command: str, env: dict[str, str]) -> tuple[int, str]:
        """Raise `YakError`, because the protocol has no sandbox."""
        raise YakError(ErrorCode.UNSUPPORTED_OPERATION, f"{self._profile.name} has no sandbox that yakd can use.")

    async def save_conversation(self, conversation: str) -> None:
        """Store the session's id. The agent writes the history itself, as the turn proceeds."""
        if open_conversation := self.conversations.get(conversation):
            open_conversation.save_record(is_answered=True)
            await self._profile.save_conversation(conversation)

    async def delete_conversation(self, conversation: str) -> None:
        """End the process of `conversation`, and delete its record and attachments."""
        await self._close_conversation(conversation)
        self._session_store.remove(conversation)
        directory = get_conversation_directory(self._config, conversation)
        await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)

    async def compact_conversation(self, conversation: str, directory: Path) -> int:
        """Run the agent's own `/compact`, and return the number of tokens freed; 0 if the agent does not say."""
        if not self._session_store.get(conversation):
            return 0
        turn = TurnInput(conversation, directory, "")
        if open_conversation := self.conversations.get(conversation):
            turn = open_conversation.last_turn
        async with self._acquire_conversation(turn, lambda _: None) as open_conversation:
            return await compact_history(open_conversation, self._profile)

    async def close(self) -> None:
        """Stop every agent process and all that it started."""
        await asyncio.gather(*map(self._close_conversation, self.conversations.keys() | self._close_tasks.keys()))

    @asynccontextmanager
    async def _acquire_conversation(
        self, turn: TurnInput, report_progress: Callable[[str], None]
    ) -> AsyncIterator[OpenConversation]:
        name = turn.conversation
        self._busy_names.add(name)
        try:
            yield await self._get_conversation(turn, report_progress)
        finally:
            self._busy_names.discard(name)
            if conversation := self.conversations.pop(name, None):
                self.conversations[name] = conversation
                if not conversation.is_usable:
                    await self._close_conversation(name)
            idle_names = [name for name in self.conversations if name not in self._busy_names]
            for idle_name in idle_names[:-MAX_IDLE_PROCESS_COUNT]:
                self._begin_close(idle_name)

    async def _get_conversation(self, turn: TurnInput, report_progress: Callable[[str], None]) -> OpenConversation:
        name = turn.conversation
        inputs = await self._profile.read_session_inputs(turn)
        conversation = self.conversations.get(name)
        if conversation and conversation.can_run(turn, inputs):
            return conversation
        await self._close_conversation(name)
        conversation = self.conversations[name] = OpenConversation(self._config, self._profile, turn, inputs)
        await conversation.open_session(report_progress)
        return conversation

    async def _close_conversation(self, name: str) -> None:
        self._begin_close(name)
        if close_task := self._close_tasks.get(name):
            await asyncio.shield(close_task)

    def _begin_close(self, name: str) -> None:
        if conversation := self.conversations.pop(name, None):
            close_task = self._close_tasks[name] = asyncio.create_task(conversation.close())
            close_task.add_done_callback(lambda _: self._close_tasks.pop(name, None))
