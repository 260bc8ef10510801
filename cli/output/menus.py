"""Prompts for a line, a secret or one of several choices. Each raises `EOFError` at the end of input."""

import getpass
import sys
from collections.abc import Sequence

from yak.cli.output import prompts, terminal


def prompt_for_line(prompt: str) -> str:
    """Return the entered line without surrounding whitespace."""
    line = prompts.read_stdin_line(f"{prompt}: ")
    if line is None:
        raise EOFError
    return line.strip()


def prompt_for_secret(prompt: str) -> str:
    """Return the entered line without surrounding whitespace. The terminal does not echo it."""
    try:
        return getpass.getpass(f"{prompt}: ", sys.stderr).strip()
    except UnicodeDecodeError:
        return "\N{REPLACEMENT CHARACTER}"


def parse_choice(answer: str, choice_count: int) -> int | None:
    """Return the index of the choice that `answer` numbers, or None. An empty answer is the first choice."""
    numbers = [str(number) for number in range(1, choice_count + 1)]
    return numbers.index(answer or "1") if (answer or "1") in numbers else None


def print_choices(heading: str, labels: Sequence[str]) -> None:
    """Print `heading` and the numbered `labels`."""
    terminal.print_stderr("\n".join([heading, *prompts.format_choices(list(labels), numbered=True)]))


def prompt_for_choice(heading: str, labels: Sequence[str]) -> int:
    """Return the index of the label that the user chooses. An invalid answer repeats the prompt."""
    print_choices(heading, labels)
    while (index := parse_choice(prompt_for_line("Number [1]"), len(labels))) is None:
        terminal.print_stderr(f"Enter a number from 1 to {len(labels)}.")
    return index
