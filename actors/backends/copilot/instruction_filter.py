"""Finds a session's unsafe instruction and skill files, and replaces the instructions that the runtime garbles."""

import asyncio
import logging
import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple

from copilot import CopilotSession, rpc

from yak.actors.backends.copilot_home import get_copilot_home
from yak.actors.backends.instructions.files import IMPORT_PATTERN, INSTRUCTION_DIRECTORIES, list_custom_agent_files
from yak.actors.backends.instructions.loader import (
    MAX_INSTRUCTION_LENGTHS,
    LoadedInstructions,
    list_encoding_warnings,
    load_instructions,
)
from yak.actors.backends.instructions.paths import UNSAFE_REASON, is_unsafe_path
from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.prompt_profiles import ResolvedProfile
from yak.wire.system.workspace_files import is_checkout

log = logging.getLogger(__name__)

_IMPORT_TAG = re.compile(r'<imported_custom_instruction source="(.*)">')
_NAME_SEPARATOR = re.compile(r"(?<=\.md) \+ ", re.IGNORECASE)
"""The runtime reports identical files as one source, such as `AGENTS.md + CLAUDE.md`."""


class FilteredInstructions(NamedTuple):
    """The instructions that the host must add, and the sources and skills that it must disable in the session."""

    loaded: LoadedInstructions
    disabled_source_ids: list[str]
    disabled_skill_names: list[str]
    source_files: set[Path]
    """The files that the runtime has read or would import, including the user's global ones."""


async def filter_instructions(
    session: CopilotSession, directory: Path, profile: ResolvedProfile, instruction_files: Iterable[str]
) -> FilteredInstructions:
    """Return the unsafe or garbled instructions of `session` in `directory`, and what the host must add.

    Raise `YakError` for an unsafe file in `INSTRUCTION_DIRECTORIES`, since the runtime cannot disable those.
    """
    root = next(filter(is_checkout, (directory, *directory.parents)), directory)

    def is_unsafe(name: str) -> bool:
        return is_unsafe_path(directory, name) or is_unsafe_path(root, str(directory / name))

    _require_safe_directories(directory, root)
    sources = (await session.rpc.instructions.get_sources()).sources
    names_by_id = {source.id: _list_source_names(source, directory, root) for source in sources}
    texts: dict[str, str] = {}
    unsafe_names: list[str] = []
    other_files = {*instruction_files, *list_custom_agent_files(directory)}
    source_files = {get_copilot_home() / "copilot-instructions.md"}
    for source in sources:
        names = names_by_id[source.id]
        imports = _IMPORT_TAG.findall(source.content)
        other_files.update(os.path.relpath(path, directory) for path in imports)
        paths = [directory / name for name in (*names, *imports)]
        source_files.update(paths, (paths[0].parent / mention for mention in IMPORT_PATTERN.findall(source.content)))
        has_unsafe_import = any(map(is_unsafe, imports))
        if excluded_names := [name for name in names if has_unsafe_import or is_unsafe(name)]:
            unsafe_names += excluded_names
            texts |= dict.fromkeys(excluded_names, "")  # the host loads any of the other names
        else:
            # Of a file for some paths only, the runtime sends just the name.
            texts |= dict.fromkeys(names, "") | {names[0]: "" if _is_path_specific(source) else source.content}
    loaded = await asyncio.to_thread(load_instructions, directory, texts, MAX_INSTRUCTION_LENGTHS[profile])
    other_files -= {*texts, *loaded.texts}
    loaded.warnings += await asyncio.to_thread(list_encoding_warnings, directory, sorted(other_files))
    all_skills = (await session.rpc.skills.list()).skills
    skills = {skill.name: skill.path for skill in all_skills if skill.path and is_unsafe(skill.path)}
    loaded.warnings += [f"{path} is disabled: it {UNSAFE_REASON}." for path in (*unsafe_names, *skills.values())]
    loaded.warnings = list(dict.fromkeys(loaded.warnings))
    for warning in loaded.warnings:
        log.warning("%s", warning)
    disabled_names = {*unsafe_names, *loaded.texts}
    source_ids = [source_id for source_id, names in names_by_id.items() if not disabled_names.isdisjoint(names)]
    return FilteredInstructions(loaded, source_ids, list(skills), source_files)


def _list_source_names(source: rpc.InstructionSource, directory: Path, root: Path) -> list[str]:
    """Return the paths of the files of `source`: relative for those in `directory`, and otherwise absolute.

    The runtime names a rule file of `directory` relative to it, and the repository's other files relative to `root`.
    """
    is_own_rule = (source.type.value, source.location.value) == ("vscode", "working-directory")
    paths = [(directory if is_own_rule else root) / name for name in _NAME_SEPARATOR.split(source.source_path)]
    return [str(path.relative_to(directory) if path.is_relative_to(directory) else path) for path in paths]


def _is_path_specific(source: rpc.InstructionSource) -> bool:
    return bool(source.apply_to) and not {"**", "**/*", "*"}.intersection(source.apply_to or ())


def _require_safe_directories(directory: Path, root: Path) -> None:
    for base, instruction_directory in product({directory, root}, INSTRUCTION_DIRECTORIES):
        for parent, subdirectories, files in os.walk(base / instruction_directory):
            for name in (*subdirectories, *(file for file in files if file.lower().endswith(".md"))):
                if is_unsafe_path(base, path := os.path.join(parent, name)):
                    message = f"{os.path.relpath(path, directory)} {UNSAFE_REASON}, and would be sent to the model."
                    raise YakError(ErrorCode.MISCONFIGURED, f"{message} Replace the link with a copy, or remove it.")
