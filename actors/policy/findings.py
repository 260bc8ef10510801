"""The causes of an approval, and the text of the rules that allow them."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from yak.actors.policy.arguments import UNKNOWN

MAX_RULE_LENGTH = 1000


class Finding(Struct, frozen=True):
    """One cause of an approval in a tool call."""

    reason: str
    """A sentence for the person who is asked."""
    rule: str | None = None
    """The stored rule that allows it, compared as text. None if the answer must not be remembered."""
    is_unknown_program: bool = False
    """Nothing is known against the call: its program, subcommand or script is only missing from the allow-list."""
    needs_git_variables: bool = False
    """Git connects to a remote from a script or a wrapper, so all of the command needs the SSH agent."""


def format_command_rule(words: Sequence[str]) -> str | None:
    """Return the rule for the call `words`, or None if a word is unknown or the rule is too long to be reviewed."""
    return _validate_rule(shlex.join(words))


def format_exact_rule(command: str) -> str | None:
    """Return the rule for the whole text of `command`, or None if it would read as a rule for a path, URL or tool."""
    words = command.strip(" \n").split(" ")
    if words[0] in ("read", "write", "fetch", "tool"):
        return None
    has_quoting = any(character in command for character in "'\"\\")
    return _validate_rule(" ".join(words if has_quoting else filter(None, words)))


def format_path_rule(path: Path, root: Path, *, is_write: bool) -> str | None:
    """Return the rule `read PATH` or `write PATH`. PATH has no symlinks, and is relative if it is inside `root`."""
    path = Path(os.path.realpath(path))
    name = path.relative_to(root) if path.is_relative_to(root) else path
    return _validate_rule(f"{'write' if is_write else 'read'} {name}")


def _validate_rule(rule: str) -> str | None:
    return rule if len(rule) <= MAX_RULE_LENGTH and UNKNOWN not in rule and rule.isprintable() else None
