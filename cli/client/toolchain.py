"""Sends the toolchain of the user's terminal to the host."""

import os

from msgspec.structs import replace

from yak.wire.protocol.control import CallAgent, ControlCommand
from yak.wire.protocol.operations import SendMessage
from yak.wire.system.processes import PROCESS_TAG_VARIABLE
from yak.wire.system.toolchain import Toolchain, capture_toolchain


def capture_terminal_toolchain() -> Toolchain | None:
    """Return the toolchain of this process, or None if it is an agent's command, which only Linux tells the host."""
    if PROCESS_TAG_VARIABLE in os.environ:
        return None
    try:
        return capture_toolchain(os.environ, os.getcwd())
    except FileNotFoundError:  # the working directory has been deleted
        return capture_toolchain(os.environ)


def attach_toolchain(command: ControlCommand) -> ControlCommand:
    """Return `command`, with the terminal's toolchain if it sends a message."""
    if isinstance(command, CallAgent) and isinstance(command.operation, SendMessage):
        return replace(command, operation=replace(command.operation, toolchain=capture_terminal_toolchain()))
    return command
