"""Finds the work that a command would discard without naming it, so that an approval can be bound to that work."""

import hashlib
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from yak.actors.changes.file_listing import UNTRACKED_OPTIONS, list_directory
from yak.actors.changes.git.git_state import list_stashes
from yak.actors.changes.git.repository import get_top_level
from yak.actors.changes.git.status import read_status
from yak.actors.policy.actions import Action, ShellAction
from yak.actors.policy.arguments import (
    UNKNOWN,
    CommandParseError,
    get_operands,
    get_option_values,
    has_option,
    list_operands,
)
from yak.actors.policy.git_rules import find_approval_reason, split_arguments
from yak.actors.policy.paths.data_loss import find_repository
from yak.actors.policy.shell_steps import SimpleCommand, Step
from yak.wire.errors import YakError
from yak.wire.system.file_signatures import read_file_signature
from yak.wire.system.git import run_git
from yak.wire.system.git_listing import run_ls_files
lazy from yak.actors.policy.inspection import inspect_command

type DiscardedWork = dict[str, object]
"""A value that changes with each file, ref or stash entry, by its name for a person."""
type _Target = Literal["edits", "untracked", "ignored", "head", "refs", "stash"]

_EDIT_DISCARDING_SUBCOMMANDS = ("restore", "rm", "mv", "apply", "checkout-index", "read-tree", "submodule")
_ABORTABLE_SUBCOMMANDS = ("merge", "rebase", "cherry-pick", "revert", "am")
_DELETING_PROGRAMS = ("rm", "unlink", "shred", "truncate")
_DISCARDING_VERBS = {
    "jj": {"abandon", "restore", "undo"},
    "hg": {"revert", "purge", "update"},
    "svn": {"revert", "cleanup"},
}


def find_discarded_work(actions: Iterable[Action], directory: Path) -> DiscardedWork:
    """Return what the commands of `actions` are known to discard if they run in `directory` now. Blocks."""
    work: DiscardedWork = {}
    for call, directories in _iter_calls(actions, directory):
        for cwd in directories:
            try:
                if call.program == "git":
                    work |= _find_git_losses(call.arguments, cwd, is_cwd_certain=len(directories) == 1)
                elif cwd == directory and _deletes_unnamed_files(call):
                    work |= _read_signatures(cwd, list_directory(cwd).paths)
            except (YakError, OSError, subprocess.TimeoutExpired) as error:
                work[str(cwd)] = type(error).__name__
    return {name.removeprefix(f"{directory}/"): value for name, value in work.items()}


def compute_digest(values: Mapping[str, object]) -> str:
    """Return a hash of `values` that does not depend on their order."""
    return hashlib.sha256(ascii(sorted(values.items())).encode()).hexdigest()[:32]


def _iter_calls(actions: Iterable[Action], directory: Path) -> Iterator[tuple[SimpleCommand, list[Path]]]:
    """Yield each call, also in scripts, with every directory that it may run in."""
    for action in actions:
        steps: list[Step] = []
        if isinstance(action, ShellAction):
            with suppress(CommandParseError, OSError, ValueError, RecursionError):
                steps, _ = inspect_command(action.command, directory)
        directories = [directory]
        for call in (step for step in steps if isinstance(step, SimpleCommand)):
            if call.program in ("cd", "pushd"):
                name = os.path.expanduser("".join(get_operands(call.arguments)[:1]))
                directories = list(dict.fromkeys([*directories, directories[-1] / name, directory / name]))
            else:
                yield call, directories


def _deletes_unnamed_files(call: SimpleCommand) -> bool:
    if call.program in _DELETING_PROGRAMS:
        return UNKNOWN in "".join(call.arguments) or not get_operands(call.arguments)
    if call.program in ("find", "rsync"):
        return any(argument.lstrip("-").startswith("delete") for argument in call.arguments)
    return not _DISCARDING_VERBS.get(call.program, set()).isdisjoint(get_operands(call.arguments)[:1])


