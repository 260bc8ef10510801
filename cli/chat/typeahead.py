"""Buffers keystrokes during a turn, so that they neither corrupt the screen nor answer a question."""

import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.application import get_app_session
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

TOGGLE_TOOLS_KEY = Keys.ControlO


class TypeaheadBuffer:
    """Collects the keys that are pressed while no prompt is active, for the next prompt."""

    def __init__(self) -> None:
        session = get_app_session()
        self._input = session.input
        self._output = session.output
        self._buffered_keys: list[KeyPress] = []

    @contextmanager
    def capture_keys(self) -> Iterator[None]:
        """Disable echo and line buffering within the context. Ctrl+C stays a signal, and a paste is one key press."""
        saved_attributes = termios.tcgetattr(sys.stdin)
        attributes = termios.tcgetattr(sys.stdin)
        attributes[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
        attributes[tty.IFLAG] &= ~termios.ICRNL
        attributes[tty.CC][termios.VMIN] = 1
        try:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, attributes)
            self._output.enable_bracketed_paste()
            self._output.flush()
            yield
        finally:
            self._output.disable_bracketed_paste()
            self._output.flush()
            termios.tcsetattr(sys.stdin, termios.TCSANOW, saved_attributes)

    def poll_keys(self) -> bool:
        """Buffer the available keys. Return whether `TOGGLE_TOOLS_KEY` was pressed an odd number of times."""
        keys = get_typeahead(self._input) + self._input.read_keys()
        self._buffered_keys += [press for press in keys if press.key not in (TOGGLE_TOOLS_KEY, Keys.CPRResponse)]
        return sum(press.key == TOGGLE_TOOLS_KEY for press in keys) % 2 == 1

    @property
    def preview(self) -> str:
        """An approximation of the text that the buffered keys will enter."""
        text = ""
        for press in self._buffered_keys:
            if press.key == Keys.Backspace:
                text = text[:-1]
            elif press.key in (Keys.Enter, Keys.BracketedPaste) or not isinstance(press.key, Keys):
                text += press.data
        return "⏎".join(text.replace("\r", "\n").split("\n"))

    def release_keys(self) -> None:
        """Pass the buffered keys to the next prompt."""
        store_typeahead(self._input, self._buffered_keys + get_typeahead(self._input))
        self._buffered_keys = []
