"""Finds the Python test files of a project."""

import os
import re
from pathlib import Path

from msgspec import Struct

from yak.actors.checks.definitions.directories import walk_project
from yak.actors.watching.entry_cache import EntryQueryCache

MAX_DIRECTORY_COUNT = 2000
"""The number of directories that are searched for tests."""
_EXCLUDED_DIRECTORIES = {"env", "build", "dist", "target"}
_ENVIRONMENT_MARKERS = {
    marker.partition("/")[0]: marker
    for marker in (".venv/bin/python", "venv/bin/python", "uv.lock", "poetry.lock", "manage.py")
}
"""By their first component."""
_TEST_FILE_NAME = re.compile(r"(?:tests?|test_.*|.*_tests?)\.py")


class _TestScan(Struct):
    tests: list[Path] = []
    subprojects: list[Path] = []
    markers: dict[str, bool] = {}
    """Whether each marker exists whose first component does. The file watcher does not cover a virtual environment."""

    def has_current_markers(self) -> bool:
        return all(os.path.exists(path) == exists for path, exists in self.markers.items())


def find_tests(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the files of `directory` with a test's name, and nested projects with their own environment. Blocks."""
    scan = _scans.get_result(directory, _TestScan.has_current_markers)
    return scan.tests, scan.subprojects


def _scan_directories(directory: Path) -> _TestScan:
    scan = _TestScan()
    for parent, children, files in walk_project(directory, _EXCLUDED_DIRECTORIES, MAX_DIRECTORY_COUNT):
        if parent != directory:
            present = (marker for name, marker in _ENVIRONMENT_MARKERS.items() if os.path.lexists(f"{parent}/{name}"))
            markers = {f"{parent}/{marker}": os.path.exists(f"{parent}/{marker}") for marker in present}
            scan.markers |= markers
            if any(markers.values()):
                scan.subprojects.append(parent)
                children.clear()
                continue
        children.sort(key=lambda name: not name.startswith("test"))  # so that the limit does not exclude these
        scan.tests += [parent / name for name in files if _TEST_FILE_NAME.fullmatch(name)]
    return scan


_scans = EntryQueryCache(
    _scan_directories, lambda name: name in _ENVIRONMENT_MARKERS or bool(_TEST_FILE_NAME.fullmatch(name))
)
