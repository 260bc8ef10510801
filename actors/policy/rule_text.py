"""Turns the text that a person types into the rules that allow it."""

import os
from pathlib import Path

from yak.actors.policy.actions import Action, FetchAction, ReadAction, ShellAction, ToolAction, WriteAction
from yak.actors.policy.evaluation import list_ask_findings, list_findings
from yak.actors.policy.paths.path_rules import is_directory_write_rule
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import Policy


def parse_rules(text: str, directory: Path, policy: Policy = "guarded") -> list[str]:
    """Return the canonical rules that let `text` run unasked in `directory`; none if it already does. Blocks.

    `text` is a shell command, `read PATH`, `write PATH`, `fetch URL` or `tool NAME`. Raise `YakError` if it is empty,
    or if no rule can allow it.
    """
    if not text.strip():
        raise YakError(ErrorCode.INVALID_PARAMS, "The rule is empty.")
    rules = []
    action = parse_action(text)
    for finding in list_findings(action, directory) + list_ask_findings(action, policy, directory):
        if finding.rule is None:
            raise YakError(ErrorCode.INVALID_PARAMS, f"No rule can allow this. {finding.reason}")
        if is_directory_write_rule(finding.rule, directory):
            raise YakError(ErrorCode.INVALID_PARAMS, "That is too broad: `write` takes a file, not a directory.")
        rules.append(finding.rule)
    return list(dict.fromkeys(rules))


def parse_action(text: str) -> Action:
    """Return the action that `text` describes, in the syntax of `parse_rules`."""
    match text.strip().split(maxsplit=1):
        case ["read", path] if not path.startswith("-"):
            return ReadAction(os.path.expanduser(path))
        case ["write", path]:
            return WriteAction(os.path.expanduser(path), diff="")
        case ["fetch", url]:
            if "://" not in url:
                raise YakError(
                    ErrorCode.INVALID_PARAMS, "`fetch` takes a URL with a scheme, as in https://example.com."
                )
            return FetchAction(url.strip("'"))
        case ["tool", name]:
            return ToolAction(name.strip("'"), arguments="")
    return ShellAction(text)
