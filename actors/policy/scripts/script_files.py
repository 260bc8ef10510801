"""Reads script files as they will be when a step of a command runs."""

import os
from pathlib import Path

from msgspec import Struct

from yak.actors.checks.definitions.manifests import read_script
from yak.actors.policy.arguments import UNKNOWN, get_operands, has_option
from yak.actors.policy.shell_steps import Redirect, SimpleCommand
from yak.actors.redaction.credentials import is_credential


class Script(Struct, frozen=True):
    """Shell text that a call runs."""

    name: str
    text: str | None
    """None if it cannot be resolved."""
    directory: Path


class UnknownContentError(Exception):
    """An earlier step of the command writes the file, and its text does not determine the content."""


class ScriptFiles:
    """The files on disk, overlaid with those that earlier steps of one command write."""

    def __init__(self) -> None:
        self._contents: dict[str, str | None] = {}
        self._edited_paths: set[str] = set()

    def read_file(self, path: Path, *, ignores_edits: bool = False) -> str:
        """Return the text at `path`; empty if it is missing or too large. Raise `UnknownContentError`.

        With `ignores_edits`, a file that an earlier step edits in place has its present text.
        """
        key = os.path.realpath(path)
        if key in self._edited_paths and not ignores_edits:
            raise UnknownContentError
        if key not in self._contents:
            return "" if is_credential(path.name) else read_script(path)
        content = self._contents[key]
        if content is None:
            raise UnknownContentError
        return content

    def read_first_file(self, directory: Path, names: tuple[str, ...]) -> str:
        """Return the text of the first of `names` that is a non-empty file in `directory`."""
        return next(filter(None, (self.read_file(directory / name) for name in names)), "")

    def record_writes(self, call: SimpleCommand, redirects: list[Redirect], cwd: Path) -> None:
        """Record what `call` and its output `redirects` write."""
        for redirect in redirects:
            self._write_file(cwd / redirect.path, _get_output(call), is_append=redirect.is_append)
        operands = get_operands(call.arguments)
        if call.program == "tee":
            for operand in operands:
                self._write_file(cwd / operand, call.stdin, is_append=has_option(call.arguments, "-a --append"))
        elif call.program in ("cp", "mv", "ln", "install") and len(operands) == 2:
            source, target = cwd / operands[0], cwd / operands[1]
            target = target / source.name if os.path.isdir(target) else target
            self._write_file(target, self._read_if_known(source), is_append=False)
        elif call.program in ("sed", "perl", "sd", "yq") and not call.is_read_only:
            self._edited_paths.update(os.path.realpath(cwd / operand) for operand in operands)
        elif operands[:2] == ["pkg", "set"] and any(operand.startswith("scripts") for operand in operands):
            self._edited_paths.add(os.path.realpath(cwd / "package.json"))

    def _read_if_known(self, path: Path) -> str | None:
        try:
            return self.read_file(path)
        except UnknownContentError:
            return None

    def _write_file(self, path: Path, content: str | None, *, is_append: bool) -> None:
        if is_append and content is not None:
            previous_content = self._read_if_known(path)
            content = None if previous_content is None else previous_content + content
        self._contents[os.path.realpath(path)] = content


def _get_output(call: SimpleCommand) -> str | None:
    """Return what `call` prints, or None if its text does not determine that."""
    match call.program, call.arguments:
        case "cat", []:
            return call.stdin
        case "echo", ["-e", *words]:
            text = _unescape_text(" ".join(words)) + "\n"
        case "echo", words:
            text = " ".join(word for word in words if word != "-n") + "\n"
        case "printf", [template] if "%" not in template:
            text = _unescape_text(template)
        case "printf", ["%s\\n" | "%s", *lines]:
            text = "\n".join(lines) + "\n"
        case _:
            return None
    return None if UNKNOWN in text else text


def _unescape_text(text: str) -> str:
    return text.replace("\\n", "\n").replace("\\t", "\t")
