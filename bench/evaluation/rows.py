"""The result of one task on one subject, and its storage as JSON Lines."""

from pathlib import Path

import msgspec
from msgspec import Struct

ROWS_FILE_NAME = "results.jsonl"


class Row(Struct, kw_only=True):
    """One result. docs/evaluation.md defines the fields. `state` is that of `Outcome`, or `unsupported`."""

    set_name: str
    task: str
    subject: str
    model: str
    prompt_profile: str | None = None
    started_at: str
    state: str
    is_first_of_run: bool = False
    is_solved: bool = False
    passes_hidden_test: bool = False
    passes_own_checks: bool = False
    verdict: str | None = None
    repair_count: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    call_count: int = 0
    unreported_call_count: int = 0
    """The calls for which the provider reported no usage, such as aborted ones."""
    seconds: float = 0
    first_token_seconds: float | None = None
    first_answer_seconds: float | None = None
    approved: list[str] = []
    denied: list[str] = []
    answer: str = ""
    error: str = ""


def append_row(output_directory: Path, row: Row) -> None:
    """Append `row` to the results in `output_directory`."""
    with (output_directory / ROWS_FILE_NAME).open("ab") as file:
        file.write(msgspec.json.encode(row) + b"\n")


def load_rows(*output_directories: Path) -> list[Row]:
    """Return the rows of `output_directories`, oldest first."""
    paths = [directory / ROWS_FILE_NAME for directory in output_directories]
    decoder = msgspec.json.Decoder(Row)
    rows = [row for path in paths if path.exists() for row in decoder.decode_lines(path.read_bytes())]
    return sorted(rows, key=lambda row: row.started_at)
