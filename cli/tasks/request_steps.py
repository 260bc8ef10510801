"""Submits a step of a request, and rejects one that may be meant for an earlier decision, proposal or delivery."""

import re
from collections.abc import Sequence

import click

from yak.cli.app.group import GlobalOptions
from yak.cli.client.connection import ControlClient
from yak.cli.client.displayed_requests import record_displayed, was_displayed
from yak.cli.client.ledger import is_stdin_terminal
from yak.cli.output.requests import format_turn
from yak.wire.errors import ErrorCode, YakError
from yak.wire.models.work_requests import APPROVING_STEPS, RequestStep, WorkRequest, WorkRequestTree, validate_fields
from yak.wire.protocol.ledger_commands import GetRequest, SubmitStep


def parse_move(value: str | None) -> int | None:
    """Return the move number that `--request` names. Raise `click.UsageError` if it is not a number."""
    if value is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}", value):
        raise click.UsageError("For a request, --request takes the `requestId` of `yakctl inbox --json`.")
    return int(value)


def decide_request(
    options: GlobalOptions, client: ControlClient, request_id: str, arguments: Sequence[str], move: int | None
) -> WorkRequest:
    """Decide a blocked request. `arguments` are an option, quoted or not, or an option and then a reason."""
    block = client.call(GetRequest(request_id), WorkRequest).block
    joined_arguments = " ".join(arguments)
    if block and joined_arguments.casefold() in map(str.casefold, block.choices):
        arguments = [joined_arguments]
    step = validate_fields(RequestStep, name="decide", option=arguments[0], text=" ".join(arguments[1:]))
    return submit_step(options, client, request_id, step, agent="", move=move)


def submit_step(
    options: GlobalOptions, client: ControlClient, request_id: str, step: RequestStep, agent: str, move: int | None
) -> WorkRequest:
    """Submit `step` as `agent`, at `move` if one is given.

    Raise `YakError` with the request's current state if it is past `move`, or if there is no `move` and the step
    would approve something that this terminal has not displayed.
    """
    if move is None and step.name in APPROVING_STEPS:
        tree = client.call(GetRequest(request_id), WorkRequestTree)
        move = tree.move
        if _is_ambiguous(tree, step) and not was_displayed(options.paths, tree.id, str(move)):
            raise _create_conflict(options, tree, f"{tree.id} has moved on since this terminal showed it")
    try:
        return client.call(
            SubmitStep(request_id, step, agent=agent, at_terminal=is_stdin_terminal(), move=move), WorkRequest
        )
    except YakError as error:
        if error.error_code is not ErrorCode.CONFLICT:
            raise
    tree = client.call(GetRequest(request_id), WorkRequestTree)
    raise _create_conflict(options, tree, f"{tree.id} has moved on from move {move}")


def _is_ambiguous(tree: WorkRequestTree, step: RequestStep) -> bool:
    """Return whether `step` applies now, and could also have answered something earlier in the history."""
    if tree.state != APPROVING_STEPS[step.name]:
        return False
    step_names = [entry.step for entry in tree.history]
    if step.name == "decide":
        return "decide" in step_names or "reassign" in step_names
    return step_names.count("propose" if step.name == "accept" else "deliver") > 1


def _create_conflict(options: GlobalOptions, tree: WorkRequestTree, reason: str) -> YakError:
    record_displayed(options.paths, [tree])
    return YakError(
        ErrorCode.CONFLICT, f"{reason}, so the step was not taken. It is now:\n{format_turn(options, tree)}"
    )
