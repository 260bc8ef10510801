"""Detects that a Copilot session must be reopened, because its options or the files that it has loaded have changed."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from yak.actors.backends.base import ToolDefinition, TurnInput
from yak.actors.backends.copilot.mcp_files import list_mcp_files
from yak.actors.backends.instructions.files import InstructionSignatures, read_instruction_signatures
from yak.actors.backends.prompt_profile import get_prompt_profile
from yak.wire.providers.prompt_profiles import ResolvedProfile
from yak.wire.settings import ActorConfig
from yak.wire.system.file_signatures import FileSignature, read_file_signature

type _Signatures = dict[Path, FileSignature | None]


class SessionInputs(Struct, frozen=True, kw_only=True):
    """What a session was opened with. A turn that needs other values reopens the session."""

    directory: Path
    tools: tuple[ToolDefinition, ...]
    prompt_profile: ResolvedProfile
    skill_directories: list[str]
    instruction_signatures: InstructionSignatures
    mcp_file_signatures: _Signatures
    source_signatures: _Signatures
    """Those of `FilteredInstructions.source_files`, which only the open session can list."""


def read_session_inputs(
    turn: TurnInput, config: ActorConfig, skill_directories: list[str], source_files: Iterable[Path] = ()
) -> SessionInputs:
    """Return the current inputs of a session for `turn`."""
    directory = turn.working_directory
    return SessionInputs(
        directory=directory,
        tools=turn.tools,
        prompt_profile=get_prompt_profile(config),
        skill_directories=skill_directories,
        instruction_signatures=read_instruction_signatures(directory, skill_directories, turn.instruction_files),
        mcp_file_signatures=read_signatures(list_mcp_files(directory, is_trusted=config.settings.trust)),
        source_signatures=read_signatures(source_files),
    )


def read_signatures(paths: Iterable[Path]) -> _Signatures:
    """Return the signature of each of `paths`, which is None for a missing file."""
    return {path: read_file_signature(path) for path in paths}
