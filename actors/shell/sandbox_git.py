"""Copies the user's Git identity and ignore rules for a sandbox, which hides the global Git configuration.

That file stays hidden, because its URLs and headers may contain tokens.
"""

import os
from pathlib import Path

from yak.actors.shell.sandbox_writes import WritableDirectories
from yak.wire.state.files import write_file_atomically
from yak.wire.system.git_settings import GitSetting

GIT_CONFIG_FILE = "gitconfig"
_IGNORE_FILE = "gitignore"
_COPIED_KEYS = ("user.name", "user.email", "core.autocrlf", "core.eol", "init.defaultbranch")


def write_sandbox_git_config(listing: list[GitSetting], output_directory: Path, writable: WritableDirectories) -> None:
    """Write `GIT_CONFIG_FILE`, with the global settings of `listing`, into `output_directory`. Blocks."""
    global_settings = {key: value for scope, key, value in listing if scope == "global"}
    settings = {key: global_settings[key] for key in _COPIED_KEYS if key in global_settings}
    settings["gc.auto"] = "0"  # it would fail on the read-only reflogs of other worktrees
    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    ignore_path = os.path.expanduser(global_settings.get("core.excludesfile", f"{config_home}/git/ignore"))
    is_readable = os.path.isabs(ignore_path) and os.path.isfile(ignore_path) and os.access(ignore_path, os.R_OK)
    if is_readable and not writable.is_redirected(ignore_path):
        write_file_atomically(output_directory / _IGNORE_FILE, Path(ignore_path).read_bytes(), sync=False)
        settings["core.excludesfile"] = str(output_directory / _IGNORE_FILE)
    text = "".join(_format_setting(key, value) for key, value in settings.items())
    write_file_atomically(output_directory / GIT_CONFIG_FILE, os.fsencode(text), sync=False)


def _format_setting(key: str, value: str) -> str:
    section, _, name = key.partition(".")
    escaped_value = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{escaped_value}"\n'
