"""`/help`, `/status`, `/policy`, `/new-session` and `/compact`."""

from yak.actors.backends.prompt_profile import get_prompt_profile
from yak.actors.commands.base import CommandContext, CommandResponse
from yak.actors.execution.conversations.backend_changes import claim_conversation
from yak.actors.execution.conversations.unfinished_tasks import clear_unfinished_tasks
from yak.actors.policy.evaluation import describe_policy
from yak.actors.tasks.scheduler import READ_ONLY_QUEUE, get_write_queue_name
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.backends.capabilities import Capability, has_capability
from yak.wire.backends.validation import require_capability
from yak.wire.models.slash_commands import SLASH_COMMANDS
from yak.wire.version import VERSION

_STANDING_WORKTREE_QUEUE = get_write_queue_name(STANDING_WORKTREE)
"""Its tasks use the same conversations as those in the workspace, whose queue a mutating command already holds."""


async def list_commands(_: CommandContext) -> CommandResponse:
    """Return the name and summary of every slash command."""
    lines = ["Send any text to start a task, or one of:"]
    lines += [f"{name:<14}{summary}" for name, summary in SLASH_COMMANDS.items()]
    return CommandResponse("\n".join(lines), {"commands": SLASH_COMMANDS})


async def show_status(context: CommandContext) -> CommandResponse:
    """Return the agent's backend, model, prompt profile and task counts."""
    config = context.actor.config
    status = context.actor.get_status()
    paused_count = len(context.actor.task_manager.inbox)
    profile = None
    if context.actor.backend_manager.uses_model and has_capability(config.settings.backend, Capability.PROMPT_PROFILE):
        profile = get_prompt_profile(config)
    data = {
        "agent": config.agent,
        "version": VERSION,
        "backend": config.settings.backend,
        "model": config.model.model,
        "promptProfile": profile,
        "running": status.running,
        "queued": status.queued,
        "waiting": paused_count,
    }
    model = f"{config.settings.backend}, model {config.model.model or 'default'}"
    if profile:
        model += f", {profile} prompt"
    counts = f"{status.running} running, {status.queued} queued, {paused_count} waiting for an answer"
    return CommandResponse(f"{config.agent} ({model}): {counts}.", data)


async def show_policy(context: CommandContext) -> CommandResponse:
    """Return the agent's policy, and whether it has a sandbox."""
    policy = context.actor.settings.policy
    sandbox = context.actor.settings.sandbox
    lines = [
        f"The policy is {policy}. {describe_policy(policy)}",
        "Commands run in an OS sandbox." if sandbox else "There is no sandbox, so this guards only against mistakes.",
        f"No message changes it; `yakctl set {context.actor.config.agent} --policy NAME` does.",
        "`/policy list` shows the stored rules, and `/policy check COMMAND` whether a command would ask.",
    ]
    return CommandResponse("\n".join(lines), {"policy": policy, "sandbox": sandbox})


async def start_new_session(context: CommandContext) -> CommandResponse:
    """Delete the history of the caller's conversations, both for edits and for questions."""
    actor = context.actor
    async with (
        actor.scheduler.acquire_queue(READ_ONLY_QUEUE),
        actor.scheduler.acquire_queue(_STANDING_WORKTREE_QUEUE),
        actor.backend_manager.acquire_backend(needs_slot=False) as backend,
    ):
        for conversation in context.get_conversation_name(), context.get_conversation_name(read_only=True):
            if backend.needs_runtime:
                await claim_conversation(conversation, actor.backend_manager.backend_config, actor.store)
            await backend.delete_conversation(conversation)
            clear_unfinished_tasks(actor.store, conversation)
            for task in actor.task_manager.active_tasks.values():
                execution = task.execution
                if execution.conversation == conversation and execution.turn.count:
                    execution.turn.repeat_first_message(execution.origin)  # it was deleted with the history
                    task.save()
    return CommandResponse("The next task starts a new conversation.", {"newSession": True})


async def compact_conversation(context: CommandContext) -> CommandResponse:
    """Replace the history of the caller's conversation with a summary."""
    actor = context.actor
    require_capability(actor.settings.backend, Capability.COMPACTION, "/compact")
    conversation = context.get_conversation_name()
    async with (
        actor.scheduler.acquire_queue(_STANDING_WORKTREE_QUEUE),
        actor.backend_manager.acquire_backend() as backend,
    ):
        if backend.needs_runtime:
            await claim_conversation(conversation, actor.backend_manager.backend_config, actor.store)
        token_count = await backend.compact_conversation(conversation, actor.resources.workspace)
    text = f"The conversation was compacted, which freed {token_count} tokens."
    return CommandResponse(text, {"tokensRemoved": token_count})
