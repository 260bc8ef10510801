"""Overwrites the secrets in Codex's record of each patch, which has the surrounding lines and any deleted file.

Codex keeps a conversation in a rollout file, and a copy in a database that holds byte offsets into that file. So a
secret is replaced by as many asterisks as it has bytes. The model never reads these records.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from msgspec import DecodeError, json

from yak.actors.redaction.redactor import get_redactor
from yak.wire.backends.conversation_logs import THREAD_ID_LENGTH, get_codex_database_directory
from yak.wire.text import iter_strings

_SELECT_PATCHES = "SELECT rowid, item_json FROM thread_items WHERE thread_id = ? AND item_type = 'fileChange'"


def mask_rollout(path: Path, offset: int) -> int:
    """Mask the rollout at `path` from `offset` on, and its copy. Return its size. Raise `OSError` on failure."""
    path.chmod(0o600)
    with path.open("rb") as file, path.open("r+b", buffering=0) as target:
        offset = file.seek(offset if offset <= path.stat().st_size else 0)
        for line in file:
            if b'"changes":' in line and (masked_line := _overwrite_secrets(line)) != line:
                os.pwrite(target.fileno(), masked_line, offset)
            offset += len(line)
    for database_path in get_codex_database_directory(path).glob("thread_history_*.sqlite"):
        try:
            _mask_database(database_path, thread_id=path.stem[-THREAD_ID_LENGTH:])
        except sqlite3.Error as error:
            raise OSError(f"{database_path}: {error}") from error
    return offset


def _mask_database(path: Path, *, thread_id: str) -> None:
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        for row_id, item in connection.execute(_SELECT_PATCHES, [thread_id]).fetchall():
            if (masked_item := _overwrite_secrets(item.encode()).decode()) != item:
                connection.execute("UPDATE thread_items SET item_json = ? WHERE rowid = ?", [masked_item, row_id])
        if connection.total_changes:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _overwrite_secrets(document: bytes) -> bytes:
    """Return the JSON `document` with the same length and no secret, or unchanged if it is not JSON."""
    try:
        texts = list(iter_strings(json.decode(document)))
    except DecodeError, UnicodeDecodeError, RecursionError:
        return document
    for text in texts:
        masked_text = text
        for span in reversed(get_redactor().find_spans(text)):
            byte_count = len(json.encode(text[span.start : span.end])) - len('""')
            masked_text = masked_text[: span.start] + "*" * byte_count + masked_text[span.end :]
        document = document.replace(json.encode(text), json.encode(masked_text))
    return document
