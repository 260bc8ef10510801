"""Reads and appends `notes.md`: facts about the project from verified tasks, which the user may edit."""

from pathlib import Path

from yak.wire.state.paths import NOTES_FILE
from yak.wire.text import truncate_middle


def read_notes(agent_directory: Path) -> str:
    """Return the text of the notes file; empty if there is none."""
    try:
        return (agent_directory / NOTES_FILE).read_text("utf-8-sig", "replace")
    except FileNotFoundError:
        return ""


def format_notes_prompt(agent_directory: Path, max_length: int) -> str:
    """Return the notes for a conversation's first prompt; empty if there are none.

    A file above `max_length` is cut in the middle, which keeps the newest notes and the first, usually the user's own.
    """
    notes = truncate_middle(read_notes(agent_directory).strip(), max_length)
    if not notes:
        return ""
    return f"Notes on this project from earlier work. They may be out of date:\n{notes}"


def append_notes(agent_directory: Path, notes: list[str]) -> None:
    """Append each of `notes` that the file does not have. Existing text is never rewritten."""
    existing_text = read_notes(agent_directory)
    existing_lines = existing_text.splitlines()
    new_lines = [f"- {note}\n" for note in dict.fromkeys(notes) if f"- {note}" not in existing_lines]
    if not new_lines:
        return
    with (agent_directory / NOTES_FILE).open("a", encoding="utf-8", errors="replace") as file:
        if existing_text and not existing_text.endswith("\n"):
            file.write("\n")
        file.writelines(new_lines)
