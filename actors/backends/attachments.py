"""Saves a turn's attachments and describes them in the prompt. Images and short text are also sent directly."""

import hashlib
import json
import mimetypes
import re
from contextlib import suppress
from pathlib import Path

from yak.actors.backends.base import Attachment
from yak.wire.settings import ActorConfig

MAX_INLINE_BYTES = 64_000
"""The total size of attached text in one prompt. The model reads the remainder from the saved files."""
_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_GENERIC_TYPE = "application/octet-stream"
_FILE_CLOCK_LAG_SECONDS = 0.01
"""The kernel takes modification times from a clock that advances once in each timer tick."""


def get_attachment_directory(config: ActorConfig, session_id: str = "") -> Path:
    """Return the directory for the attachments of `session_id`, or the parent of all those directories."""
    return Path(config.state_directory, "attachments", session_id).resolve()


def save_attachments(
    attachments: list[Attachment], directory: Path, max_inline_bytes: int = MAX_INLINE_BYTES
) -> tuple[list[str], list[Attachment]]:
    """Save `attachments` in `directory`. Return their prompt paragraphs, and the images with safe names. Blocks."""
    paragraphs = []
    images = []
    remaining_bytes = max_inline_bytes
    for attachment in attachments:
        path = write_attachment(attachment, directory)
        content = attachment.content
        media_type = attachment.media_type.partition(";")[0].strip().lower()
        if media_type in ("", _GENERIC_TYPE):
            media_type = mimetypes.guess_type(path.name)[0] or _GENERIC_TYPE
        quoted_name = json.dumps(attachment.name[:200], ensure_ascii=False)
        quoted_type = json.dumps(media_type[:100])
        paragraph = f"Attached: {quoted_name} ({quoted_type}, {len(content):,} bytes), saved as `{path}`"
        if media_type in _IMAGE_TYPES:
            images.append(Attachment(path.name, media_type, content))
        elif len(content) <= remaining_bytes and b"\0" not in content:
            with suppress(UnicodeDecodeError):
                quoted_text = json.dumps(content.decode("utf-8-sig"), ensure_ascii=False)
                paragraph += f"\nIts content, as a JSON string:\n{quoted_text}"
                remaining_bytes -= len(content)
        paragraphs.append(paragraph)
    return paragraphs, images


def write_attachment(attachment: Attachment, directory: Path) -> Path:
    """Write `attachment` to a file in `directory` that is named after its content, and return the path. Blocks."""
    safe_name = re.sub(r"[^A-Za-z0-9._-]", "_", attachment.name[-80:])
    path = directory / f"{hashlib.sha256(attachment.content).hexdigest()[:16]}-{safe_name}"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # a command may have created a symlink at this path
    path.write_bytes(attachment.content)
    return path


def delete_attachments(config: ActorConfig, before: float, kept_intervals: list[tuple[float, float]]) -> None:
    """Delete the files that were saved before the Unix time `before`, and in none of `kept_intervals`. Blocks."""
    for path in get_attachment_directory(config).glob("*/*"):
        with suppress(FileNotFoundError):
            save_time = path.lstat().st_mtime
            if save_time < before - _FILE_CLOCK_LAG_SECONDS and not any(
                start - _FILE_CLOCK_LAG_SECONDS <= save_time <= end for start, end in kept_intervals
            ):
                path.unlink()
