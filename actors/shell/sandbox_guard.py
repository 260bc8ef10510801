"""Makes a sandboxed shell verify the mounts whose paths a command in another sandbox can replace by a link.

The runtime resolves each path again for every command, so any check outside the sandbox could be outdated by then.
"""

import os
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yak.actors.shell.sandbox_writes import WritableDirectories

_STAT_COMMAND = "command -p stat -Lc %d:%i"
"""`-p`, since `PATH` may have a directory that a command can write."""


def build_mount_guard(
    readable_paths: Iterable[Path], writable_paths: Iterable[Path], writable: WritableDirectories
) -> str:
    """Return a script that exits unless each replaceable path is mounted as it is now. Blocks.

    A readable path must not be below another, which would show the original file in place of a wrong mount.
    """
    if sys.platform != "linux":
        return ""
    lines = []
    for path in filter(writable.is_replaceable, readable_paths):
        quoted_path = shlex.quote(str(path))
        condition = f'[[ ! -w {quoted_path} && "$({_STAT_COMMAND} {quoted_path})" = {_read_identity(path, writable)} ]]'
        lines.append(_format_assertion(condition, path))
    for path in filter(writable.is_replaceable, writable_paths):
        # `cd` makes both tests apply to one directory. A read-only mount of its parent may show the original.
        command = f"cd {shlex.quote(str(path))} && [[ -w . ]] && {_STAT_COMMAND} ."
        lines.append(_format_assertion(f'[[ "$({command})" = {_read_identity(path, writable)} ]]', path))
    return "".join(lines)


def build_link_guard(paths: Iterable[Path]) -> str:
    """Return a script that exits if one of `paths` is a link. Unlike a mount's guard, it lets Git rewrite them."""
    return "".join(_format_assertion(f"[[ ! -L {shlex.quote(str(path))} ]]", path) for path in paths)


def _format_assertion(condition: str, path: Path) -> str:
    message = f"The command did not run: {path} was replaced after the sandbox had granted it. Send the message again."
    return f"{condition} || {{ echo {shlex.quote(message)}; exit 126; }}\n"  # the runtime discards a prelude's stderr


def _read_identity(path: Path, writable: WritableDirectories) -> str:
    """Return the device and inode of `path`, or a word that matches none if it is missing or redirected."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_PATH)
        try:
            if not writable.is_redirected(path, real_path=os.readlink(f"/proc/self/fd/{descriptor}")):
                stat_result = os.fstat(descriptor)
                return f"{stat_result.st_dev}:{stat_result.st_ino}"
        finally:
            os.close(descriptor)
    return "invalid"
