"""Formats work requests: the current turn, a table row, and the whole tree."""

from collections.abc import Sequence

from yak.cli.app.group import GlobalOptions
from yak.cli.output import prompts, terminal
from yak.cli.output.ids import shorten_id
from yak.cli.output.inbox import format_inbox_entry
from yak.cli.output.receipts import format_receipt
from yak.wire.models.input_requests import InboxEntry
from yak.wire.models.work_requests import HistoryEntry, WorkRequest, WorkRequestTree

REQUEST_TABLE_HEADINGS = ["ID", "TYPE", "FROM", "TO", "STATE", "TURN", "TITLE"]


def format_turn(options: GlobalOptions, request: WorkRequest, blockers: Sequence[InboxEntry] = ()) -> str:
    """Return the latest steps of `request`, whose turn it is, and the next command.

    `blockers` are the inbox entries of the request and its descendants.
    """
    lines = [_format_heading(request)]
    if isinstance(request, WorkRequestTree):
        lines += map(_format_history_entry, _list_current_entries(request))
    return "\n".join([*lines, *_format_footer(options, request, blockers)])


def format_tree(options: GlobalOptions, tree: WorkRequestTree, blockers: Sequence[InboxEntry]) -> str:
    """Return the fields and history of `tree` and its descendants, then `blockers` and the next command."""
    footer = _format_footer(options, tree, blockers)
    if not (tree.mover or tree.undo):
        footer.pop()  # the next command would be `request show`, which prints this text
    return "\n".join([*_format_subtree(options, tree), "", *footer])


def format_request_row(request: WorkRequest) -> list[str]:
    """Return the cells of `request` under `REQUEST_TABLE_HEADINGS`."""
    turn = _describe_turn_holder(request)
    return [request.id, request.type, request.initiator, request.to, request.state, turn, _join_lines(request.title)]


def _list_current_entries(tree: WorkRequestTree) -> list[HistoryEntry]:
    """Return the latest step, preceded by the proposal or delivery that awaits an answer if that is an earlier one."""
    awaited_step = {"proposal": "propose", "evaluation": "deliver"}.get(tree.state)
    steps = tree.history[1:]
    awaited = [entry for entry in steps if entry.step == awaited_step][-1:]
    return awaited + [entry for entry in steps[-1:] if entry not in awaited]


def _format_heading(request: WorkRequest) -> str:
    default_recipient = "owner" if request.type == "decision" else "its consumers"
    parties = f"{request.initiator} → {request.to or default_recipient}"
    state: str = request.state
    if request.overridden:
        state += " by the owner's override"
    if request.rounds:
        noun = "round" if request.rounds == 1 else "rounds"
        state += f", {request.rounds} {noun}"
    return f"{request.id}  {request.type}  {parties}  [{state}]  {_join_lines(request.title)}"


def _describe_turn_holder(request: WorkRequest) -> str:
    match request.mover:
        case None:
            return "nobody"
        case "person":
            return f"a person, for {request.turn_of}" if request.turn_of else "the owner"
        case "host":
            return "the host, which checks the delivery"
    role = "Product Owner" if request.block else "agent"
    return f"the {role} {request.turn_of}"


def _format_footer(options: GlobalOptions, request: WorkRequest, blockers: Sequence[InboxEntry]) -> list[str]:
    """Return the lines that say what `request` waits for. The last line is the next command."""
    other_blockers = [entry for entry in blockers if entry.id != request.id]
    lines = [format_inbox_entry(options, entry) + "\n" for entry in other_blockers]
    if request.block:
        lines += [f"To decide ({request.block.kind}):", prompts.quote_text(request.block.question)]
        lines += prompts.format_choices(request.block.choices)
    elif request.state == "proposal":
        lines += prompts.format_choices(request.remaining_options)
    elif request.state == "evaluation" and request.mover == "person":
        lines.append("To send it back, give `--fail REASON` in place of `--pass`.")
    if other_blockers and request.mover not in ("person", None):
        lines.append("It goes on once a person has settled the above.")
    if request.delivery_note:
        lines.append(request.delivery_note)
    if request.undo:
        lines.append("Its changes are still in place. The next line reverts them.")
    return [*lines, f"turn: {_describe_turn_holder(request)}", f"next: {_add_host_flags(options, request.next)}"]


def _add_host_flags(options: GlobalOptions, command_line: str) -> str:
    return " && ".join(command + options.host_flags for command in command_line.split(" && "))


def _format_subtree(options: GlobalOptions, tree: WorkRequestTree) -> list[str]:
    body_prefix = "│ " if tree.children else "  "
    lines = [_format_heading(tree), *(body_prefix + line for line in _format_body(options, tree))]
    for child in tree.children:
        heading, *child_lines = _format_subtree(options, child)
        heading_prefix, line_prefix = ("└─ ", "   ") if child is tree.children[-1] else ("├─ ", "│  ")
        lines += [heading_prefix + heading, *(line_prefix + line for line in child_lines)]
    return lines


def _format_body(options: GlobalOptions, tree: WorkRequestTree) -> list[str]:
    lines = []
    if tree.parent:
        lines.append(f"part of: {tree.parent}")
    if tree.priority != "normal":
        lines.append(f"priority: {tree.priority}")
    fields = {
        "goal": tree.goal,
        "constraints": tree.constraints,
        "acceptance": tree.acceptance,
        "accept command": tree.accept,
        "options": "\n".join(tree.options),
        "chosen": tree.chosen,
        "turned down": "\n".join(tree.ruled_out),
    }
    for label, text in fields.items():
        if text:
            lines += [f"{label}:", *_indent_lines(prompts.quote_text(text))]
    lines.append("history:")
    for entry in tree.history:
        lines += _indent_lines(_format_history_entry(entry))
    if tree.receipt:
        lines += ["receipt:", *_indent_lines(format_receipt(tree.receipt))]
    if tree.undo:
        lines += ["undo:", *(f"  {_add_host_flags(options, command)}" for command in tree.undo)]
    return lines


def _format_history_entry(entry: HistoryEntry) -> str:
    option = f": {_join_lines(entry.option)}" if entry.option else ""
    task = f", task {shorten_id(entry.task)}" if entry.task else ""
    lines = [f"{entry.time}  {entry.step}{option}  by {entry.by} ({entry.channel}{task})"]
    if entry.step != "open" and (text := entry.text.strip()):  # the text of `open` repeats the goal
        lines += _indent_lines(prompts.quote_text(text))
    return "\n".join(lines)


def _indent_lines(text: str) -> list[str]:
    return [f"  {line}" for line in text.split("\n")]


def _join_lines(text: str) -> str:
    """Return `text` as one escaped line."""
    return terminal.escape_control_characters(" ".join(text.split()))
