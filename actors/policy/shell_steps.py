"""The steps into which a shell command is flattened."""

from enum import Enum, Flag, auto
from typing import NamedTuple


class ControlFlow(Flag):
    """The constructs that enclose a step."""

    SEQUENTIAL = 0
    CONDITIONAL = auto()
    """The step may not run, although no step before it fails."""
    REPEATED = auto()
    """The step is in a loop, or is a redirection that stays open for a group of commands."""


class SimpleCommand(NamedTuple):
    """One call of a program, with its arguments expanded as far as they are known."""

    program: str
    arguments: list[str]
    is_read_only: bool
    """The call is known to write nothing."""
    path: str = ""
    """The program as it was written."""
    control_flow: ControlFlow = ControlFlow.SEQUENTIAL
    is_wrapper: bool = False
    """The command that it runs follows as other steps."""
    has_input: bool = False
    """Its standard input is a pipe, a file, a here-document or a here-string."""
    stdin: str | None = None
    """The text of its here-document or here-string."""
    is_indirect: bool = False
    """A script or a wrapper runs it, or it is named by its path, so no function of the outer shell applies to it."""


class Redirect(NamedTuple):
    """A file that the shell opens for the next `SimpleCommand`."""

    path: str
    is_write: bool
    control_flow: ControlFlow = ControlFlow.SEQUENTIAL
    is_append: bool = False


class SubshellBoundary(Enum):
    """The start or the end of a subshell. A `cd` lasts until its subshell ends."""

    ENTER = 1
    LEAVE = 2


Step = SimpleCommand | Redirect | SubshellBoundary