def _find_git_losses(git_arguments: Sequence[str], cwd: Path, *, is_cwd_certain: bool) -> DiscardedWork:
    global_options, subcommand, arguments = split_arguments(git_arguments)
    for name in get_option_values(global_options, "-C"):
        cwd = cwd if UNKNOWN in name else cwd / os.path.expanduser(name)
    operands = get_operands(arguments)
    if subcommand == "worktree" and operands[:1] == ["remove"]:
        cwd /= operands[-1]
    if not (cwd.is_dir() and find_repository(cwd) and find_approval_reason(git_arguments, cwd)):
        return {}
    targets = _list_targets(subcommand, arguments)
    if not targets:
        return {}
    root = get_top_level(cwd)
    pathspecs = (_list_pathspecs(subcommand, arguments) if is_cwd_certain else []) or [":/"]
    work: DiscardedWork = {}
    if "edits" in targets:
        work |= _read_edits(cwd, root, pathspecs)
    if "untracked" in targets:
        options = [option for option in UNTRACKED_OPTIONS if "ignored" not in targets or option != "--exclude-standard"]
        work |= _read_signatures(root, run_ls_files(cwd, "--full-name", *options, "--", *pathspecs))
    if "stash" in targets:
        work |= {f"the stash entry {commit[:10]}": index for index, commit in enumerate(list_stashes(cwd))}
    ref_names = [*(["HEAD"] if "head" in targets else []), *(operands if "refs" in targets else [])]
    for name in ref_names:
        if commit := run_git(cwd, "rev-parse", "--verify", "-q", name).stdout.strip():
            work[f"{name} at {commit[:10].decode()}"] = commit
    return work


def _list_targets(subcommand: str, arguments: Sequence[str]) -> set[_Target]:  # noqa: C901 (a dispatch)
    """Return the kinds of work that `git SUBCOMMAND ARGUMENTS`, which needs approval, may discard."""
    operands = get_operands(arguments)
    targets: set[_Target] = set()
    match subcommand:
        case "reset":
            if has_option(arguments, "--hard --merge"):
                targets.add("edits")
            if operands not in ([], ["HEAD"]):  # another commit, whose files replace untracked ones
                targets |= {"head", "untracked"} if targets else {"head"}
        case "checkout" | "switch":
            targets.add("edits")
            if has_option(arguments, "-f --force --discard-changes"):
                targets.add("untracked")
            if has_option(arguments, "-B -C --force-create"):
                targets.add("refs")
        case "clean":
            targets |= {"untracked", "ignored"} if has_option(arguments, "-x -X") else {"untracked"}
        case "worktree" if operands[:1] == ["remove"]:
            targets |= {"edits", "untracked", "ignored", "head"}
        case "stash" if operands[:1] in (["drop"], ["clear"]):
            targets.add("stash")
        case "branch" | "tag" | "update-ref":
            targets.add("refs")
        case _ if subcommand in _ABORTABLE_SUBCOMMANDS and has_option(arguments, "--abort --skip"):
            targets |= {"edits", "head"}
        case _ if subcommand in _EDIT_DISCARDING_SUBCOMMANDS:
            targets.add("edits")
    return targets


def _list_pathspecs(subcommand: str, arguments: Sequence[str]) -> list[str]:
    """Return the pathspecs to which the command is certainly limited, or an empty list."""
    pathspecs = []
    if subcommand in ("restore", "clean", "rm"):
        pathspecs = list_operands(arguments, "-s --source -e --exclude --pathspec-from-file", is_posix=True)
    elif subcommand == "checkout" and "--" in arguments:
        pathspecs = list(arguments[arguments.index("--") + 1 :])
    return [] if UNKNOWN in "".join(pathspecs) else pathspecs


def _read_edits(cwd: Path, root: Path, pathspecs: Sequence[str]) -> DiscardedWork:
    """Return the signature of each tracked file that differs from HEAD, also in submodules."""
    work = _read_signatures(root, read_status(cwd, *pathspecs).changed)
    if (root / ".gitmodules").exists():
        for entry in run_ls_files(cwd, "--stage", "--full-name", "--", *pathspecs):
            submodule = root / os.fsdecode(entry.partition(b"\t")[2])
            if entry.startswith(b"160000") and (submodule / ".git").exists():
                work |= _read_edits(submodule, submodule, [":/"])
    return work


def _read_signatures(root: Path, paths: Iterable[bytes]) -> DiscardedWork:
    files = (root / os.fsdecode(path) for path in paths)
    return {str(file): read_file_signature(file) for file in files}
