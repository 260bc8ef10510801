"""Reads and writes the config file: RepoYak's schema with yakd's keys added. Unknown keys are preserved."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from yak.supervisor.registry.json_files import (
    convert_values,
    find_misspelled_keys,
    parse_object,
    reject_misspelled_keys,
    split_keys,
)
from yak.supervisor.registry.validation import NAME_RULE, is_valid_name
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings, ModelSettings
from yak.wire.state.files import write_user_file

FORMAT_VERSION = 1
DEFAULT_CATALOG = "default"
SETTING_NAMES = AgentSettings.__struct_encode_fields__
_MODEL_KEYS = ModelSettings.__struct_encode_fields__


class AgentConfig(Struct, frozen=True):
    """One agent in the config file. `other_keys` holds the unknown keys, which are written back unchanged."""

    id: str
    workspace: Path
    settings: AgentSettings
    other_keys: dict[str, Any] = {}


class HostConfig(Struct, frozen=True):
    """The parsed config file. `other_keys` holds the unknown top-level keys, which are written back unchanged."""

    host_id: str | None = None
    port: int | None = None
    persistent: bool = True
    default_model: ModelSettings = ModelSettings()
    agents: dict[str, AgentConfig] = {}
    catalogs: dict[str, list[str]] = msgspec.field(default_factory=lambda: {DEFAULT_CATALOG: []})
    other_keys: dict[str, Any] = {}
    other_model_keys: dict[str, Any] = {}
    """The unknown keys of `defaultModel`."""


class _ConfigSchema(Struct, rename="camel"):
    format_version: Annotated[int, Meta(ge=1)] = FORMAT_VERSION
    host_id: Annotated[str, Meta(pattern=r"^[0-9A-Za-z-]{1,64}\Z")] | None = None
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    persistent_tasks: bool = True
    default_model: dict[str, Any] | None = None
    agents: list[dict[str, Any]] = []
    catalogs: dict[str, Any] | None = None


class _AgentSchema(Struct, rename="camel"):
    id: str
    workspace_path: Annotated[str, Meta(pattern=r"^[^\x00]+$")]


_AGENT_KEYS = _AgentSchema.__struct_encode_fields__ + SETTING_NAMES


def read_config(path: Path) -> HostConfig:
    """Return the config at `path`, or an empty one if the file is missing. Raise MISCONFIGURED if it is invalid."""
    try:
        return _parse_config(parse_object(path.read_bytes()))
    except FileNotFoundError:
        return HostConfig()
    except OSError as error:
        raise YakError(ErrorCode.MISCONFIGURED, f"The config file {path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        message = f"The config file {path} cannot be used: {error}. It was left as it is."
        raise YakError(ErrorCode.MISCONFIGURED, message) from error


def write_config(path: Path, config: HostConfig) -> None:
    """Write `config` to `path` atomically. Raise MISCONFIGURED if the write fails."""
    agents = [
        {"id": agent.id, "workspacePath": str(agent.workspace)} | msgspec.to_builtins(agent.settings) | agent.other_keys
        for agent in config.agents.values()
    ]
    default_model = msgspec.to_builtins(config.default_model) | config.other_model_keys
    schema = _ConfigSchema(
        format_version=FORMAT_VERSION,
        host_id=config.host_id,
        port=config.port,
        persistent_tasks=config.persistent,
        default_model=_add_null_keys(default_model, _MODEL_KEYS) or None,
        agents=[_add_null_keys(agent, _AGENT_KEYS) for agent in agents],
        catalogs=config.catalogs,
    )
    document = {key: value for key, value in msgspec.to_builtins(schema).items() if value is not None}
    document = _add_null_keys(document | config.other_keys, _ConfigSchema.__struct_encode_fields__)
    text = json.dumps(document, ensure_ascii=False)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_user_file(path, msgspec.json.format(text.encode()) + b"\n")
    except OSError as error:
        message = f"The config file {path} cannot be saved: {error.strerror}. Nothing was changed."
        raise YakError(ErrorCode.MISCONFIGURED, message) from error


def _add_null_keys(document: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Add as null each omitted default that an unknown key resembles, or `read_config` would refuse `document`."""
    return document | dict.fromkeys(find_misspelled_keys(document, names).values())


def _parse_config(document: dict[str, Any]) -> HostConfig:
    known_values, other_keys = split_keys(document, _ConfigSchema.__struct_encode_fields__)
    # Check the version first, because a newer format may change the type of any other key.
    if isinstance(version := known_values.get("formatVersion"), int) and version > FORMAT_VERSION:
        raise ValueError(f"its format version {version} is newer than this yakd's {FORMAT_VERSION}, so upgrade yakd")
    reject_misspelled_keys(document, _ConfigSchema.__struct_encode_fields__)
    schema = convert_values(known_values, _ConfigSchema)
    agents: dict[str, AgentConfig] = {}
    for index, entry in enumerate(schema.agents):
        agent = _parse_agent(entry, f"agents[{index}].")
        if agents.setdefault(agent.id, agent) is not agent:
            raise ValueError(f"agents[{index}].id: an earlier agent is also called {agent.id!r}")
    raw_catalogs: dict[str, Any] = {DEFAULT_CATALOG: list(agents)}
    if schema.catalogs is not None:
        raw_catalogs = {DEFAULT_CATALOG: [], **schema.catalogs}
    catalogs = {name: _parse_catalog(name, members, agents) for name, members in raw_catalogs.items()}
    reject_misspelled_keys(schema.default_model or {}, _MODEL_KEYS, "defaultModel.")
    model_values, other_model_keys = split_keys(schema.default_model or {}, _MODEL_KEYS)
    return HostConfig(
        host_id=schema.host_id,
        port=schema.port,
        persistent=schema.persistent_tasks,
        default_model=convert_values(model_values, ModelSettings, "defaultModel."),
        agents=agents,
        catalogs=catalogs,
        other_keys=other_keys,
        other_model_keys=other_model_keys,
    )


def _parse_agent(document: dict[str, Any], location: str) -> AgentConfig:
    reject_misspelled_keys(document, _AGENT_KEYS, location)
    known_values, other_keys = split_keys(document, _AGENT_KEYS)
    entry = convert_values(known_values, _AgentSchema, location)
    if not is_valid_name(entry.id):
        raise ValueError(f"{location}id: {entry.id!r} is not {NAME_RULE}")
    path = os.path.expanduser(entry.workspace_path)
    # A path that is not absolute on this system, such as a Windows path, fails only its agent, in `claim_workspace`.
    workspace = Path(os.path.realpath(path) if os.path.isabs(path) else path)
    settings = convert_values(known_values, AgentSettings, location)
    return AgentConfig(id=entry.id, workspace=workspace, settings=settings, other_keys=other_keys)


def _parse_catalog(name: str, members: object, agents: dict[str, AgentConfig]) -> list[str]:
    if not is_valid_name(name):
        raise ValueError(f"catalogs: {name!r} is not {NAME_RULE}")
    if not isinstance(members, list):
        raise ValueError(f"catalogs.{name}: it must be a list of agent ids")
    for member in members:
        if not isinstance(member, str) or member not in agents:
            raise ValueError(f"catalogs.{name}: {member!r} is not the id of an agent in this file")
    return list(dict.fromkeys(members))
