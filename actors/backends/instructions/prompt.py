"""Builds the system prompt's text for an agent that is not allowed to load a repository's configuration itself."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from yak.actors.backends.instructions.files import (
    IMPORT_PATTERN,
    format_nested_instructions_rule,
    list_instruction_files,
)
from yak.actors.backends.instructions.loader import MAX_INSTRUCTION_LENGTHS, format_instructions, read_instruction_text
from yak.actors.backends.instructions.paths import is_unsafe_path
from yak.wire.text import quote_json

HOST_RULES = """\
You are the agent of the repository in your working directory. People and other agents send you work, \
and get your last message as the result.
- Back what you say about the code with paths relative to the repository's root.
- Leave changes that are not part of your task as they are: they are somebody's work.
- Do not commit, push, or delete or discard anything that cannot be restored, unless you were asked to.
- Wait for the commands whose outcome matters before you answer."""
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_MAX_FILE_COUNT = 50


class RepositoryInstructions(Struct, frozen=True):
    """The host's rules and a repository's instructions."""

    text: str
    warnings: list[str]
    """For the user: each names a file and the cause."""


def load_repository_instructions(directory: Path, instruction_files: Collection[str]) -> RepositoryInstructions:
    """Load the root instruction files of `directory`, and the files that they import with `@path`. Blocks.

    The nested files and skills among `instruction_files` are only listed, and the model reads them under the policy.
    """
    names = list_instruction_files(directory)
    warnings: list[str] = []
    sections: dict[str, str] = {}  # by the file's text, so that a copy is omitted
    while names and len(sections) < _MAX_FILE_COUNT:
        name = names.pop(0)
        text = read_instruction_text(directory, name, warnings)
        if text and text not in sections:
            sections[text] = format_instructions(name, text, MAX_INSTRUCTION_LENGTHS["full"], warnings)
            names += _list_imports(directory, name, text)
    if names:
        warnings.append(f"{names[0]} is not loaded: the limit is {_MAX_FILE_COUNT} instruction files.")
    rules = HOST_RULES + format_nested_instructions_rule(instruction_files)
    rules += _format_skill_rule(directory, instruction_files)
    return RepositoryInstructions("\n\n".join([rules, *sections.values()]), list(dict.fromkeys(warnings)))


def _list_imports(directory: Path, name: str, text: str) -> list[str]:
    """Return the existing files that `text`, the content of the file `name`, imports by a relative path."""
    mentions = IMPORT_PATTERN.findall(_CODE.sub("", text))
    paths = (str(Path(name).parent / mention) for mention in mentions if not mention.startswith("/"))
    return [path for path in paths if os.path.isfile(directory / path)]


def _format_skill_rule(directory: Path, instruction_files: Collection[str]) -> str:
    names = [name for name in instruction_files if name.endswith("SKILL.md") and not is_unsafe_path(directory, name)]
    quoted_names = ", ".join(map(quote_json, names[:_MAX_FILE_COUNT]))
    return f"\n- If the name of one of these skills fits your task, read it: {quoted_names}" if names else ""
