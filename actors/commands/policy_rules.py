"""Checks a command against the policy, and lists, adds and revokes stored rules, for `/policy` and `yakctl policy`."""

import asyncio
import re
from functools import partial

from yak.actors.context import ActorContext
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions
from yak.actors.policy.paths.created_files import load_created_files
from yak.actors.policy.rule_store import contains_secret
from yak.actors.policy.rule_text import parse_rules
from yak.actors.redaction.redactor import get_redactor
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.policy import CommandCheck, RuleChange
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.text import quote_json, truncate_end

_MAX_RULE_TEXT_LENGTH = 10_000
_MAX_QUOTE_LENGTH = 200
_WILDCARD_PATTERN = re.compile(r"(?:^|[\s:])\*+(?:\s|$)|^(?:read|write|fetch|tool)\s.*\*")


async def check_command(context: ActorContext, command: str) -> CommandCheck:
    """Return what the policy and the stored rules would do with `command` in the workspace. Nothing runs."""
    if not command.strip():
        raise YakError(ErrorCode.INVALID_PARAMS, "The command is empty.")
    await _refresh_secrets()
    policy = context.settings.policy
    workspace = context.resources.workspace
    created_files = await asyncio.to_thread(load_created_files, context.resources.agent_directory)
    evaluate_command = partial(evaluate_actions, [ShellAction(command)], policy, workspace, created_files=created_files)
    stored_rules = context.resources.rule_store.list_rules()
    result = await asyncio.to_thread(evaluate_command, allowed_rules=stored_rules)
    if result.decision is PolicyDecision.REFUSE:
        return CommandCheck("deny", result.reason, rules=[])
    if result.decision is PolicyDecision.ASK:
        return CommandCheck("ask", result.reason, rules=[] if contains_secret(result.rules) else list(result.rules))
    if stored_rules and (used_rules := (await asyncio.to_thread(evaluate_command)).rules):
        return CommandCheck("allow", f"Stored rules allow it: {', '.join(map(quote_json, used_rules))}.", rules=[])
    return CommandCheck("allow", f"The policy {policy} allows it.", rules=[])


async def allow_rule(context: ActorContext, text: str, origin: CallerOrigin) -> RuleChange:
    """Store the rules that let `text` run unasked.

    Raise `YakError` if `origin` is not a person, or if `text` is too broad or would never match.
    """
    _require_person(origin)
    if _WILDCARD_PATTERN.search(text.strip()):
        raise YakError(
            ErrorCode.INVALID_PARAMS, "That is too broad: a rule has no wildcards. Give one command or path in full."
        )
    await _refresh_secrets()
    rules = await _parse_rule_text(context, text)
    if not rules:
        raise YakError(
            ErrorCode.INVALID_PARAMS,
            f"{_quote_rule(text)} needs no approval at present, so this rule would never match. "
            "A rule is not a prefix: give the whole command that asks.",
        )
    change = RuleChange(added=context.resources.rule_store.add_rules(rules))
    if (policy := context.settings.policy) in ("open", "read-only"):
        change.warning = f"Rules have no effect while the policy is {policy}."
    elif any(" " not in rule for rule in rules):
        change.warning = "A rule is not a prefix: a program's name allows no subcommand. Try `yakctl policy check`."
    return change


async def revoke_rule(context: ActorContext, text: str, origin: CallerOrigin) -> RuleChange:
    """Remove the rule `text`, or else the rules that `allow_rule` stores for it.

    Raise `YakError` if `origin` is not a person, or if there is no such rule.
    """
    _require_person(origin)
    rule_store = context.resources.rule_store
    stored_rules = rule_store.list_rules()
    # A rule is listed with a mask if part of it became a secret after it was stored.
    rules = [rule for rule in stored_rules if text.strip() in (rule, get_redactor().redact(rule))]
    if not rules:
        try:
            rules = [rule for rule in await _parse_rule_text(context, text) if rule in stored_rules]
        except YakError:
            rules = []
    if not rules:
        raise YakError(ErrorCode.NOT_FOUND, f"No rule {_quote_rule(text)} is stored. `yakctl policy list` shows them.")
    rule_store.remove_rules(rules)
    return RuleChange(revoked=rules)


async def _parse_rule_text(context: ActorContext, text: str) -> list[str]:
    if len(text) > _MAX_RULE_TEXT_LENGTH:
        raise YakError(ErrorCode.TOO_LARGE, f"The text is longer than {_MAX_RULE_TEXT_LENGTH} characters.")
    return await asyncio.to_thread(parse_rules, text, context.resources.workspace, context.settings.policy)


async def _refresh_secrets() -> None:
    """Read the workspace's secrets, which an actor that has run no turn does not know yet."""
    await asyncio.to_thread(get_redactor().refresh, include_history=False)


def _require_person(origin: CallerOrigin) -> None:
    if not origin.is_person:
        raise YakError(ErrorCode.FORBIDDEN, "Only a person can add or revoke a rule. Ask the user to do it.")


def _quote_rule(text: str) -> str:
    return quote_json(truncate_end(get_redactor().redact(text.strip()[:_MAX_RULE_TEXT_LENGTH]), _MAX_QUOTE_LENGTH))
