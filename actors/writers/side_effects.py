"""Tells the commands that stay within the tracked files from those that may change a check's environment."""

import os
import re
from pathlib import Path

from yak.actors.policy.arguments import UNKNOWN, CommandParseError, get_operands, parse_word_set
from yak.actors.policy.shell.state import ParserState
from yak.actors.policy.shell_steps import Redirect, SimpleCommand, Step
from yak.actors.shell.patterns import build_call_pattern
from yak.actors.writers import programs
from yak.actors.writers.analysis import analyse_command
lazy from yak.actors.policy.shell.parser import parse_shell_command

_LOCAL_PROGRAMS = (
    programs.INTERPRETERS
    | programs.SHELLS
    | programs.SCRIPT_RUNNERS
    | programs.FILE_UTILITIES
    | parse_word_set("cd make just npx uv poetry")
)
_PACKAGE_MANAGER = r"(?:npm|pnpm|yarn|bun|uv|poetry|pdm|pipenv|bundle|composer|cargo|go|dotnet|gem|conda|make)\s"
_ENVIRONMENT_CHANGE = re.compile(
    rf"{build_call_pattern(_PACKAGE_MANAGER)}(?:[^\n;&|]*\s)?"
    r"(?:i|ci|install|uninstall|un|add|remove|rm|update|up|upgrade|sync|link|unlink|prune|dedupe|rebuild|get|clean)"
    r"(?![\w./-])|\b(?:pip3?|venv|docker|kill|pkill)\b(?!/bin/)|\byarn *(?:$|[;&|])"
    r"|-packages\b|\bnode_modules\b(?!/\.bin/)|(?<!\w)\.env\b",
    re.MULTILINE,
)
_ENVIRONMENT_VARIABLE = re.compile(r"\$\{?[A-Z]")
_OUTER_PATH = r"""(?:/|~/|\.\./)[^"'\s;&|]*"""
_QUOTED_OR_REDIRECTED_PATH = re.compile(rf"""(?:["']|> *)({_OUTER_PATH})""")
_FILE_UTILITY_OPERANDS = re.compile(r"\b(?:rm|mv|cp|ln|touch|tee|unlink)( [^\n;&|]*)")


def may_change_environment(command: str, definition: str, directory: Path) -> bool:
    """Return whether `command` shows a sign of changing packages, services or files outside `directory`. Blocks.

    `definition` is `command` with the scripts that it runs.
    """
    if _ENVIRONMENT_CHANGE.search(definition):
        return True
    try:
        steps = parse_shell_command(command, ParserState())
    except CommandParseError, ValueError:
        return True
    if not all(map(_is_local_program, _list_writing_calls(steps))):
        return True
    paths = _QUOTED_OR_REDIRECTED_PATH.findall(definition)
    paths += re.findall(f" ({_OUTER_PATH})", "".join(_FILE_UTILITY_OPERANDS.findall(definition)))
    return any(_is_outside(word, directory) for word in (*paths, *_list_operands(steps)))


def may_change_outside_state(command: str, directory: Path) -> bool:
    """Return whether `command` runs an unknown program, or may write a path outside `directory`. Blocks.

    An operand that it computes without an environment variable, as with `xargs`, is assumed to be in `directory`.
    """
    if analyse_command(command, directory).runs_unknown_writer:  # also if it cannot be parsed
        return True
    words = _list_operands(parse_shell_command(command, ParserState()))
    if not _ENVIRONMENT_VARIABLE.search(command):
        words = [word.replace(UNKNOWN, "_") for word in words]
    return any(_is_outside(word, directory) for word in words)


def _list_writing_calls(steps: list[Step]) -> list[SimpleCommand]:
    calls = [step for step in steps if isinstance(step, SimpleCommand) and not step.is_wrapper]
    return [call for call in calls if not call.is_read_only or call.program == "cd"]


def _list_operands(steps: list[Step]) -> list[str]:
    """Return the targets of the redirections in `steps`, and the arguments of the calls that may write."""
    targets = [step.path for step in steps if isinstance(step, Redirect) and step.is_write]
    return targets + [word for call in _list_writing_calls(steps) for word in call.arguments]


def _is_local_program(call: SimpleCommand) -> bool:
    if call.program == "git":
        return get_operands(call.arguments)[:1] in (["add"], ["commit"])
    return (
        call.program in _LOCAL_PROGRAMS
        or programs.is_check_command(call.program, call.arguments)
        or bool(programs.get_formatted_extensions(call.program, call.arguments))
    )


def _is_outside(word: str, directory: Path) -> bool:
    if UNKNOWN in word or word.startswith("~"):
        return True
    path = Path(os.path.normpath(directory / word))
    if path.is_relative_to(directory) or path.is_relative_to("/dev"):
        return False
    return os.path.lexists(Path(*path.parts[:2]))  # `sed /pattern/d` names no file
