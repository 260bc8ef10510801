"""Detects changes to a repository's instructions, skills and custom agents, without listing the repository."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yak.wire.system.file_signatures import FileSignature, read_file_signature
from yak.wire.text import quote_json

_ROOT_INSTRUCTION_FILES = (
    "AGENTS.md",
    "CLAUDE.md",
    "GEMINI.md",
    ".claude/CLAUDE.md",
    ".github/copilot-instructions.md",
)
_RULE_SUFFIXES = {".github/instructions": ".instructions.md", ".claude/rules": ".md"}
"""The end of a rule file's name, by directory."""
_AGENT_DIRECTORIES = (".github/agents", ".claude/agents")
INSTRUCTION_DIRECTORIES = (*_RULE_SUFFIXES, *_AGENT_DIRECTORIES)
IMPORT_PATTERN = re.compile(r"(?<!\S)@([\w./-]*\w)")
"""Matches `@path`, with which an instruction file imports another."""
_SKILL_ROOTS = (".github/skills", ".claude/skills", ".agents/skills", "skills")
_MAX_LISTED_FILE_COUNT = 50

type InstructionSignatures = dict[str, FileSignature]


def read_instruction_signatures(
    directory: Path, skill_directories: Iterable[str], instruction_files: Iterable[str]
) -> InstructionSignatures:
    """Return the signature of each instruction, skill and custom agent file of `directory`, by path.

    `instruction_files` omits ignored files and build directories, so the conventional locations and the siblings of
    `skill_directories` are examined too.
    """
    paths = [f"{directory}/{name}" for name in (*_list_root_files(directory), *instruction_files)]
    paths += [f"{directory}/{name}" for name in _walk_files(directory, INSTRUCTION_DIRECTORIES)]
    skill_roots = {f"{directory}/{name}" for name in _SKILL_ROOTS}
    skill_roots.update(os.path.dirname(skill) for skill in skill_directories if skill != str(directory))
    paths.append(f"{directory}/SKILL.md")
    for skill_root in skill_roots:
        with suppress(OSError):
            paths += [f"{skill_root}/{name}/SKILL.md" for name in os.listdir(skill_root)]
    return {path: signature for path in paths if (signature := read_file_signature(path))}


def list_instruction_files(directory: Path) -> list[str]:
    """Return the relative paths of the files of `directory` that belong in the system prompt."""
    names = _list_root_files(directory)
    for rule_directory, suffix in _RULE_SUFFIXES.items():
        names += (name for name in _walk_files(directory, [rule_directory]) if name.lower().endswith(suffix))
    return names


def list_custom_agent_files(directory: Path) -> list[str]:
    """Return the relative paths of the custom agents of `directory`."""
    return [name for name in _walk_files(directory, _AGENT_DIRECTORIES) if name.lower().endswith(".md")]


def _list_root_files(directory: Path) -> list[str]:
    """Return those of `_ROOT_INSTRUCTION_FILES` that exist, with their names in any letter case."""
    expected_names = {name.lower() for name in _ROOT_INSTRUCTION_FILES}
    names: list[str] = []
    for parent in dict.fromkeys(map(os.path.dirname, _ROOT_INSTRUCTION_FILES)):
        with suppress(OSError):
            paths = (os.path.join(parent, name) for name in os.listdir(directory / parent))
            names += sorted(path for path in paths if path.lower() in expected_names)
    return names


def _walk_files(directory: Path, subdirectories: Iterable[str]) -> list[str]:
    return sorted(
        os.path.relpath(f"{parent}/{file}", directory)
        for subdirectory in subdirectories
        for parent, _, files in os.walk(directory / subdirectory)
        for file in files
    )


def format_nested_instructions_rule(instruction_files: Iterable[str]) -> str:
    """Return a system prompt rule that lists the instruction files in subdirectories, or the empty string.

    The model reads those with its ordinary tools, so the policy applies.
    """
    nested_paths = [
        name
        for name in instruction_files
        if "/" in name and name not in _ROOT_INSTRUCTION_FILES and not name.endswith("SKILL.md")
    ]
    nested_paths.sort(key=lambda name: name.count("/"))
    quoted_paths = ", ".join(map(quote_json, nested_paths[:_MAX_LISTED_FILE_COUNT]))
    if not quoted_paths:
        return ""
    return f"\n- Before you work in the directory of one of these instruction files, read it: {quoted_paths}"
