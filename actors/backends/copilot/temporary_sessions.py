"""Opens a Copilot session that no model sees, and leaves none of its files in the user's Copilot directory."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from copilot import CopilotClient, CopilotSession

from yak.actors.backends.copilot_home import get_sessions_root
from yak.wire.state.created_sessions import CreatedSession


@asynccontextmanager
async def open_temporary_session(client: CopilotClient, **options: Any) -> AsyncIterator[CopilotSession]:
    """Yield a new session with `options`, and delete it afterwards, even if the runtime has exited."""
    record = CreatedSession(uuid.uuid4(), "", str(get_sessions_root()))
    try:
        session = await client.create_session(
            **options, session_id=str(record.id), enable_file_hooks=False, enable_session_store=False
        )
        try:
            yield session
        finally:
            await session.disconnect()  # first, since the SDK cannot parse the deletion event of a connected session
            await client.delete_session(session.session_id)
    finally:
        await asyncio.to_thread(record.delete_history)  # the runtime leaves a lock file
