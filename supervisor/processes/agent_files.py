"""The supervisor's access to an agent's state directory, for when no actor is running."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, json

from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol import frames
from yak.wire.settings import ActorConfig
from yak.wire.state.paths import ACTOR_LOG_FILE, UNMASKED_LOGS_MARKER
from yak.wire.state.removal_marker import has_removal_marker, write_removal_marker
from yak.wire.state.temporary_files import delete_temporary_files
from yak.wire.system.processes import kill_tagged_processes

_LOG_TAIL_BYTES = 4096
_LOG_TAIL_LINE_COUNT = 12


def read_saved_status(config: ActorConfig) -> tuple[frames.ActorStatus, list[InboxEntry]]:
    """Return the task counts and inbox entries that the agent's last actor saved.

    If either file is damaged, or a killed actor has left logs unmasked, report one queued task, so that one starts.
    """
    directory = Path(config.state_directory)
    summary = _read_frame(directory / frames.ACTOR_STATUS_FILE, frames.ActorStatus)
    inbox = _read_frame(directory / frames.INBOX_FILE, frames.InboxUpdate)
    if summary is None or inbox is None or (has_unmasked_logs(directory) and not summary.is_busy):
        summary = frames.ActorStatus(queued=1)
    if inbox is None or not config.persistent or has_removal_marker(directory):
        return summary, []
    return summary, inbox.entries


def has_unmasked_logs(agent_directory: Path) -> bool:
    """Return whether a runtime's log of the agent in `agent_directory` may hold a secret."""
    return os.path.exists(agent_directory / UNMASKED_LOGS_MARKER)


def mark_agent_removed(agent_directory: Path) -> None:
    """Make the next actor in `agent_directory` cancel its active tasks. Raise `YakError` if the write fails."""
    try:
        write_removal_marker(agent_directory)
    except OSError as error:
        message = f"The tasks in {agent_directory} cannot be cancelled: {error.strerror}."
        raise YakError(ErrorCode.MISCONFIGURED, message) from error


def clean_up_after_crash(process_tag: str, agent_directory: Path) -> None:
    """Kill the processes with `process_tag`, then delete their temporary files, which hold unredacted tool output."""
    kill_tagged_processes(process_tag)
    delete_temporary_files(agent_directory)


def read_log_tail(agent_directory: Path) -> str:
    """Return the last lines of the actor's log, or an empty string if it cannot be read."""
    with suppress(OSError), (agent_directory / ACTOR_LOG_FILE).open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _LOG_TAIL_BYTES))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_LOG_TAIL_LINE_COUNT:])
    return ""


def _read_frame[F: frames.Frame](path: Path, frame_type: type[F]) -> F | None:
    """Return the frame saved at `path`, a default frame if the file is missing, or None if it is damaged."""
    try:
        return json.decode(path.read_bytes(), type=frame_type)
    except FileNotFoundError:
        return frame_type()
    except OSError, DecodeError:
        return None
