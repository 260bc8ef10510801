"""Bounds the paths that a search prints, for a later step that gets them through `-exec`, `xargs` or `$(...)`."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import takewhile
from typing import NamedTuple

from yak.actors.policy import git_rules
from yak.actors.policy.arguments import UNKNOWN, get_option_values, has_option
from yak.actors.policy.program_rules import iter_path_arguments
from yak.actors.policy.shell_steps import Redirect, SimpleCommand, Step, SubshellBoundary

_FIND_ACTIONS = ("-delete", "-exec", "-execdir", "-print", "-print0")
_LINE_FILTERS = ("xargs", "sort", "uniq", "head", "tail", "grep")
"""Without a file to read, these pass on a subset of the paths that they get."""
_TESTS_WITH_PATTERNS = ("-path", "-ipath", "-wholename", "-regex", "-iregex")


class FileSearch(NamedTuple):
    """A superset of the paths that a search finds."""

    directories: list[str]
    """Empty if the search skips the files that Git ignores."""
    name_patterns: list[str] | None = None
    """None if any name may match."""

    def matches_name(self, name: str) -> bool:
        """Return whether the search may find an entry with this `name`."""
        patterns = self.name_patterns
        return patterns is None or any(fnmatch(name.casefold(), pattern.casefold()) for pattern in patterns)


class SearchTracker:
    """Follows the steps of one command, to tell which search supplies a step's unknown words."""

    def __init__(self) -> None:
        self.latest_search: FileSearch | None = None
        """It lasts for as long as each step gets an unknown word, as in the body of a loop."""
        self._is_unchanged = False
        """No step since `latest_search` can have changed the paths that it printed."""

    def add_step(self, step: Step) -> None:
        """Record `step`, which has been checked."""
        if isinstance(step, Redirect) and not step.is_write:
            self.latest_search = None
        elif isinstance(step, SimpleCommand) and not _is_line_filter(step):
            search = _parse_file_search(step)
            self._is_unchanged = search is not None
            if search or step.program in ("cd", "pushd") or not _gets_unknown_word(step):
                self.latest_search = search

    def find_search(self, call: SimpleCommand, steps: Sequence[Step], index: int) -> FileSearch | None:
        """Return the search that supplies the unknown words of `call`, which is at `index` in `steps`."""
        if call.program == "find" or any(f"./{UNKNOWN}" in argument for argument in call.arguments):
            calls = (step for step in steps[index:] if isinstance(step, SimpleCommand) and step.program == "find")
            find_call = next(calls, None)  # the commands of `-exec` precede it
            return find_call and _parse_file_search(find_call)
        if call.program != "rm":
            return self.latest_search
        previous_steps = steps[max(0, index - 2) : index]
        is_piped = any(isinstance(step, SimpleCommand) and step.program == "xargs" for step in previous_steps)
        is_substituted = SubshellBoundary.LEAVE in previous_steps[-1:]
        is_only_source = self._is_unchanged and "".join(call.arguments).count(UNKNOWN) == 1
        return self.latest_search if is_only_source and (is_piped or is_substituted) else None


def _gets_unknown_word(call: SimpleCommand) -> bool:
    return call.program == "read" or UNKNOWN in "".join(call.arguments)


def _is_line_filter(call: SimpleCommand) -> bool:
    if call.program == "xargs":
        return not has_option(call.arguments, "-a --arg-file")
    if call.program not in _LINE_FILTERS or (call.program == "grep" and has_option(call.arguments, "-o -r -R -l")):
        return False
    return all(word.isdecimal() for word in iter_path_arguments(call.program, call.arguments))


def _parse_file_search(call: SimpleCommand) -> FileSearch | None:
    """Return what `call` finds, or None if it is not a search whose results are bounded by its text."""
    arguments = call.arguments
    if call.program == "find":
        return _parse_find(arguments)
    if call.program in ("grep", "egrep", "fgrep") and has_option(arguments, "-l -L --files-with-matches"):
        directories = list(iter_path_arguments(call.program, [word for word in arguments if "--include=" not in word]))
        return FileSearch(directories or ["."], get_option_values(arguments, "--include") or None)
    if call.program == "rg" and has_option(arguments, "-l --files --files-with-matches"):
        return FileSearch(["."] if any(re.match(r"-u|--no-ignore", word) for word in arguments) else [])
    lists_names = has_option(arguments, "-l --name-only --files-with-matches")
    subcommand = git_rules.split_arguments(arguments)[1] if call.program == "git" else None
    if subcommand == "ls-files" or (subcommand in ("grep", "diff") and lists_names):
        return FileSearch(["."] if has_option(arguments, "-o --others --no-index --untracked") else [])
    return None


def _parse_find(arguments: Sequence[str]) -> FileSearch | None:
    directories = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), arguments))
    expression = arguments[len(directories) :]
    if {"-L", "-H", "-P", "-follow", "-files0-from", ","}.intersection(expression) or UNKNOWN in "".join(arguments):
        return None
    if set(expression) == {"-type", "d", "-empty", "-delete"}:
        return FileSearch(directories or ["."], [])  # it deletes no file
    return FileSearch(directories or ["."], _parse_find_expression(iter(expression)))


def _parse_find_expression(words: Iterator[str]) -> list[str] | None:
    """Return patterns of which each result's name matches one, or None if the expression `words` allows any name."""
    alternatives: list[list[str] | None] = []
    patterns: list[str] | None = None
    is_negated = has_action = False
    previous_word = ""
    for word in words:
        test_patterns = None
        if word in ("-o", "-or"):
            if previous_word != "-prune" or has_action:
                alternatives.append(patterns)
            patterns = None
            has_action = False
        elif word == "(":
            group = list(_take_group(words))
            has_action |= any(action in group for action in _FIND_ACTIONS)
            test_patterns = _parse_find_expression(iter(group))
        elif word in ("-name", "-iname"):
            test_patterns = [next(words, "*")]
        elif word in _TESTS_WITH_PATTERNS:
            next(words, None)
        has_action |= word in _FIND_ACTIONS
        if not is_negated and not has_action:
            patterns = patterns or test_patterns
        is_negated = word in ("!", "-not")
        previous_word = word
    alternatives.append(patterns)
    if None in alternatives:
        return None
    return [pattern for alternative in alternatives for pattern in alternative or ()]


def _take_group(words: Iterator[str]) -> Iterator[str]:
    """Yield `words` up to the parenthesis that closes the current group."""
    depth = 1
    for word in words:
        depth += (word == "(") - (word == ")")
        if not depth:
            return
        yield word
