"""Builds and formats the input requests of a task."""

from collections.abc import Sequence

import msgspec

from yak.actors.policy.actions import Action, FetchAction, ReadAction, ShellAction, ToolAction, WriteAction
from yak.actors.policy.rule_store import contains_secret
from yak.wire.a2a.types import Part
from yak.wire.ids import generate_id
from yak.wire.models.input_requests import InputRequest
from yak.wire.models.policy import format_rules


def create_action_approval(actions: tuple[Action, ...], reason: str, rules: Sequence[str] = ()) -> InputRequest:
    """Return a request to approve `actions`, which need approval for `reason`.

    It offers `always` if there are `rules` that would allow `actions`, and they contain no secret.
    """
    question = f"Approve this? {reason}\n\n{describe_actions(actions)}"
    if not rules:
        return _create_approval(question, no_rule_reason=f"No rule can allow this. {reason}")
    if contains_secret(rules):
        return _create_approval(question, no_rule_reason="The rule would contain a secret.")
    request = _create_approval(f"{question}\n\n{format_rules('`always` stores', list(rules))}")
    request.rules = list(rules)
    request.choices.append("always")  # last, so that the index of `deny` is the same in every approval
    return request


def create_plan_approval(plan: str) -> InputRequest:
    """Return a request to approve `plan`."""
    question = f"Carry out this plan? Deny it with a reason to have it revised.\n\n{plan}"
    return _create_approval(question, no_rule_reason="No rule can approve a plan.")


def describe_actions(actions: tuple[Action, ...]) -> str:
    """Return exactly what a tool call would do: a line for each action, followed by the distinct diffs."""
    lines: list[str] = []
    diffs: list[str] = []
    for action in actions:
        match action:
            case ShellAction():
                lines.append(f"Run: {action.command}")
            case WriteAction():
                lines.append(f"Write: {action.path}")
                diffs.append(action.diff.strip("\n"))
            case ReadAction():
                lines.append(f"Read: {action.path}")
            case FetchAction():
                lines.append(f"Fetch: {action.url}")
            case ToolAction():
                lines.append(f"Call: {action.name} {action.arguments}")
    return "\n".join([*lines, *dict.fromkeys(diffs)])


def build_request_parts(request: InputRequest) -> list[Part]:
    """Return the parts of the status message for `request`: text for a person, and data for a program."""
    lines = [request.question, request.authorization_url]
    if request.kind == "approval":
        lines.append(f"\nAnswer {describe_approval_answers(request)}.")
    elif request.choices:
        lines.append(f"Choices: {' | '.join(request.choices)}")
    elif fields := (request.requested_schema or {}).get("properties"):
        lines.append(f"Fields: {', '.join(fields)}")
    return [Part(text="\n".join(filter(None, lines))), Part(data=msgspec.to_builtins(request))]


def describe_approval_answers(request: InputRequest) -> str:
    """Return the answers that the approval `request` takes, as a phrase."""
    always = "`always`, " if request.rules else ""
    return f"`approve` (or `once`, `y`), {always}or `deny` (or `n`) with a reason if you have one"


def _create_approval(question: str, *, no_rule_reason: str = "") -> InputRequest:
    return InputRequest(
        request_id=generate_id(),
        kind="approval",
        question=question,
        choices=["approve", "deny"],
        allow_freeform=False,
        no_rule_reason=no_rule_reason,
    )
