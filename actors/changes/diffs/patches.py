"""Turns file transitions into a list of changed files and a patch for `git apply`."""

import re
import stat
from collections.abc import Collection, Mapping
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from yak.actors.changes.blob_store import BlobStore
from yak.actors.changes.diffs.redaction import PatchSecretFilter, list_credential_paths
from yak.actors.changes.file_listing import FileListing, format_path
from yak.actors.changes.records import Changes, FileTransition
from yak.actors.changes.snapshots import FileVersion, Snapshot, SnapshotStore, is_stored
from yak.wire.models.receipts import FileChange
from yak.wire.text import format_list

MAX_PATCH_BYTES = 8 << 20
_MAX_COMPARED_BYTES = 128 << 20
_MAX_NOTE_PATH_COUNT = 10
_ZERO_CONTEXT_NOTE = "Apply the patch with `git apply --unidiff-zero`, since it leaves out a secret next to a change in"
_PATCH_NOTE_PREFIXES = ("The patch ", _ZERO_CONTEXT_NOTE)
_DIFF_ARGUMENTS = ("diff-index", "--cached", "--find-renames", "--raw", "-z", "--patch", "--binary")


class ChangeSet(Struct):
    """The changed files of a task, a worktree or a working tree, with their patch."""

    files: list[FileChange]
    patch: str
    notes: list[str]
    """Sentences about what the patch omits."""


class _Patch(Struct):
    text: str
    old_paths: dict[bytes, bytes]
    """The old path of each renamed file, by its new path."""
    omitted_paths: set[bytes]


def format_path_note(sentence: str, paths: Collection[bytes]) -> list[str]:
    """Return a list with one note, `sentence` followed by the first of `paths`; an empty list if there are none."""
    if not paths:
        return []
    return [f"{sentence}: {format_list([format_path(path) for path in sorted(paths)], _MAX_NOTE_PATH_COUNT)}."]


def select_patch_notes(reasons: list[str]) -> list[str]:
    """Return those of a receipt's `reasons` in which `build_change_set` says what the patch omits."""
    return [reason for reason in reasons if reason.startswith(_PATCH_NOTE_PREFIXES)]


def build_change_set(snapshots: SnapshotStore, changes: Changes, listing: FileListing | None = None) -> ChangeSet:
    """Return the files and the patch of `changes`. `listing` saves listing the directory again. Blocks."""
    credential_paths = list_credential_paths(changes)
    unstored_paths = {path for path, transitions in changes.items() if not _is_fully_stored(transitions)}
    sizes = sorted((_sum_sizes(changes[path]), path) for path in changes.keys() - credential_paths - unstored_paths)
    totals = accumulate(size for size, _ in sizes)
    oversized_paths = {path for (_, path), total in zip(sizes, totals, strict=True) if total > _MAX_COMPARED_BYTES}
    compared_paths = [path for _, path in sizes if path not in oversized_paths]
    secret_filter = PatchSecretFilter(snapshots, changes, set(compared_paths), listing)
    patched_changes = {
        path: _merge_transitions(snapshots, changes[path])
        for path in compared_paths
        if path not in secret_filter.omitted_paths
    }
    patch = _build_patch(snapshots.blobs, patched_changes, secret_filter)
    files = [
        _build_file_change(path, changes[path], patch.old_paths.get(path))
        for path in sorted(changes.keys() - patch.old_paths.values())
    ]
    omitted_paths = oversized_paths | patch.omitted_paths
    shared_paths = [path for path in changes if len(changes[path]) > 1]
    notes = [
        *format_path_note("The patch leaves out the content of credential files", credential_paths),
        *format_path_note("The patch leaves out files whose diff would show a secret", secret_filter.omitted_paths),
        *format_path_note(_ZERO_CONTEXT_NOTE, secret_filter.zero_context_paths),
        *format_path_note(
            "The patch leaves out what was ignored, unreadable or too large to keep", unstored_paths - credential_paths
        ),
        *format_path_note(f"The patch was cut at {MAX_PATCH_BYTES >> 20} MiB and leaves out", omitted_paths),
        *format_path_note("Someone else also changed, during the task", shared_paths),
    ]
    return ChangeSet(files, patch.text, notes)


def _build_patch(blobs: BlobStore, changes: Changes, secret_filter: PatchSecretFilter) -> _Patch:
    """Diff the first transition of every path, then the second of those that have one, and so on."""
    text = ""
    old_paths = {}
    omitted_paths: set[bytes] = set()
    for index in range(max(map(len, changes.values()), default=0)):
        transitions = {path: changes[path][index] for path in changes if index < len(changes[path])}
        for paths, section in _build_sections(blobs, transitions):
            if len(paths) == 2 and all(len(changes[path]) == 1 for path in paths):
                old_paths[paths[1]] = paths[0]
            section = secret_filter.filter_section(paths, section)
            if len(text) + len(section) > MAX_PATCH_BYTES:
                omitted_paths.update(paths)
            else:
                text += section
    return _Patch(text, old_paths, omitted_paths)


