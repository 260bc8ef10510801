"""The state of one run of the shell parser: its steps so far, its variables and its resource limits."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from yak.actors.policy.arguments import UNKNOWN, CommandParseError
from yak.actors.policy.shell_steps import ControlFlow, Redirect, SimpleCommand, Step, SubshellBoundary

MAX_TEXT_LENGTH = 200_000
MAX_EXPANDED_LENGTH = 10 * MAX_TEXT_LENGTH
MAX_DEPTH = 150
MAX_WORD_COUNT = 20_000

_HARMLESS_VARIABLE = re.compile(r"[a-z_][a-z_0-9]*|[A-Z]|LC_\w+|LANG|TZ|NO_COLOR|IFS|FILES?|DIR")
_HARMLESS_ASSIGNMENTS = (("GIT_PAGER", "cat"), ("PAGER", "cat"))
_DIRECTORY_VARIABLE = re.compile(r"\w*(?:HOME|TMPDIR|_ROOT|_DIR)|GOPATH")


class ParserState:
    """Collects the steps of one command. Methods raise `CommandParseError` past a limit."""

    def __init__(self, *, is_script: bool = False) -> None:
        self.is_script = is_script
        """The text is a project script, in which an unknown program is a step and not an error."""
        self.function_names: set[str] = set()
        self.assignments: list[tuple[str, str]] = []
        self.positional_values: list[str] | None = None
        """The words of `"$@"`, if they are known."""
        self.has_input = False
        self.quoted_globs: set[str] = set()
        """The words with wildcards in quotes or after a backslash, which the shell does not expand."""
        self.unquoted_globs: set[str] = set()
        self.steps: list[Step] = []
        self.variables = {name: value for name, value in os.environ.items() if _DIRECTORY_VARIABLE.fullmatch(name)}
        self.variables["PWD"] = "."
        self.variables["!"] = "%1"  # the last background job
        self._depth = 0
        self._word_count = 0
        self._total_length = 0
        self._control_flow = ControlFlow.SEQUENTIAL

    def add_step(self, step: SimpleCommand | Redirect) -> None:
        """Append `step`, with the current control flow."""
        self.steps.append(step._replace(control_flow=self._control_flow) if self._control_flow else step)

    def assign_variable(self, name: str, value: str) -> None:
        """Set the variable `name`, and add a step if that may affect what later programs do."""
        self.variables[name] = value
        self.assignments.append((name, value))
        if name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
            self.add_step(Redirect(value, is_write=True))
        if not _HARMLESS_VARIABLE.fullmatch(name) and (name, value) not in _HARMLESS_ASSIGNMENTS:
            self.add_step(SimpleCommand("export", [], is_read_only=False))  # such as PATH, which changes what runs

    def add_unknown_call(self, arguments: list[str]) -> None:
        """Add a call whose program is known only at run time. Raise `CommandParseError` outside a project script."""
        if not self.is_script:
            raise CommandParseError
        self.add_step(SimpleCommand(UNKNOWN, arguments, is_read_only=False))

    def set_positional_values(self, values: list[str]) -> None:
        """Set `$0`, `$1` and so on to `values`."""
        self.variables |= {str(position): value for position, value in enumerate(values)}
        self.variables |= dict.fromkeys(("BASH_SOURCE", "BASH_SOURCE[0]"), values[0])
        self.positional_values = values[1:]

    def clear_positional_values(self) -> None:
        """Make `$1` and the later parameters unknown."""
        self.variables |= {name: UNKNOWN for name in self.variables if name.isdigit() and name != "0"}
        self.positional_values = None

    def count_word(self, length: int) -> None:
        """Count one word or script of `length` characters against the limits."""
        self._word_count += 1
        self._total_length += length
        is_too_long = length > MAX_TEXT_LENGTH or self._total_length > MAX_EXPANDED_LENGTH
        if is_too_long or self._word_count > MAX_WORD_COUNT or self._depth > MAX_DEPTH:
            raise CommandParseError

    @contextmanager
    def enter_level(self, *, is_subshell: bool = False) -> Iterator[None]:
        """Count one level of nesting. With `is_subshell`, enclose its steps in subshell boundaries."""
        self._depth += 1
        self.count_word(0)
        if is_subshell:
            self.steps.append(SubshellBoundary.ENTER)
        yield
        if is_subshell:
            self.steps.append(SubshellBoundary.LEAVE)
        self._depth -= 1

    @contextmanager
    def enter_input(self, *, has_input: bool) -> Iterator[None]:
        """With `has_input`, mark the calls that are added in the context as having a standard input."""
        had_input = self.has_input
        self.has_input |= has_input
        yield
        self.has_input = had_input

    @contextmanager
    def enter_control_flow(self, control_flow: ControlFlow) -> Iterator[None]:
        """Add `control_flow` to the steps that are added in the context."""
        outer_control_flow = self._control_flow
        self._control_flow |= control_flow
        yield
        self._control_flow = outer_control_flow
