"""Decides which tool calls run, which wait for a person's approval, and which are refused."""

import os
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from yak.actors.policy.actions import Action, FetchAction, ReadAction, ShellAction, ToolAction, WriteAction
from yak.actors.policy.arguments import CommandParseError
from yak.actors.policy.findings import Finding, format_command_rule, format_exact_rule, format_path_rule
from yak.actors.policy.paths.created_files import CreatedFiles
from yak.actors.policy.paths.path_rules import PathChecker, is_directory_write_rule
from yak.wire.settings import Policy
lazy from yak.actors.policy.command_rules import iter_command_findings, may_write
lazy from yak.actors.policy.inspection import inspect_command
lazy from yak.actors.policy.shell.parser import parse_shell_command

MAX_RULE_COUNT = 10
"""The most rules that one approval displays and stores."""
_MAX_REASON_COUNT = 3
_DESCRIPTIONS: dict[Policy, str] = {
    "guarded": "Reading and editing in the workspace run unasked. So do known build, test, lint, format and search "
    "tools, project scripts that run only those, scratch files in the temp directory, deleting caches and build "
    "output, GET requests to loopback, `git fetch`, and read-only forge commands. Approval is needed for unknown "
    "programs and for what undo can't revert: deploys, publishing, databases, containers' data, other processes, "
    "installs outside the project, other network use, other paths outside the workspace, credential files, ignored "
    "data, Git commands that publish, rewrite or discard, and MCP tools that are not marked read-only.",
    "read-only": "Reading in the workspace and commands known to change nothing run. Everything else is refused.",
    "ask": "Reading in the workspace runs unasked. Every write, command, fetch and MCP tool needs approval.",
    "open": "Every tool call runs unasked.",
}


class PolicyDecision(IntEnum):
    """What happens to a tool call, from the most to the least permissive."""

    ALLOW = 0
    ASK = 1
    REFUSE = 2


class PolicyResult(Struct, frozen=True):
    """The decision on one tool call."""

    decision: PolicyDecision
    reason: str = ""
    rules: tuple[str, ...] = ()
    """The rules that, once stored, let the call run unasked. Empty if no rules can."""
    needs_git_variables: bool = False
    """That of a finding, even if a stored rule allows it."""


def evaluate_actions(
    actions: Sequence[Action],
    policy: Policy,
    directory: Path,
    task_stashes: Collection[str] = (),
    *,
    allowed_rules: Collection[str] = (),
    allows_unknown_programs: bool = False,
    created_files: CreatedFiles | None = None,
) -> PolicyResult:
    """Return the strictest decision on one tool call's `actions`. Blocks, to follow symlinks and read scripts.

    `task_stashes` are the commits of the stash entries that the task's earlier calls made. `allowed_rules` apply
    under `guarded` and `ask`. `allows_unknown_programs` is for a command that a person configured.
    `created_files` are the agent's own files, and receive the paths that the call would create.
    """
    if policy == "open":
        return PolicyResult(PolicyDecision.ALLOW)
    if policy == "read-only" and not all(map(_is_read_only_action, actions)):
        reason = "This task is read-only: only reads, and commands known to change nothing, can run."
        return PolicyResult(PolicyDecision.REFUSE, reason)
    all_findings = [
        replace(finding, rule=None) if is_directory_write_rule(finding.rule or "", directory) else finding
        for action in actions
        for finding in list_findings(action, directory, task_stashes, created_files)
        + list_ask_findings(action, policy, directory)
    ]
    needs_git_variables = any(finding.needs_git_variables for finding in all_findings)
    findings = [
        finding
        for finding in all_findings
        if not (policy != "read-only" and finding.rule in allowed_rules)
        and not (allows_unknown_programs and finding.is_unknown_program)
    ]
    if findings and policy == "read-only":
        reason = f"{findings[0].reason} This task is read-only, and can't ask for approval."
        return PolicyResult(PolicyDecision.REFUSE, reason)
    if findings:
        rules = tuple(dict.fromkeys(finding.rule or "" for finding in findings))
        is_storable = all(rules) and len(rules) <= MAX_RULE_COUNT
        reasons = list(dict.fromkeys(finding.reason for finding in findings))
        reason = " ".join(reasons[:_MAX_REASON_COUNT])
        return PolicyResult(PolicyDecision.ASK, reason, rules if is_storable else (), needs_git_variables)
    return PolicyResult(PolicyDecision.ALLOW, needs_git_variables=needs_git_variables)


def list_findings(
    action: Action, directory: Path, task_stashes: Collection[str] = (), created_files: CreatedFiles | None = None
) -> list[Finding]:
    """Return each cause of an approval of `action` under the policy `guarded`. Blocks."""
    try:
        return list(
            _iter_findings(action, Path(os.path.realpath(directory)), task_stashes, created_files or CreatedFiles())
        )
    except CommandParseError:
        return [Finding("The command can't be parsed, or what it runs is known only by running it.")]
    except OSError, ValueError, RecursionError:
        return [Finding("A path can't be checked.")]


def list_ask_findings(action: Action, policy: Policy, directory: Path) -> list[Finding]:
    """Return the finding that the policy `ask` adds to `list_findings`. Its rule names all of `action`. Blocks."""
    if policy != "ask":
        return []
    match action:
        case ShellAction():
            rule = format_exact_rule(action.command)
        case WriteAction():
            try:
                rule = format_path_rule(directory / action.path, Path(os.path.realpath(directory)), is_write=True)
            except OSError, ValueError:
                rule = None
        case ToolAction():
            rule = format_command_rule(["tool", action.name])
        case _:  # a read needs no approval, and a fetch already has a finding
            return []
    return [Finding("This agent asks before every write and command.", rule)]


def is_read_only_command(command: str) -> bool:
    """Return whether the shell `command` is known to write nothing."""
    try:
        return not any(map(may_write, parse_shell_command(command)))
    except CommandParseError, ValueError:
        return False


def describe_policy(policy: Policy) -> str:
    """Return what `policy` allows, as text for a user."""
    return _DESCRIPTIONS[policy]


def _is_read_only_action(action: Action) -> bool:
    if isinstance(action, ShellAction):
        return is_read_only_command(action.command)
    return isinstance(action, ReadAction) or (isinstance(action, ToolAction) and action.read_only)


def _iter_findings(
    action: Action, directory: Path, task_stashes: Collection[str], created_files: CreatedFiles
) -> Iterator[Finding]:
    paths = PathChecker(directory, created_files)
    match action:
        case ReadAction():
            yield from paths.check_access(directory / action.path, is_write=False)
        case WriteAction():
            yield from paths.check_file_write(directory / action.path, action.diff)
        case ShellAction():
            steps, program_findings = inspect_command(action.command, directory)
            yield from program_findings
            yield from iter_command_findings(action.command, steps, paths, task_stashes)
        case FetchAction():
            url = urlsplit(action.url)
            origin = f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}"
            yield Finding("The tool uses the network.", format_command_rule(["fetch", origin]) if url.netloc else None)
        case ToolAction() if not action.read_only:
            yield Finding("The tool is not marked read-only.", format_command_rule(["tool", action.name]))
