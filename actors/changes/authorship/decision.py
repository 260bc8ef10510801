"""Decides who made each change that a write interval recorded: the task, someone else, or an unknown author."""

from collections.abc import Collection, Mapping
from enum import Enum

from msgspec import Struct

from yak.actors.changes.authorship.content_edits import read_content_edits
from yak.actors.changes.authorship.corroboration import find_unexplained_paths
from yak.actors.changes.authorship.evidence import Evidence
from yak.actors.changes.authorship.generated_files import find_generated_paths
from yak.actors.changes.authorship.layout import is_layout_change
from yak.actors.changes.git.git_state import GitMoves
from yak.actors.changes.records import FileTransition
from yak.actors.changes.snapshots import SnapshotStore

MAX_QUICK_COMMAND_SECONDS = 1.0
"""A change during a shorter command may be attributed to that command, if it is expected to write unnamed paths."""


class Author(Enum):
    """Who changed a path."""

    TASK = "task"
    OTHER = "other"
    UNCERTAIN = "uncertain"


class Observation(Struct):
    """All that is known about one closed interval."""

    evidence: Evidence
    moves: GitMoves
    duration_seconds: float
    write_counts: Mapping[bytes, int]
    """How many separate writes of each named path were seen."""
    task_paths: Collection[bytes]
    """The paths that the task changed in earlier intervals."""
    timely_paths: Collection[bytes]
    """The paths that last changed at a time when a step of the command writes them."""
    is_check: bool
    user_paths: Collection[bytes] = ()
    """The paths that someone else changed between the task's first write and this interval, or just before it."""


def find_authors(
    snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], observation: Observation
) -> dict[bytes, Author]:
    """Return the author of each of `transitions`."""
    authors = {path: _find_author(path, transition, observation) for path, transition in transitions.items()}
    presumed_paths = [
        path for path in authors if authors[path] is Author.TASK and _needs_corroboration(path, observation)
    ]
    unexplained_paths = find_unexplained_paths(snapshots, transitions, presumed_paths, observation.evidence)
    authors |= dict.fromkeys(unexplained_paths, Author.UNCERTAIN)
    uncertain_paths = [path for path, author in authors.items() if author is Author.UNCERTAIN]
    formatted_paths = [path for path in uncertain_paths if _may_be_formatted(path, observation)]
    task_paths = set(_find_reformatted_paths(snapshots, transitions, formatted_paths))
    uncontested_paths = [path for path in uncertain_paths if not _is_contested(path, observation)]
    task_paths |= find_generated_paths(snapshots, transitions, uncontested_paths, observation.evidence)
    return authors | dict.fromkeys(task_paths, Author.TASK)


def _is_contested(path: bytes, observation: Observation) -> bool:
    """Return whether the user is editing `path`, or a Git operation may have written it."""
    git_author = find_git_author(path, observation.evidence, observation.moves)
    return path in observation.user_paths or git_author is not None


def _needs_corroboration(path: bytes, observation: Observation) -> bool:
    """Return whether only its time, or a pattern that covers many files, attributes the change of `path`."""
    evidence = observation.evidence
    if find_git_author(path, evidence, observation.moves):
        return False
    return not evidence.names_path(path) or (path in evidence.globbed_paths and path not in evidence.edited_paths)


def _may_be_formatted(path: bytes, observation: Observation) -> bool:
    """Return whether a known formatter covers `path`, or a check may have run an unknown one on the task's file."""
    if observation.evidence.list_formatters(path):
        return True
    return observation.is_check and path in observation.task_paths and not observation.evidence.is_complete


def _find_author(path: bytes, transition: FileTransition, observation: Observation) -> Author:
    evidence = observation.evidence
    if git_author := find_git_author(path, evidence, observation.moves):
        return git_author
    formatter_run_count = len(evidence.list_formatters(path))
    is_timely = path in observation.timely_paths
    if evidence.names_path(path):
        if not is_timely and not formatter_run_count:
            return Author.UNCERTAIN
        expected_write_count = evidence.paths.get(path, 1) + formatter_run_count
        return Author.TASK if observation.write_counts.get(path, 0) <= expected_write_count else Author.UNCERTAIN
    if path in observation.user_paths and any(formatter.is_fixer for formatter in evidence.list_formatters(path)):
        return Author.UNCERTAIN  # a fixer deletes and rewrites lines, as the user does
    if is_timely or (formatter_run_count and not evidence.has_slow_step):
        return Author.TASK
    if observation.duration_seconds < MAX_QUICK_COMMAND_SECONDS and _is_expected_write(path, transition, observation):
        return Author.TASK
    return Author.UNCERTAIN


def _is_expected_write(path: bytes, transition: FileTransition, observation: Observation) -> bool:
    """Return whether a quick command explains `transition` of `path`, which it does not name."""
    evidence = observation.evidence
    if evidence.is_complete or path in observation.user_paths:
        return False
    return evidence.has_unnamed_writes or (evidence.runs_unknown_writer and transition.before is None)


def find_git_author(path: bytes, evidence: Evidence, moves: GitMoves) -> Author | None:
    """Return the author if a move of HEAD or of the stash explains the change of `path`."""
    other_author = Author.UNCERTAIN if evidence.names_path(path) else Author.OTHER
    if path in moves.stash_paths:
        return Author.TASK if "stash" in evidence.git_verbs else other_author
    if path not in moves.head_entries:
        return None
    if moves.head_verbs == {"commit"}:  # a commit writes no file in the working tree
        return None if "commit" in evidence.git_verbs or evidence.names_path(path) else Author.OTHER
    task_verbs = evidence.git_verbs - {"stash"}
    if moves.head_verbs <= task_verbs and task_verbs - {"commit"}:
        return Author.TASK
    return other_author if task_verbs.isdisjoint(moves.head_verbs) else Author.UNCERTAIN


def _find_reformatted_paths(
    snapshots: SnapshotStore, transitions: Mapping[bytes, FileTransition], paths: list[bytes]
) -> list[bytes]:
    """Return those of `paths` whose change is only to whitespace, quotes and separators, as a formatter's is."""
    edits = read_content_edits(snapshots, transitions, [path for path in paths if transitions[path].keeps_mode])
    return [path for path, edit in edits if is_layout_change(path, edit.old_content, edit.new_content)]