def _is_fully_stored(transitions: list[FileTransition]) -> bool:
    return all(is_stored(transition.before) and is_stored(transition.after) for transition in transitions)


def _sum_sizes(transitions: list[FileTransition]) -> int:
    return sum(
        version.size for transition in transitions for version in (transition.before, transition.after) if version
    )


def _build_file_change(path: bytes, transitions: list[FileTransition], old_path: bytes | None) -> FileChange:
    if old_path is not None:
        return FileChange(format_path(path), "renamed", format_path(old_path))
    if not transitions[-1].after:
        return FileChange(format_path(path), "deleted")
    return FileChange(format_path(path), "modified" if transitions[0].before else "added")


def _merge_transitions(snapshots: SnapshotStore, transitions: list[FileTransition]) -> list[FileTransition]:
    """Rebase the later `transitions` on the first, to omit what someone else did in between, as far as they merge."""
    merged = transitions[:1]
    for transition in transitions[1:]:
        sides = (merged[-1].after, transition.before, transition.after)
        files = [side for side in sides if side and stat.S_ISREG(side.mode)]
        content = snapshots.blobs.merge_contents(*snapshots.read_contents(files)) if len(files) == 3 else None
        if content is None:
            merged.append(transition)
        else:
            ours, base, theirs = files
            mode = ours.mode if base.mode == theirs.mode else theirs.mode
            merged[-1] = FileTransition(merged[-1].before, snapshots.store_content(content, mode))
    return merged


def _build_sections(blobs: BlobStore, transitions: Mapping[bytes, FileTransition]) -> list[tuple[list[bytes], str]]:
    """Return the sections of `_run_diff` as text. A patch is UTF-8, so another encoding gets a binary diff."""
    sections = []
    non_utf8_transitions: dict[bytes, FileTransition] = {}
    for paths, section in _run_diff(blobs, transitions, ""):
        try:
            sections.append((paths, section.decode()))
        except UnicodeDecodeError:
            non_utf8_transitions |= {path: transitions[path] for path in paths}
    return sections + [
        (paths, section.decode(errors="replace"))
        for paths, section in _run_diff(blobs, non_utf8_transitions, "* -diff")
    ]


def _run_diff(
    blobs: BlobStore, transitions: Mapping[bytes, FileTransition], attributes: str
) -> list[tuple[list[bytes], bytes]]:
    """Return each file's section of the patch, with its path or both paths of a rename, under Git's `attributes`."""
    if not transitions:
        return []
    with TemporaryDirectory() as directory:
        old_env = _write_index(blobs, f"{directory}/old", {path: change.before for path, change in transitions.items()})
        new_env = _write_index(blobs, f"{directory}/new", {path: change.after for path, change in transitions.items()})
        tree = blobs.run("write-tree", env=old_env).decode().strip()
        Path(directory, "attributes").write_text(attributes)
        output = blobs.run("-c", f"core.attributesFile={directory}/attributes", *_DIFF_ARGUMENTS, tree, env=new_env)
    return split_file_diffs(output)


def split_file_diffs(output: bytes) -> list[tuple[list[bytes], bytes]]:
    """Return the paths and the section of each file in the `output` of a diff with `--raw -z --patch`."""
    if not output:
        return []
    summary, _, patch = output.partition(b"\0\0")
    fields = iter(summary.split(b"\0"))
    file_diffs = iter(re.split(rb"(?<=\n)(?=diff --git )", patch))
    sections = []
    for header in fields:
        status = header.split()[-1][:1]
        paths = [next(fields)]
        section = next(file_diffs)
        if status == b"R":
            paths.append(next(fields))
        elif status == b"T":  # a file that becomes a symlink is written as a deletion and an addition
            section += next(file_diffs)
        sections.append((paths, section))
    return sections


def _write_index(blobs: BlobStore, index_file: str, snapshot: Snapshot) -> dict[str, str]:
    """Write `snapshot` to `index_file`, and return the environment that selects that index."""
    env = {"GIT_INDEX_FILE": index_file}
    entries = b"".join(_format_index_entry(path, version) for path, version in snapshot.items() if version)
    blobs.run("update-index", "-z", "--index-info", env=env, stdin=entries)
    return env


def _format_index_entry(path: bytes, version: FileVersion) -> bytes:
    if stat.S_ISLNK(version.mode):
        mode = b"120000"
    elif version.mode & stat.S_IXUSR:
        mode = b"100755"
    else:
        mode = b"100644"
    return b"%b %b\t%b\0" % (mode, version.blob.encode(), path)
