"""Reads refs from a repository's files, since starting Git takes longer than reading them. Functions block.

Only loose and packed refs in their usual form are read here. Git is asked about anything else, such as a reftable.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yak.wire.system.git import run_git_checked
from yak.wire.system.git_worktrees import find_common_directory

_PER_WORKTREE_PREFIXES = (b"refs/bisect/", b"refs/worktree/", b"refs/rewritten/")
_OBJECT_ID = rb"(?!0+\b)[0-9a-f]{40}(?:[0-9a-f]{24})?"
_PLAIN_NAME = rb"refs(?:/[\w+=#-]+(?:[.@][\w+=#-]+)*)+"
"""A subset of the names that Git accepts. It is ASCII, which no file system normalises."""
_LOOSE_VALUE = re.compile(rb"(?:(%b)|ref: (%b))\n" % (_OBJECT_ID, _PLAIN_NAME))
_PACKED_ENTRY = re.compile(rb"(%b) (%b)" % (_OBJECT_ID, _PLAIN_NAME))
_MAX_PACKED_BYTES = 64 << 10
"""Git searches a larger `packed-refs` faster than it is parsed here."""


class Ref(NamedTuple):
    """The value of a ref."""

    object_id: str
    target: bytes = b""
    """The full name of the ref that a symbolic one stands for."""


class UnusualRefsError(Exception):
    """Only Git can tell what the files mean."""


def list_refs(directory: Path, *prefixes: str, is_git_directory: bool = False) -> dict[bytes, Ref]:
    """Return the refs that the working trees share, by full name. Raise `YakError` if Git fails.

    With `prefixes`, each of which ends with a slash, only the refs below them are returned.
    `is_git_directory` means that `directory` is a Git directory of the host's own, and not a working tree.
    """
    try:
        common_directory = _require_ref_files(directory) if is_git_directory else locate_ref_files(directory)
        refs = _read_refs(common_directory, tuple(map(os.fsencode, prefixes)) or (b"refs/",))
    except OSError, UnusualRefsError:
        env = {"GIT_DIR": str(directory)} if is_git_directory else {}
        arguments = ("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *prefixes)
        rows = (line.split(b" ") for line in run_git_checked(directory, *arguments, env=env).splitlines())
        refs = {name: Ref(object_id.decode(), target) for name, object_id, target in rows}
    return {name: refs[name] for name in sorted(refs) if not name.startswith(_PER_WORKTREE_PREFIXES)}


def may_have_ref(directory: Path, name: str) -> bool:
    """Return False if the working tree `directory` certainly lacks the shared ref `name`. It starts no process."""
    try:
        common_directory = locate_ref_files(directory)
        if not re.fullmatch(_PLAIN_NAME, os.fsencode(name)) or os.path.lexists(common_directory / name):
            return True
        return b" %b\n" % name.encode() in _read_packed_file(common_directory)
    except OSError, UnusualRefsError:
        return True


def is_ref_known_at(directory: Path, name: str, object_id: str) -> bool:
    """Return True if the shared ref `name` certainly points to `object_id`. It starts no process."""
    with suppress(OSError, UnusualRefsError):
        common_directory = locate_ref_files(directory)
        if re.fullmatch(_PLAIN_NAME, os.fsencode(name)) and object_id:
            with suppress(FileNotFoundError):
                return read_loose_ref(common_directory / name).object_id == object_id
            return f"\n{object_id} {name}\n".encode() in _read_packed_file(common_directory)
    return False


def locate_ref_files(directory: Path) -> Path:
    """Return the common directory of the top level `directory`. Raise `UnusualRefsError` unless its refs are files."""
    common_directory = find_common_directory(directory)
    # Git decides whether another user's repository is trusted.
    if common_directory is None or {directory.stat().st_uid, common_directory.stat().st_uid} != {os.geteuid()}:
        raise UnusualRefsError
    return _require_ref_files(common_directory)


def read_loose_ref(path: str | bytes | Path) -> Ref:
    """Return the value in the file `path`, without an `object_id` if it is symbolic.

    Raise `OSError` if it is no regular file, and `UnusualRefsError` for other content.
    """
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        match = _LOOSE_VALUE.fullmatch(file.read() or b"")
    if not match:
        raise UnusualRefsError
    return Ref((match[1] or b"").decode(), match[2] or b"")


def _require_ref_files(common_directory: Path) -> Path:
    if "GIT_REFERENCE_BACKEND" in os.environ or b"refstorage" in (common_directory / "config").read_bytes().lower():
        raise UnusualRefsError
    return common_directory


def _read_refs(common_directory: Path, prefixes: tuple[bytes, ...]) -> dict[bytes, Ref]:
    root = os.fsencode(common_directory) + b"/"
    # Loose refs are read first, so that a concurrent `git pack-refs` hides none.
    loose_refs = {name: ref for prefix in prefixes for name, ref in _iter_loose_refs(root, prefix)}
    refs = {name: ref for name, ref in _iter_packed_refs(common_directory) if name.startswith(prefixes)} | loose_refs
    for name, ref in loose_refs.items():
        if ref.target:
            if ref.target not in refs or refs[ref.target].target:
                raise UnusualRefsError
            refs[name] = Ref(refs[ref.target].object_id, ref.target)
    return refs


def _iter_loose_refs(root: bytes, prefix: bytes) -> Iterator[tuple[bytes, Ref]]:
    try:
        entries = list(os.scandir(root + prefix))
    except FileNotFoundError:
        return
    for entry in entries:
        name = prefix + entry.name
        if name.endswith(b".lock"):
            continue
        if not re.fullmatch(_PLAIN_NAME, name):
            raise UnusualRefsError
        if entry.is_dir(follow_symlinks=False):
            yield from _iter_loose_refs(root, name + b"/")
        else:
            yield name, read_loose_ref(entry.path)


def _iter_packed_refs(common_directory: Path) -> Iterator[tuple[bytes, Ref]]:
    for line in _read_packed_file(common_directory).splitlines():
        if match := _PACKED_ENTRY.fullmatch(line):
            yield match[2], Ref(match[1].decode())
        elif not line.startswith((b"# pack-refs with:", b"^")):
            raise UnusualRefsError


def _read_packed_file(common_directory: Path) -> bytes:
    content = b""
    with suppress(FileNotFoundError), (common_directory / "packed-refs").open("rb") as file:
        content = file.read(_MAX_PACKED_BYTES + 1)
    if len(content) > _MAX_PACKED_BYTES:
        raise UnusualRefsError
    return content
