"""Routes a caller's message to a slash command, a new task or an existing task."""

import hashlib
from functools import partial
from pathlib import Path

from msgspec import json

from yak.actors.checks.goals import has_test_goal
from yak.actors.commands.base import CommandContext, MessageCommand, TaskCommand, run_message_command
from yak.actors.commands.registry import parse_command
from yak.actors.commands.typos import reject_mistyped_command
from yak.actors.context import ActorContext
from yak.actors.handlers.task_messages import continue_task
from yak.actors.handlers.task_options import apply_task_options
from yak.actors.tasks.execution_state import ExecutionState
from yak.actors.tasks.scheduler import WORKSPACE_QUEUE
from yak.actors.tasks.subscriptions import Subscription
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.actors.worktrees.manager import STANDING_WORKTREE
from yak.wire.a2a.types import Message, SendMessageConfiguration, SendMessageRequest, join_text_parts
from yak.wire.errors import ErrorCode, YakError
from yak.wire.ids import generate_id
from yak.wire.models.commits import BATCH_KEY_PREFIX
from yak.wire.protocol.frames import Call
from yak.wire.protocol.operations import SendMessage
from yak.wire.system.toolchain import Toolchain

MAX_PAUSED_TASK_COUNT = 1024
_decode_request = json.Decoder(SendMessageRequest).decode


def handle_send_message(context: ActorContext, call: Call, operation: SendMessage) -> None:
    """Apply the message of `operation` at most once, and respond to `call`. Raise `YakError` if it is refused."""
    request = _decode_request(operation.request)
    message = request.message
    configuration = request.configuration or SendMessageConfiguration()
    if (configuration.history_length or 0) < 0:
        raise YakError(ErrorCode.INVALID_PARAMS, "historyLength must not be negative.")
    # A repeated call finds a new task by its id, which is the call's key. Any other send needs an idempotency record.
    idempotency_key = operation.key
    if message.task_id and not idempotency_key:
        idempotency_key = call.key
    digest = _compute_digest(message) if idempotency_key else b""
    command, argument = _parse_allowed_command(context, call, operation, message)
    if isinstance(command, MessageCommand):
        command_context = CommandContext(
            actor=context, origin=call.origin, context_id=message.context_id or generate_id(), argument=argument
        )
        _schedule_command(call, command, command_context, idempotency_key=idempotency_key, digest=digest)
        return

    idempotency = context.store.idempotency
    if idempotency_key and (stored_task_id := idempotency.get_result(idempotency_key, digest=digest)):
        _respond_to_call(context, call, stored_task_id.decode(), configuration)
        return
    task_id = message.task_id or call.key
    push_config = configuration.task_push_notification_config
    if push_config:
        push_config = context.push.prepare_config(task_id, push_config)
    toolchain = operation.toolchain if call.origin.via == "terminal" else None
    if message.task_id:
        _record_reply_toolchain(context, task_id, toolchain)
        continue_task(context, message, call.origin)
    elif not (call.repeats and context.store.find_row(task_id)):
        toolchain_state = ToolchainState(toolchain, libraries=operation.libraries)
        execution = ExecutionState(call.origin, read_only=operation.read_only, toolchain=toolchain_state)
        execution.is_batch_task = (operation.key or "").startswith(BATCH_KEY_PREFIX)
        execution.verification.library_baseline = operation.library_baseline
        _start_task(context, task_id, message, execution, command=command, argument=argument)
    if push_config:
        context.push.add_config(push_config, v0_3=operation.v0_3)
    if idempotency_key:
        idempotency.save_result(idempotency_key, task_id.encode(), digest=digest)
    _respond_to_call(context, call, task_id, configuration)


