"""Formats a task's input request, and prompts the user for the answer."""

import sys
import termios
from collections.abc import Callable

from yak.cli.output import terminal
from yak.wire.models.input_requests import InputRequest

_APPROVAL_LABELS = {"approve": "approve (once, y)", "deny": "deny (n)"}

LineReader = Callable[[str], str | None]
"""Shows a prompt, and returns the entered line, or None at the end of input."""


def is_interactive() -> bool:
    """Return whether stdin and stderr are both terminals."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def quote_text(text: str) -> str:
    """Return `text` escaped and with a prefix on each line, so that no line can imitate the program's own output."""
    return "\n".join(f"| {line}" for line in terminal.escape_control_characters(text).split("\n"))


def format_choices(choices: list[str], *, numbered: bool = False) -> list[str]:
    """Return exactly one escaped line for each of `choices`, with a number or a dash."""
    lines = []
    for number, choice in enumerate(choices, 1):
        bullet = f"{number}." if numbered else "-"
        label = terminal.escape_control_characters(choice).replace("\n", "\\n")
        lines.append(f"  {bullet} {label}")
    return lines


def format_input_request(input_request: InputRequest, *, numbered: bool = False) -> str:
    """Return the quoted question, sign-in URL and form fields of `input_request`, followed by its choices."""
    lines = [input_request.question, input_request.authorization_url]
    if fields := (input_request.requested_schema or {}).get("properties"):
        lines.append(f"Fields: {', '.join(fields)}")
    question = quote_text("\n".join(filter(None, lines)))
    labels = input_request.choices
    if input_request.kind == "approval" and numbered:
        labels = [_APPROVAL_LABELS.get(choice, choice) for choice in labels]
    return "\n".join([question, *format_choices(labels, numbered=numbered)])


def read_stdin_line(prompt: str) -> str | None:
    """Write `prompt` to stderr, and return the next line of stdin, or None at the end of input."""
    terminal.write_text(prompt, sys.stderr)
    line = sys.stdin.buffer.readline().decode(sys.stdin.encoding, "replace")
    if line.endswith("\n"):
        return line
    terminal.print_stderr("")
    return None


def prompt_for_answer(input_request: InputRequest, read_line: LineReader) -> str | None:
    """Show `input_request`, and return the user's answer, or None at the end of input.

    A choice's number is replaced by its text. The caller must handle `KeyboardInterrupt`.
    """
    # If a choice is itself a number, a numeric answer would be ambiguous.
    numbered = not any(choice.strip().isdecimal() for choice in input_request.choices)
    choices_by_number = {}
    if numbered:
        choices_by_number = {str(number): choice for number, choice in enumerate(input_request.choices, 1)}
    prompt = "Answer"
    if input_request.kind == "approval":
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # input that precedes the question must not answer it
        # The line count reveals a command whose start has scrolled off the screen.
        prompt = f"Answer to the {len(input_request.question.splitlines())} lines above (a reason may follow `deny`)"
    terminal.print_stderr(format_input_request(input_request, numbered=numbered))
    while (line := read_line(f"{prompt}: ")) is not None:
        if answer := line.strip():
            return choices_by_number.get(answer, answer)
    return None
