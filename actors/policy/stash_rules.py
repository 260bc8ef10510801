"""Follows a command's use of the Git stash, to find a step that would take an entry which the task did not make."""

import re
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from yak.actors.changes.git.git_state import list_stashes
from yak.actors.changes.git.repository import get_git_directories
from yak.actors.changes.git.status import read_status
from yak.actors.policy import git_rules
from yak.actors.policy.arguments import UNKNOWN, get_operands, has_option, parse_word_set
from yak.actors.policy.shell_steps import SimpleCommand
from yak.wire.errors import YakError

_APPROVAL_REASON = "The command may take a stash entry that this task did not make."
_RESTORING_VERBS = parse_word_set("pop apply branch")
_MIN_COMMIT_PREFIX_LENGTH = 7
_ENTRY = re.compile(r"(\d+)|(?:refs/)?stash(?:@\{(\d+)\})?")
_NEUTRAL_PROGRAMS = parse_word_set("cd pushd popd echo printf pwd ls true set export sh bash env timeout")
"""These neither clean the working tree nor, as `test` or `grep` would, decide whether the next step runs."""
_FILE_WRITERS = parse_word_set("rm mv cp sed perl patch tee chmod rsync")
_CONDITIONAL_PUSH = re.compile(
    r"\b(?:if|case|while|until)\b|(?:&&|\|\|)\s*+(?:[({]|[^;&|\n]*?\bstash\b(?!\s++(?:pop|apply|list|show|branch)))"
)
_PUSH_OPTIONS = parse_word_set("-q --quiet -k --keep-index --no-keep-index -u --include-untracked -a --all -uq -qu")


class StashModel:
    """The stash as it will be at each step of one command. Git is asked only about a command that uses the stash."""

    def __init__(self, command: str, task_stashes: Collection[str]) -> None:
        self._has_conditional_push = "stash" in command and bool(_CONDITIONAL_PUSH.search(command))
        self._task_stashes = task_stashes
        self._earlier_calls: list[tuple[Path, Sequence[str]] | None] = []
        """The command's `git stash` calls so far. None stands for a step that may clean the tree or skip a push."""

    def check_call(self, call: SimpleCommand, cwd: Path) -> str | None:
        """Record `call`, which runs in `cwd`, and return why it needs approval, if it does. Blocks."""
        command = ""
        arguments: Sequence[str] = ()
        if call.program == "git":
            _, command, arguments = git_rules.split_arguments(call.arguments)
        if command != "stash":
            if self._may_prevent_entry(call, command):
                self._earlier_calls.append(None)
            return None
        if call.is_read_only:
            return None
        verb = _get_verb(arguments)
        try:
            is_foreign = (verb in _RESTORING_VERBS or UNKNOWN in verb) and self._restores_foreign_entry(cwd, arguments)
        except YakError, subprocess.TimeoutExpired:
            is_foreign = cwd.is_dir() and bool(list_stashes(cwd))
        self._earlier_calls.append((cwd, arguments))
        return _APPROVAL_REASON if is_foreign else None

    def _may_prevent_entry(self, call: SimpleCommand, git_command: str) -> bool:
        """Return whether, after `call`, a push may be skipped or find nothing to stash."""
        if call.program == "git":
            return not (call.is_read_only or git_command == "add")
        if call.program in _FILE_WRITERS and not call.is_read_only:
            return True
        return self._has_conditional_push and call.program not in _NEUTRAL_PROGRAMS

    def _restores_foreign_entry(self, cwd: Path, arguments: Sequence[str]) -> bool:
        directories = get_git_directories(cwd)
        commits = list_stashes(cwd)
        if directories.is_isolated or all(commit in self._task_stashes for commit in commits):
            return False
        is_task_entry = [commit in self._task_stashes for commit in commits]
        is_predictable = True
        pushed_count = 0
        for step in self._earlier_calls:
            if step is None:
                is_predictable = False
            elif get_git_directories(step[0]) == directories:
                verb = _get_verb(step[1])
                index = _get_index(step[1])
                if verb in ("push", "save"):
                    if is_predictable and not pushed_count and _creates_entry(*step):
                        is_task_entry.insert(0, True)
                    pushed_count += 1
                elif verb in ("pop", "drop", "branch") and index is not None:
                    del is_task_entry[index : index + 1]
                    pushed_count = max(0, pushed_count - 1)
        index = _get_index(arguments)
        if index is None:
            entry = get_operands(arguments)[-1]
            return len(entry) < _MIN_COMMIT_PREFIX_LENGTH or not any(
                commit.startswith(entry) for commit in self._task_stashes
            )
        return index < len(is_task_entry) and not is_task_entry[index]


def _get_verb(arguments: Sequence[str]) -> str:
    return arguments[0] if arguments and not arguments[0].startswith("-") else "push"


def _get_index(arguments: Sequence[str]) -> int | None:
    """Return the index of the entry that `git stash ARGUMENTS` names, or None if it names one in another way."""
    verb = _get_verb(arguments)
    if UNKNOWN in verb:
        return None
    entry_index = 2 if verb == "branch" else 1
    entries = get_operands(arguments)[entry_index:]
    if not entries:
        return 0
    match = _ENTRY.fullmatch(entries[0])
    return int(match[1] or match[2] or 0) if match else None


def _creates_entry(cwd: Path, arguments: Sequence[str]) -> bool:
    """Return whether `git stash ARGUMENTS` is certain to create an entry, in the working tree as it is now."""
    pathspecs: list[str] = []
    words = iter(arguments)
    if arguments and arguments[0] in ("push", "save"):
        next(words)
    for word in words:
        if word in ("-m", "--message", "-um", "-qm"):
            next(words, None)
        elif word == "--":
            pathspecs += words
        elif not word.startswith("-"):
            pathspecs.append(word)
        elif word not in _PUSH_OPTIONS and not word.startswith(("--message=", "-m")):
            return False
    with_untracked = has_option(
        [word for word in arguments if not word.startswith("-m")], "-u -a --include-untracked --all"
    )
    if _get_verb(arguments) == "save":
        pathspecs = []  # they are its message
    whole_tree = read_status(cwd, with_untracked=with_untracked)
    if whole_tree.unmerged or ".A" in whole_tree.changed.values():
        return False  # Git refuses to stash during a conflict, or with an intent-to-add entry
    # Git also refuses if one pathspec matches nothing.
    statuses = [read_status(cwd, pathspec, with_untracked=with_untracked) for pathspec in pathspecs] or [whole_tree]
    return all(status.changed.keys() - status.unknown or status.untracked for status in statuses)
