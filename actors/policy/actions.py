"""What a tool call would do, in the terms that the policy decides on."""

from msgspec import Struct


class ReadAction(Struct, frozen=True, tag="Read"):
    """Reads the file or directory at `path`."""

    path: str


class WriteAction(Struct, frozen=True, tag="Write"):
    """Creates or edits the file at `path`."""

    path: str
    diff: str


class ShellAction(Struct, frozen=True, tag="Shell"):
    """Runs `command` in a shell."""

    command: str


class FetchAction(Struct, frozen=True, tag="Fetch"):
    """Requests `url`."""

    url: str


class ToolAction(Struct, frozen=True, tag="Tool"):
    """Any other tool, such as an MCP server's."""

    name: str
    arguments: str
    read_only: bool = False


Action = ReadAction | WriteAction | ShellAction | FetchAction | ToolAction
