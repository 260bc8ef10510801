"""Runs Git in a workspace without running any program that the repository configures."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.processes import stop_process_tree

_HOOK_EVENTS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg"),
    *("commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "reference-transaction"),
    *("pre-auto-gc", "post-rewrite", "post-index-change"),
)
_NO_HOOK_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    *(f"hook.{event}.enabled=false" for event in _HOOK_EVENTS),  # hooks that the configuration defines
)
_FIXED_SETTINGS = (
    *_NO_HOOK_SETTINGS,
    "core.fsmonitor=false",
    "core.alternateRefsCommand=true",
    "diff.suppressBlankEmpty=false",
    "log.showSignature=false",
    "maintenance.auto=false",
    "protocol.ext.allow=never",
    "submodule.recurse=false",
)
_FIXED_OPTIONS = (
    *(word for setting in _FIXED_SETTINGS for word in ("-c", setting)),
    "--no-optional-locks",
    "--no-pager",
)
_FIXED_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
LOCATION_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_EXTERNAL_DIFF"}
)
_IGNORED_VARIABLES = LOCATION_VARIABLES | {
    *(f"GIT_{mode}_PATHSPECS" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")),
    *("GIT_CONFIG", "GIT_DIFF_OPTS"),
}
"""Each changes what a command reads or prints. A host that a Git hook starts may inherit them."""

_METADATA_COMMANDS = frozenset(
    {"--version", "cat-file", "check-attr", "check-ignore", "config", "for-each-ref", "ls-files", "ls-tree"}
    | {"ls-remote", "merge-base", "rev-list", "rev-parse", "show-ref"}
)
"""These convert no file and update no ref, unless they get one of `_CONVERTING_OPTIONS`."""
_CHILDLESS_COMMANDS = frozenset({"config", "for-each-ref"})
_CONVERTING_OPTIONS = frozenset({"-m", "--modified", "--filters", "--textconv"})
_PLAIN_LOG_OPTION = re.compile(
    r"-z|--(?:format=(?:%[^G]\w*| )*|max-count=\d+|no-[a-z-]+|diff-merges=first-parent"
    r"|full-history|ignore-missing|raw|root|stdin|walk-reflogs)"
)
_PROGRAM_KEYS = (
    r"^(filter\..*\.(clean|smudge|process|required)|hook\..*\.event|diff\.(.*\.(textconv|command)|external)"
    r"|merge\..*\.driver|gpg\.(.*\.)?program|lfs\.(extension\..*\.(clean|smudge)|customtransfer\..*\.path))$"
)
_LFS_COMMAND = re.compile(r"git-lfs (?:clean -- %f|smudge (?:--skip )?-- %f|filter-process(?: --skip)?)")
_OWNERSHIP_ERROR = re.compile(rb"^fatal: detected dubious ownership in repository at '(.*)'$", re.MULTILINE)
_VALUE_VARIABLE = "YAK_GIT_VALUE_"


def run_git(
    directory: Path,
    *arguments: str,
    env: Mapping[str, str] = {},
    stdin: bytes = b"",
    timeout: float = 60,
    user_programs: bool = False,
    may_run_programs: bool = True,
) -> subprocess.CompletedProcess[bytes]:
    """Run Git in `directory` with hooks, filters, and diff and merge drivers disabled. Blocks.

    With `user_programs`, Git LFS and the programs of the user's global configuration stay enabled, except hooks.
    Only `fetch` runs a repository's programs: those that connect to its remote, such as `core.sshCommand`.
    An inherited `GIT_DIR` is ignored. One in `env` names a repository of the host's own, which configures no program.
    A caller that knows that no program is configured for `arguments` saves a process with `may_run_programs=False`.
    """
    variables = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    variables |= {**_FIXED_VARIABLES, **env}
    options = list(_FIXED_OPTIONS)
    if may_run_programs and "GIT_DIR" not in env and _may_run_programs(arguments):
        for index, (key, value) in enumerate(get_config_overrides(directory, user_programs=user_programs).items()):
            options.append(f"--config-env={key}={_VALUE_VARIABLE}{index}")  # unlike `-c`, it allows `=` in a key
            variables[f"{_VALUE_VARIABLE}{index}"] = value
    with subprocess.Popen(
        ["git", *options, "-C", directory, *arguments],
        executable=find_git_executable(variables),
        env=variables,
        stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Closing takes as long as a small command if there are many descriptors, and only a child could keep one.
        close_fds=arguments[0] not in _CHILDLESS_COMMANDS,
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin or None, timeout)
        except BaseException:
            stop_process_tree(process)
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_git_checked(directory: Path, *arguments: str, env: Mapping[str, str] = {}, stdin: bytes = b"") -> bytes:
    """Run Git in `directory` and return its stdout. Raise `YakError` if it fails."""
    completed_process = run_git(directory, *arguments, env=env, stdin=stdin, timeout=600)
    check_ownership(completed_process)
    if completed_process.returncode:
        stderr = completed_process.stderr.decode(errors="replace").strip()
        raise YakError(ErrorCode.WORK_FAILED, f"Git failed in {directory}: {stderr}")
    return completed_process.stdout


def find_git_executable(env: Mapping[str, str]) -> str:
    """Return the path of Git on the `PATH` of `env`, or else `git`. A path is cached while it exists."""
    path = _search_git_executable(env.get("PATH", os.defpath))
    if path and os.access(path, os.X_OK):
        return path
    _search_git_executable.cache_clear()
    return "git"


def check_ownership(completed_process: subprocess.CompletedProcess[bytes]) -> None:
    """Raise FORBIDDEN, with the cause and the fix, if Git failed because another user owns the repository."""
    if completed_process.returncode and (match := _OWNERSHIP_ERROR.search(completed_process.stderr)):
        repository = match[1].decode(errors="replace")
        command = f"git config --global --add safe.directory {shlex.quote(repository)}"
        message = f"Git refuses {repository}, because another user owns it. Change its owner, or trust it: `{command}`."
        raise YakError(ErrorCode.FORBIDDEN, message)


def get_config_overrides(directory: Path, *, user_programs: bool = False) -> dict[str, str]:
    """Return the value that `run_git` gives to each configured key that names a program. An empty one disables it."""
    output = run_git(directory, "config", "-z", "--show-scope", "--get-regexp", _PROGRAM_KEYS).stdout
    fields = os.fsdecode(output).split("\0")
    overrides: dict[str, str] = {}
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = entry.partition("\n")
        is_trusted = scope not in ("local", "worktree") or _LFS_COMMAND.fullmatch(value)
        if user_programs and is_trusted and not key.startswith("hook."):
            overrides[key] = value
        else:
            overrides.setdefault(key, "")
    return overrides


def build_no_hook_options(directory: Path) -> list[str]:
    """Return the options with which Git runs no hook in `directory`, and keeps its other settings."""
    event_keys = [key for key in get_config_overrides(directory) if key.startswith("hook.")]
    return [word for setting in (*_NO_HOOK_SETTINGS, *(f"{key}=" for key in event_keys)) for word in ("-c", setting)]


def list_disabled_filters(directory: Path, *, user_programs: bool = False) -> set[str]:
    """Return the names of the configured filters of which `run_git` disables a command."""
    return {
        key.removeprefix("filter.").rpartition(".")[0]
        for key, value in get_config_overrides(directory, user_programs=user_programs).items()
        if key.startswith("filter.") and not key.endswith(".required") and not value
    }


@lru_cache(maxsize=16)
def _search_git_executable(search_path: str) -> str | None:
    path = shutil.which("git", path=search_path)
    return path if path and os.path.isabs(path) else None


def _may_run_programs(arguments: Sequence[str]) -> bool:
    match arguments:
        case ["worktree", "list", *_] | ["symbolic-ref", "-q" | "--quiet", "HEAD"]:
            return False
        case ["worktree", "remove", "--force", *_]:  # it compares no file, and updates no ref
            return False
        case ["log", *log_arguments]:
            return not _is_plain_log(log_arguments)
    return arguments[0] not in _METADATA_COMMANDS or not _CONVERTING_OPTIONS.isdisjoint(arguments)


def _is_plain_log(arguments: list[str]) -> bool:
    """Return whether `git log` with `arguments` prints no patch and verifies no signature."""
    options = [word for word in takewhile(lambda word: word != "--", arguments) if word.startswith("-")]
    if "--diff-merges=first-parent" in options and "--raw" not in options:  # it implies `--patch`
        return False
    has_format = any(option.startswith("--format=") for option in options)  # `format.pretty` may have `%G?`
    return has_format and all(map(_PLAIN_LOG_OPTION.fullmatch, options))
