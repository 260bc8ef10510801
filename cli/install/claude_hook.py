"""Adds and removes the SessionStart hook in Claude Code's settings.

`content` is the settings file's content, or None if the file does not exist. Invalid settings raise `ValueError`.
"""

from typing import Any

from msgspec import Struct, field

from yak.cli.install import json_edit
from yak.supervisor.registry.json_files import convert_values, parse_object

_KEY_PATH = ("hooks", "SessionStart")
_HOOK_TIMEOUT_SECONDS = 30


class InstalledHook(Struct, frozen=True):
    """The record from which removal restores the file byte for byte. It contains none of the user's settings."""

    command: str
    existing_depth: int = field(name="levels")
    """The number of keys of `_KEY_PATH` that existed before."""
    container_whitespace: str = field(name="blank")
    """The content of the innermost existing container, if it was empty."""
    file_whitespace: str | None = field(name="file")
    """The content of the file, if it was blank."""
    created_file: bool = field(name="created")


class _HookGroup(Struct):
    hooks: list[dict[str, Any]] = []


class _HookEvents(Struct, frozen=True, rename="pascal"):
    session_start: list[_HookGroup] = []


class _ClaudeSettings(Struct):
    hooks: _HookEvents = _HookEvents()


def has_inbox_hook(content: bytes | None) -> bool:
    """Return whether any hook shows the inbox: an installed one, an edited one or the user's own."""
    commands = (
        str(handler.get("command")) for group in _parse_hook_groups(content) for handler in group.get("hooks", [])
    )
    return any("yakctl" in command and "inbox --here" in command for command in commands)


def add_hook(content: bytes | None, command: str) -> tuple[bytes, InstalledHook]:
    """Return `content` with a hook that runs `command`, and the record that `remove_hook` needs."""
    original_text = _decode_text(content)
    is_blank = _is_blank(original_text)
    text = "{}\n" if is_blank else original_text
    settings = parse_object(text.encode())
    group = {"hooks": [_build_handler(command)]}
    if "hooks" not in settings:
        existing_depth = 0
        text, whitespace = json_edit.append_item(text, (), "hooks", {"SessionStart": [group]})
    elif "SessionStart" not in settings["hooks"]:
        existing_depth = 1
        text, whitespace = json_edit.append_item(text, ("hooks",), "SessionStart", [group])
    else:
        existing_depth = 2
        text, whitespace = json_edit.append_item(text, _KEY_PATH, None, group)
    hook = InstalledHook(
        command=command,
        existing_depth=existing_depth,
        container_whitespace=whitespace,
        file_whitespace=original_text if is_blank else None,
        created_file=content is None,
    )
    return text.encode(), hook


def remove_hook(content: bytes | None, hook: InstalledHook) -> bytes | None:
    """Return `content` without `hook`, or None if the file should be deleted. Keep a hook that the user has edited."""
    handler = _build_handler(hook.command)
    for index, group in enumerate(_parse_hook_groups(content)):
        if group == {"hooks": [handler]}:
            return _remove_group(_decode_text(content), index, hook)
        if handler in (handlers := group.get("hooks", [])) and len(handlers) > 1:
            handler_path = (*_KEY_PATH, index, "hooks", handlers.index(handler))
            return json_edit.remove_item(_decode_text(content), handler_path).encode()
    return content


def _remove_group(text: str, index: int, hook: InstalledHook) -> bytes | None:
    """Remove the group at `index`, and each enclosing container that was created for it and has no other item."""
    settings = parse_object(text.encode())
    containers = [settings, settings["hooks"], settings["hooks"]["SessionStart"]]
    depth = len(_KEY_PATH)
    while depth > hook.existing_depth and len(containers[depth]) == 1:
        depth -= 1
    if hook.file_whitespace is not None and depth == 0 and len(settings) == 1:
        return None if hook.created_file else hook.file_whitespace.encode()
    return json_edit.remove_item(text, (*_KEY_PATH, index)[: depth + 1], hook.container_whitespace).encode()


def _parse_hook_groups(content: bytes | None) -> list[dict[str, Any]]:
    if _is_blank(text := _decode_text(content)):
        return []
    settings = parse_object(text.encode())
    convert_values(settings, _ClaudeSettings)
    return list(settings.get("hooks", {}).get("SessionStart", []))


def _build_handler(command: str) -> dict[str, object]:
    return {"type": "command", "command": command, "timeout": _HOOK_TIMEOUT_SECONDS}


def _decode_text(content: bytes | None) -> str:
    try:
        return (content or b"").decode()
    except UnicodeDecodeError:
        raise ValueError("the text is not UTF-8") from None


def _is_blank(text: str) -> bool:
    return not text.strip("\ufeff \t\r\n")