def _parse_allowed_command(
    context: ActorContext, call: Call, operation: SendMessage, message: Message
) -> tuple[MessageCommand | TaskCommand | None, str]:
    """Return the command of `message` and its argument.

    A message to a task or with a script is never a command. Raise `YakError` if the caller may not send the command.
    """
    if message.task_id or (message.metadata or {}).get("script") is not None:
        return None, ""
    text = join_text_parts(message.parts).lstrip()
    if text and not text.startswith("/"):
        return None, ""
    command, argument = parse_command(message)
    if not command:
        reject_mistyped_command(text, Path(context.config.workspace))
    elif call.origin.via == "agent":
        reason = "An agent may not send a slash command, nor run a `yakctl` command that does."
        raise YakError(ErrorCode.FORBIDDEN, f"{reason} Ask the user to run it.")
    elif operation.read_only and command.is_mutating:
        raise YakError(ErrorCode.FORBIDDEN, "That command changes something, and a question may not. Use `yakctl run`.")
    return command, argument


def _record_reply_toolchain(context: ActorContext, task_id: str, toolchain: Toolchain | None) -> None:
    if toolchain and (task := context.task_manager.active_tasks.get(task_id)):
        task.execution.toolchain.record_reply(toolchain)


def _respond_to_call(context: ActorContext, call: Call, task_id: str, configuration: SendMessageConfiguration) -> None:
    subscription = Subscription(call, "send", configuration.history_length)
    if configuration.return_immediately and not call.streamed:
        context.task_manager.subscriptions.complete_call(task_id, subscription)
    else:
        context.task_manager.subscribe(task_id, subscription)


def _schedule_command(
    call: Call, command: MessageCommand, command_context: CommandContext, *, idempotency_key: str, digest: bytes
) -> None:
    context = command_context.actor
    if not command.is_mutating:
        context.task_group.create_task(run_message_command(call, command, command_context))
        return
    job = partial(run_message_command, call, command, command_context, idempotency_key=idempotency_key, digest=digest)
    if command.skips_queue:
        context.task_group.create_task(job())
        return
    if call.repeats and not (idempotency_key and context.store.idempotency.get_result(idempotency_key, digest=digest)):
        raise YakError(ErrorCode.UNAVAILABLE, "The agent restarted, and this command may not have run. Send it again.")
    context.require_queue_capacity()
    context.scheduler.enqueue(WORKSPACE_QUEUE, job)


def _start_task(
    context: ActorContext,
    task_id: str,
    message: Message,
    execution: ExecutionState,
    *,
    command: TaskCommand | None,
    argument: str,
) -> None:
    context.require_queue_capacity()
    text = join_text_parts(message.parts)
    command_length = 0
    if command:
        prompt = command.prepare(execution, argument)
        command_length = len(text.rstrip()) - len(prompt)
    if len(context.task_manager.inbox) >= MAX_PAUSED_TASK_COUNT:
        raise YakError(
            ErrorCode.BUSY, f"{MAX_PAUSED_TASK_COUNT} of this agent's tasks wait for answers. See `yakctl inbox`."
        )
    apply_task_options(execution, message)
    if execution.toolchain.libraries and not execution.base_ref:
        raise YakError(ErrorCode.INVALID_PARAMS, "libraries requires metadata.base, so that the task has a worktree.")
    message.context_id = message.context_id or generate_id()
    execution.conversation = context.get_conversation_name(
        message.context_id, execution.origin, read_only=execution.read_only
    )
    if not execution.read_only:
        execution.verification.record_request(has_test_goal=not execution.script and has_test_goal(text))
        if (message.metadata or {}).get("worktree") is True or execution.base_ref or execution.script:
            execution.worktree = task_id[-8:]
            execution.conversation += f"@{execution.worktree}"
        elif context.settings.worktree:
            execution.worktree = STANDING_WORKTREE
    task = context.task_manager.create_task(task_id, message, execution, command_length=command_length)
    context.task_runner.queue_task(task)


def _compute_digest(message: Message) -> bytes:
    """Hash the fields that a retry repeats. Some clients generate a new messageId for each attempt."""
    return hashlib.sha256(json.encode([message.task_id, message.context_id, message.parts])).digest()
