"""Reads an agent's name, description and skills from its workspace.

Every function blocks and is thread-safe. A file is parsed again only after it has changed.
"""

import logging
import os
import re
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from msgspec import Struct
lazy import yaml

from yak.supervisor.cards.readme import split_front_matter, summarize_readme
from yak.supervisor.registry.json_files import convert_values, parse_object, split_keys
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.file_signatures import FileSignature, get_file_signature, is_before_tick
from yak.wire.system.workspace_files import is_workspace_file, list_skill_files

log = logging.getLogger(__name__)

PROFILE_PATH = ".agent/agent-profile.json"
MAX_FILE_BYTES = 64 * 1024
MAX_SKILL_COUNT = 200
MAX_NAME_LENGTH = 120
MAX_DESCRIPTION_LENGTH = 1024
_README_NAMES = ("readme.md", "readme.markdown", "readme.rst", "readme.txt", "readme")
"""In order of precedence."""
_CONTROL_SEQUENCES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REPLACEMENT_CHARACTER = "\ufffd"


class AgentProfile(Struct, frozen=True):
    """A name and a description. An empty field is one that its source does not set."""

    name: str = ""
    description: str = ""


class Skill(Struct, frozen=True):
    """A skill that a SKILL.md file declares."""

    id: str
    name: str
    description: str


class AgentMetadata(Struct, frozen=True):
    """The fields of an agent card that come from the workspace."""

    name: str
    description: str
    skills: list[Skill]


type _ProfileParser = Callable[[Path], AgentProfile]


def read_profile(agent_id: str, workspace: Path) -> AgentProfile:
    """Return the agent's profile. Each field comes from the profile file, else the README, else a default.

    Raise `YakError` if the profile file is invalid or a file cannot be read.
    """
    profile = _read_profile_file(workspace)
    if not (profile.name and profile.description):
        profile = _apply_defaults(profile, _read_readme_profile(workspace))
    default_description = f"Answers questions about {profile.name or agent_id} and works on it."
    return _apply_defaults(profile, AgentProfile(agent_id, default_description))


def read_metadata(agent_id: str, workspace: Path) -> AgentMetadata:
    """Return the agent's profile and up to `MAX_SKILL_COUNT` skills. Raise `YakError` if either cannot be read."""
    profile = read_profile(agent_id, workspace)
    try:
        skill_paths = list_skill_files(workspace)
    except YakError as error:
        log.warning("%s: %s", agent_id, error)  # Git's output may contain paths, which a client must not see.
        raise YakError(
            error.error_code, f"The skills of {agent_id} could not be listed. See the host's log."
        ) from error
    skills_by_id: dict[str, Skill] = {}
    for path in skill_paths[:MAX_SKILL_COUNT]:
        default_name = agent_id if path.parent == workspace else _sanitize_line(path.parent.name, MAX_NAME_LENGTH)
        front_matter = _load_file(_parse_skill_file, path)
        name = front_matter.name or default_name
        skill_id = "-".join(re.findall(r"\w+", name.lower())) or name
        skills_by_id.setdefault(skill_id, Skill(skill_id, name, front_matter.description or f"The {name} skill."))
    return AgentMetadata(profile.name, profile.description, list(skills_by_id.values()))


def _read_profile_file(workspace: Path) -> AgentProfile:
    path = workspace / PROFILE_PATH
    if not os.path.lexists(path):
        return AgentProfile()
    try:
        if not is_workspace_file(workspace, path):
            raise ValueError("it is not a file inside the workspace")
        return _load_file(_parse_profile_file, path)
    except ValueError as error:
        message = f"{PROFILE_PATH} cannot be used: {error}. Correct or delete it."
        raise YakError(ErrorCode.MISCONFIGURED, message) from error


def _read_readme_profile(workspace: Path) -> AgentProfile:
    try:
        file_names = [name for name in os.listdir(workspace) if name.lower() in _README_NAMES]
    except OSError as error:
        raise YakError(ErrorCode.UNAVAILABLE, f"The workspace cannot be read: {error.strerror}.") from error
    for file_name in sorted(file_names, key=lambda name: (_README_NAMES.index(name.lower()), name)):
        if is_workspace_file(workspace, workspace / file_name):
            return _load_file(_parse_readme, workspace / file_name)
    return AgentProfile()


def _load_file(parser: _ProfileParser, path: Path) -> AgentProfile:
    """Return `parser(path)`, from the cache if the file is unchanged."""
    try:
        stat_result = path.stat()
        if not is_before_tick(stat_result.st_ctime_ns, time.time_ns()):
            return parser(path)  # A second write within this clock tick could leave the same signature.
        return _parse_cached(parser, path, get_file_signature(stat_result))
    except OSError as error:
        raise YakError(ErrorCode.MISCONFIGURED, f"{path.name} cannot be read: {error.strerror}.") from error


@lru_cache(maxsize=4096)
def _parse_cached(parser: _ProfileParser, path: Path, signature: FileSignature) -> AgentProfile:
    """Return `parser(path)`. `signature` only serves as part of the cache key."""
    return parser(path)


def _parse_profile_file(path: Path) -> AgentProfile:
    content = _read_bounded_bytes(path)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 1024} KiB")
    return _convert_to_profile(parse_object(content))


def _parse_readme(path: Path) -> AgentProfile:
    text = _read_bounded_text(path)
    try:
        fields = summarize_readme(text, is_restructured_text=path.suffix.lower() == ".rst")
    except Exception as error:  # docutils raises errors of many types for an invalid document
        log.warning("%s cannot be parsed, so the card does not use it: %r", path, error)
        return AgentProfile()
    if any(_REPLACEMENT_CHARACTER in field for field in fields):
        log.warning("%s is not UTF-8, so the card omits the fields that could not be decoded.", path)
    name, description = ("" if _REPLACEMENT_CHARACTER in field else field for field in fields)
    return _sanitize_profile(name, description)


def _parse_skill_file(path: Path) -> AgentProfile:
    try:
        front_matter, _ = split_front_matter(_read_bounded_text(path))
        # BaseLoader builds only strings, lists and mappings, so `name: no` is not read as a boolean.
        document = yaml.load(front_matter, yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ValueError("expected a mapping with `name` and `description`")
        return _convert_to_profile(document)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        log.warning("The skill %s is named after its directory, because its front matter is invalid: %s", path, error)
        return AgentProfile()


def _convert_to_profile(document: dict[str, object]) -> AgentProfile:
    profile_fields, _ = split_keys(document, AgentProfile.__struct_fields__)
    profile = convert_values(profile_fields, AgentProfile)
    return _sanitize_profile(profile.name, profile.description)


def _apply_defaults(profile: AgentProfile, defaults: AgentProfile) -> AgentProfile:
    return AgentProfile(profile.name or defaults.name, profile.description or defaults.description)


def _sanitize_profile(name: str, description: str) -> AgentProfile:
    return AgentProfile(_sanitize_line(name, MAX_NAME_LENGTH), _sanitize_line(description, MAX_DESCRIPTION_LENGTH))


def _sanitize_line(text: str, max_length: int) -> str:
    """Return `text` as one line without control characters. `max_length` includes the ellipsis."""
    line = " ".join(_CONTROL_SEQUENCES.sub(" ", text).split())
    if len(line) <= max_length:
        return line
    return line[: max_length - 1].rstrip() + "…"


def _read_bounded_bytes(path: Path) -> bytes:
    """Read one byte more than `MAX_FILE_BYTES`, so that the caller can detect a larger file."""
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


def _read_bounded_text(path: Path) -> str:
    return _read_bounded_bytes(path).decode("utf-8-sig", errors="replace")
