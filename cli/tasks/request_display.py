"""Prints work requests, and records the questions that this displays, so that a later step binds to them."""

from collections.abc import Sequence

from yak.cli.app.group import GlobalOptions
from yak.cli.client.displayed_requests import record_displayed
from yak.cli.output import terminal
from yak.cli.output.requests import REQUEST_TABLE_HEADINGS, format_request_row, format_tree, format_turn
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.work_requests import WorkRequest, WorkRequestTree, walk_request_tree


def print_turn(options: GlobalOptions, request: WorkRequest, blockers: Sequence[InboxEntry] = ()) -> None:
    """Print whose turn it is in `request`, and the `blockers` that it waits for."""
    _record_questions(options, request, blockers)
    options.print_result(request, format_turn(options, request, blockers))


def print_tree(options: GlobalOptions, tree: WorkRequestTree, blockers: Sequence[InboxEntry]) -> None:
    """Print `tree` with its descendants, and the `blockers` that it waits for."""
    _record_questions(options, tree, blockers)
    options.print_result(tree, format_tree(options, tree, blockers))


def print_requests(options: GlobalOptions, requests: list[WorkRequest], empty_message: str) -> None:
    """Print `requests` as a table, or `empty_message` if there are none."""
    if options.json or not requests:
        record_displayed(options.paths, requests)
        options.print_result(requests, empty_message)
        return
    terminal.print_table(REQUEST_TABLE_HEADINGS, map(format_request_row, requests))
    terminal.print_stdout(f"next: yakctl request show {requests[0].id}{options.host_flags}")


def _record_questions(options: GlobalOptions, request: WorkRequest, blockers: Sequence[InboxEntry]) -> None:
    """Record what the output includes: child requests in JSON, and `blockers` in text."""
    if options.json and isinstance(request, WorkRequestTree):
        record_displayed(options.paths, walk_request_tree(request))
    else:
        record_displayed(options.paths, [request, *blockers])
