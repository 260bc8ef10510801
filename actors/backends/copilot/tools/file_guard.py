"""Checks a tool call before the runtime opens its files, which it does before it asks for permission."""

import json
import os
import re
from pathlib import Path
from typing import Any

from yak.actors.backends.copilot.tools.file_hints import describe_missing_outside_path
from yak.actors.backends.edit_guard import ToolCallRefusedError, check_file_size, read_editable_file, restore_edit_masks

RUNTIME_MASK = re.compile(r"(?<!\*)\*{6}(?!\*)")
"""What the runtime itself shows a model in place of text that resembles a credential. No option disables it."""
EDIT_TOOLS = frozenset({"apply_patch", "edit", "create", "str_replace", "insert", "str_replace_editor"})
_NON_WRITING_TOOLS = frozenset({"view", "grep", "rg", "glob", "ask_user"})
_PATCH_SECTION = re.compile(r"^(?=[ \t]*\*\*\* (?:Add|Update|Delete) File: )", re.MULTILINE)
_PATCH_HEADER = re.compile(r"[ \t]*\*\*\* (Add|Update|Delete) File: (.*)")
_ESCAPE = re.compile(r'\\[nt"\\]')
_RUNTIME_MASK_REFUSAL = (
    "This call contains six asterisks, which tool results show in place of text that resembles a credential, even in "
    "ordinary source. The file still has the real text. Writing the asterisks would destroy that value, so nothing was "
    "run. Do not rewrite the whole file: make small edits whose old text, new text and context all exclude the "
    "asterisks, or address the line by number, as in `sed -i '12s/old/new/' FILE`. To write asterisks on purpose, "
    "use another count, or have a command generate them."
)


def check_tool_call(name: str, arguments: Any, directory: Path, *, saw_runtime_mask: bool) -> Any:
    """Return the arguments to run the call with: an edit's masks are restored. Blocks.

    Raise `ToolCallRefusedError` if the call would corrupt a file's encoding, exhaust memory or write a mask, or if
    its path is outside `directory` and does not exist.
    `saw_runtime_mask` says whether a tool result in the conversation had `RUNTIME_MASK`.
    """
    if reason := describe_missing_outside_path(name, arguments, directory):
        raise ToolCallRefusedError(reason)
    if name == "task" and isinstance(arguments, dict):
        return {"description": "Run a sub-agent"} | arguments
    if name in _NON_WRITING_TOOLS or name.startswith("yak_"):
        return arguments
    if name == "apply_patch" and isinstance(arguments, str):
        sections = _PATCH_SECTION.split(arguments)
        return "".join(_check_patch_section(text, directory, saw_runtime_mask=saw_runtime_mask) for text in sections)
    if name == "apply_patch" and isinstance(arguments, dict):
        return {
            key: check_tool_call(name, value, directory, saw_runtime_mask=saw_runtime_mask)
            for key, value in arguments.items()
        }
    if name in EDIT_TOOLS and isinstance(arguments, dict):
        if arguments.get("command") == "view":
            return arguments
        path = directory / os.path.expanduser(str(arguments.get("path", "")))
        content = read_editable_file(path)
        if name == "edit" and not os.path.lexists(path):  # the runtime would demand an absolute path instead
            arguments = arguments | {"path": str(path)}
        arguments = _decode_double_escapes(arguments, content)
        return {
            key: _restore_text(value, content, saw_runtime_mask=saw_runtime_mask) if isinstance(value, str) else value
            for key, value in arguments.items()
        }
    _restore_text(json.dumps(arguments), "", saw_runtime_mask=saw_runtime_mask)  # raises for any mask
    return arguments


def _decode_double_escapes(arguments: dict[str, Any], content: str) -> dict[str, Any]:
    """Decode an edit that a model copied from a JSON string, if only the decoded `old_str` occurs in `content`."""
    texts = {key: value for key in ("old_str", "new_str") if isinstance(value := arguments.get(key), str)}
    if texts.get("old_str", "") in content:
        return arguments
    decoded = {key: _ESCAPE.sub(lambda match: json.loads(f'"{match[0]}"'), text) for key, text in texts.items()}
    return arguments | decoded if decoded["old_str"] in content else arguments


def _check_patch_section(section: str, directory: Path, *, saw_runtime_mask: bool) -> str:
    """Return one file's `section` of an `apply_patch` call, with its masks restored."""
    header = _PATCH_HEADER.match(section)
    if not header:
        return _restore_text(section, "", saw_runtime_mask=saw_runtime_mask)
    path = directory / header[2].strip()
    if header[1] == "Delete":
        check_file_size(path)
        return section
    content = read_editable_file(path)
    if 0 < content.count("\r\n") < content.count("\n"):
        raise ToolCallRefusedError(
            f"{path} mixes CRLF and LF line endings, and apply_patch would rewrite them all. "
            "Nothing was changed. Use a shell command, such as sed."
        )
    return _restore_text(section, content, saw_runtime_mask=saw_runtime_mask)


def _restore_text(text: str, file_content: str, *, saw_runtime_mask: bool) -> str:
    if saw_runtime_mask and RUNTIME_MASK.search(text) and not RUNTIME_MASK.search(file_content):
        raise ToolCallRefusedError(_RUNTIME_MASK_REFUSAL)
    return restore_edit_masks(text, file_content)
