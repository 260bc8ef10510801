"""Handles the operations on the policy, and applies a new rule to the tasks that wait for it."""

from contextlib import suppress

from msgspec import json

from yak.actors.commands import policy_rules
from yak.actors.context import ActorContext
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.handlers.task_messages import continue_task
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision
from yak.actors.policy.paths.created_files import ClaimRecorder
from yak.actors.redaction.redactor import get_redactor
from yak.wire.a2a.types import PAUSED_STATES, Message, Part, Role
from yak.wire.errors import YakError
from yak.wire.ids import generate_id
from yak.wire.models.policy import format_rules
from yak.wire.protocol import operations
from yak.wire.protocol.frames import Call, CallResult

_RULE_ORIGIN = operations.CallerOrigin("terminal")
"""Only a person adds a rule, so an approval by a rule is a person's."""


async def handle_policy_operation(context: ActorContext, call: Call, operation: operations.PolicyOperation) -> None:
    """Perform `operation`, and respond to `call`."""
    with context.catch_call_errors(call):
        result: object
        match operation:
            case operations.CheckCommand():
                result = await policy_rules.check_command(context, operation.command)
            case operations.ListRules():
                result = context.resources.rule_store.list_rules()
            case operations.AllowRule():
                result = await policy_rules.allow_rule(context, operation.rule, call.origin)
            case operations.RevokeRule():
                result = await policy_rules.revoke_rule(context, operation.rule, call.origin)
        context.outbox.enqueue(CallResult(call.id, json.encode(get_redactor().redact_data(result))))


async def approve_allowed_tasks(context: ActorContext) -> None:
    """Approve each waiting request that offers `always` and that the stored rules now allow."""
    for task in list(context.task_manager.active_tasks.values()):
        approval = task.execution.approval
        request = approval.input_request
        if task.state not in PAUSED_STATES or not request or not request.rules:
            continue
        if not set(request.rules).issubset(context.resources.rule_store.list_rules_or_none()):
            continue
        # The call may also have depended on a rule that was revoked since, or on another policy.
        directory = context.resources.get_directory(task.execution.worktree)
        claim_recorder = ClaimRecorder(context.resources.agent_directory)
        authorizer = TaskAuthorizer(
            task.execution, context.settings.policy, directory, context.resources.rule_store, claim_recorder
        )
        result = await authorizer.evaluate_actions(
            *approval.pending_actions, *map(ShellAction, approval.pending_commands)
        )
        if result.decision is not PolicyDecision.ALLOW:
            continue
        text = format_rules("Approved by", request.rules)
        parts = [Part(text=text), Part(data={"requestId": request.request_id, "answer": "approve"})]
        with suppress(YakError):  # the task was answered or canceled during the evaluation
            continue_task(context, Message(generate_id(), Role.USER, parts, task_id=task.id), _RULE_ORIGIN)
