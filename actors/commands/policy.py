"""The subcommands of `/policy`, which need no model and wait in no queue."""

from msgspec import to_builtins

from yak.actors.commands import policy_rules
from yak.actors.commands.base import CommandContext, CommandResponse
from yak.wire.models.policy import format_rule_list


async def check_command(context: CommandContext) -> CommandResponse:
    """Return what the policy would do with the shell command in the argument."""
    check = await policy_rules.check_command(context.actor, context.argument)
    return CommandResponse(check.format_text(), to_builtins(check))


async def list_rules(context: CommandContext) -> CommandResponse:
    """Return the stored rules."""
    rules = context.actor.resources.rule_store.list_rules()
    return CommandResponse(format_rule_list(rules), {"rules": rules})


async def allow_rule(context: CommandContext) -> CommandResponse:
    """Store the rule in the argument."""
    change = await policy_rules.allow_rule(context.actor, context.argument, context.origin)
    return CommandResponse(change.format_text(), to_builtins(change))


async def revoke_rule(context: CommandContext) -> CommandResponse:
    """Remove the rule in the argument."""
    change = await policy_rules.revoke_rule(context.actor, context.argument, context.origin)
    return CommandResponse(change.format_text(), to_builtins(change))
