"""A backend that answers with the prompt. It exists to measure and debug the host."""

import asyncio
from pathlib import Path

from yak.actors.backends.base import TurnInput, TurnListener
from yak.wire.errors import ErrorCode, YakError

_MAX_CHUNK_COUNT = 10_000


class EchoBackend:
    """The `Backend` that needs no model and stores no history."""

    needs_runtime = False
    max_runtime_use_count: int | None = None

    def is_runtime_deleted(self) -> bool:
        """Return False, since there is no runtime."""
        return False

    async def prestart_runtime(self) -> None:
        """Do nothing, since there is no process to start."""

    async def warm_up(self) -> None:
        """Do nothing, since there is no process to start."""

    async def run_turn(self, turn: TurnInput, listener: TurnListener) -> None:
        """Stream the prompt back, one chunk for each line, as a model streams one for each token."""
        *lines, remainder = turn.prompt.split("\n", _MAX_CHUNK_COUNT - 1)
        for line in lines:
            listener.append_text(f"{line}\n")
            await asyncio.sleep(0)
        listener.append_text(remainder)

    async def run_sandboxed(self, directory: Path, command: str, env: dict[str, str]) -> tuple[int, str]:
        """Raise `YakError`, since this backend has no sandbox."""
        raise YakError(ErrorCode.MISCONFIGURED, "The echo backend has no sandbox. Use the Copilot backend.")

    async def save_conversation(self, conversation: str) -> None:
        """Do nothing, since there is no history."""

    async def delete_conversation(self, conversation: str) -> None:
        """Do nothing, since there is no history."""

    async def compact_conversation(self, conversation: str, directory: Path) -> int:
        """Return 0, since there is no history."""
        return 0

    async def close(self) -> None:
        """Do nothing, since there is no process to stop."""
