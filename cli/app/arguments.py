"""The TEXT argument of several commands, which is read from the command line or from stdin."""

import sys

import click

from yak.cli.app.errors import create_too_large_error
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.operations import MAX_REQUEST_BYTES

text_argument = click.argument("text_arguments", metavar="TEXT", nargs=-1, required=True)


def read_text(text_arguments: tuple[str, ...], metavar: str = "TEXT") -> str:
    """Return `text_arguments` joined by spaces, or the content of stdin if the only argument is `-`.

    Raise `click.UsageError` if the text is blank, and `YakError` if stdin is too large or not UTF-8.
    """
    text = " ".join(text_arguments)
    if text == "-":
        content = sys.stdin.buffer.read(MAX_REQUEST_BYTES + 1)
        if len(content) > MAX_REQUEST_BYTES:
            raise create_too_large_error()
        try:
            text = content.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError as error:
            raise YakError(ErrorCode.INVALID_PARAMS, f"Stdin is not UTF-8 at byte {error.start}. Convert it.") from None
    if not text.strip():
        raise click.UsageError(f"{metavar} is empty.")
    return text
