"""Validates workspace paths, agent ids and catalog names."""

import os
import re
import stat
import subprocess
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import check_ownership, run_git
from yak.wire.system.git_worktrees import find_bare_repository, find_git_directory

MAX_NAME_LENGTH = 64
NAME_RULE = f"1 to {MAX_NAME_LENGTH} lower-case letters, digits and single hyphens between them"
_NAME_PATTERN = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_ROOT_VARIABLES = ("YAK_ALLOWED_ROOTS", "REPOAGENT_ALLOWED_ROOTS")
_TRANSLITERATIONS = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "ħ": "h", "ŧ": "t", "\u0131": "i"}
)
"""Latin letters that Unicode does not split into a base and an accent."""


def is_valid_name(text: str) -> bool:
    """Return whether `text` is a valid agent id or catalog name."""
    return len(text) <= MAX_NAME_LENGTH and bool(_NAME_PATTERN.fullmatch(text))


def validate_name(text: str, description: str) -> str:
    """Return `text` if it is a valid name. Otherwise raise INVALID_PARAMS, with `description` in the message."""
    if not is_valid_name(text):
        raise YakError(ErrorCode.INVALID_PARAMS, f"{text!r} cannot be {description}. Use {NAME_RULE}.")
    return text


def derive_agent_id(directory_name: str) -> str:
    """Return `directory_name` transliterated to a valid agent id. Raise INVALID_PARAMS if no character is usable."""
    letters = unicodedata.normalize("NFKD", directory_name).casefold().translate(_TRANSLITERATIONS)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    if agent_id := "-".join(re.findall(r"[a-z0-9]+", unaccented))[:MAX_NAME_LENGTH].rstrip("-"):
        return agent_id
    raise YakError(
        ErrorCode.INVALID_PARAMS, f"The directory name {directory_name!r} gives no agent id. Choose one with --id."
    )


def resolve_workspace(path: Path) -> Path:
    """Return the canonical form of `path`, which need not exist. Raise INVALID_PARAMS if it is not valid UTF-8."""
    try:
        real_path = os.path.realpath(os.path.expanduser(path))
        real_path.encode()
    except UnicodeEncodeError as error:
        display_path = ascii(os.fsencode(error.object))[1:]
        raise YakError(
            ErrorCode.INVALID_PARAMS, f"The path {display_path} is not valid UTF-8. Rename the directory."
        ) from error
    except ValueError as error:
        raise YakError(ErrorCode.INVALID_PARAMS, f"{str(path)!r} is not a path: {error}.") from error
    return Path(real_path)


class WorkspaceValidator:
    """The rules for a workspace that do not depend on the other registered workspaces."""

    def __init__(self, state_directory: Path, env: Mapping[str, str]) -> None:
        self._state_directory = Path(os.path.realpath(state_directory))
        self._home_directory = Path(os.path.realpath(env.get("HOME") or Path.home()))
        self._roots_variable = next((name for name in _ROOT_VARIABLES if env.get(name, "").strip()), None)
        self._allowed_roots = (
            _parse_allowed_roots(self._roots_variable, env[self._roots_variable]) if self._roots_variable else []
        )

    def validate(self, workspace: Path) -> os.stat_result:
        """Return the `stat` result of the resolved path `workspace`. Raise `YakError` if it may not be a workspace."""
        if not workspace.is_absolute():
            raise YakError(
                ErrorCode.MISCONFIGURED, f"{workspace} is not an absolute path. Correct it in the config file."
            )
        if (real_path := resolve_workspace(workspace)) != workspace:
            hint = "If the repository has moved there, run `yakctl move ID PATH`."
            raise YakError(ErrorCode.CONFLICT, f"{workspace} now leads to {real_path}. {hint}")
        if self._allowed_roots and not any(workspace.is_relative_to(root) for root in self._allowed_roots):
            roots = "; ".join(map(str, self._allowed_roots))
            raise YakError(
                ErrorCode.FORBIDDEN,
                f"{workspace} is outside the allowed roots ({roots}). "
                f"Add it to {self._roots_variable} and restart the host.",
            )
        if self._home_directory.is_relative_to(workspace):
            relation = "is" if workspace == self._home_directory else "contains"
            raise YakError(
                ErrorCode.FORBIDDEN, f"{workspace} {relation} your home directory. Choose one project's directory."
            )
        if ".git" in workspace.parts:
            raise YakError(ErrorCode.FORBIDDEN, f"{workspace} is Git's own data. Choose the repository's top level.")
        if self._state_directory.is_relative_to(workspace):
            raise YakError(
                ErrorCode.FORBIDDEN,
                f"The state directory {self._state_directory} is inside {workspace}. "
                "Point YAK_HOME or --config outside it.",
            )
        stat_result = _stat_directory(workspace)
        _check_repository(workspace)
        return stat_result


def _check_repository(workspace: Path) -> None:
    """Raise `YakError` if `workspace` is a bare repository, or Git refuses its owner."""
    if find_bare_repository(workspace):
        message = (
            f"{workspace} is a bare repository. Add one of its worktrees, or all of them with `yakctl add --scan`."
        )
        raise YakError(ErrorCode.INVALID_PARAMS, message)
    if git_directory := find_git_directory(workspace):
        with suppress(OSError, subprocess.TimeoutExpired):  # a task reports a Git that does not run
            if any(path.stat().st_uid != os.geteuid() for path in (workspace, workspace / ".git", git_directory)):
                check_ownership(run_git(workspace, "rev-parse", "--git-dir", timeout=5))


def _stat_directory(workspace: Path) -> os.stat_result:
    try:
        stat_result = workspace.stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        message = f"The workspace {workspace} does not exist. Check the path, or restore the directory."
        raise YakError(ErrorCode.NOT_FOUND, message) from error
    except OSError as error:
        raise YakError(ErrorCode.FORBIDDEN, f"{workspace} cannot be opened: {error.strerror}.") from error
    if not stat.S_ISDIR(stat_result.st_mode):
        raise YakError(
            ErrorCode.INVALID_PARAMS, f"{workspace} is not a directory. Give the directory that contains the project."
        )
    return stat_result


def _parse_allowed_roots(variable: str, text: str) -> list[Path]:
    roots = [os.path.expanduser(part.strip()) for part in text.split(";") if part.strip()]
    if not roots or not all(map(os.path.isabs, roots)):
        raise YakError(
            ErrorCode.MISCONFIGURED, f"{variable} is {text!r}; it must be absolute paths with ; between them."
        )
    return [resolve_workspace(Path(root)) for root in roots]
