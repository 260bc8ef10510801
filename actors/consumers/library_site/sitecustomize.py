"""Makes Python import a library from the version that `library.json`, next to this file, describes.

The consumer's own interpreter loads this file, so it must stay valid for old Python versions.
"""

import atexit
import glob
import importlib.util
import json
import os
import re
import sys
from importlib.machinery import PathFinder

_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(_DIRECTORY, "library.json"), encoding="utf-8") as _file:
    _LIBRARY = json.load(_file)


def _record_event(kind: str, name: str) -> None:
    """Create the marker file that tells the host of an event."""
    try:
        with open(os.path.join(_DIRECTORY, kind, name), "w"):
            pass
    except OSError:
        return


def _list_installed_files() -> set[str]:
    """Return the files that the installed distributions of the library own."""
    files = set()
    for entry in sys.path:
        for record in glob.glob(os.path.join(glob.escape(entry), "*.dist-info", "RECORD")):
            name = os.path.basename(os.path.dirname(record)).partition("-")[0]
            if re.sub(r"[_.]+", "-", name).lower() in _LIBRARY["distributions"]:
                with open(record, encoding="utf-8", errors="replace") as lines:
                    files |= {os.path.join(entry, line.partition(",")[0]) for line in lines}
    # The import hook of an editable install is no part of the library.
    return {file for file in files if not re.match(r"_+editable_|_.*_editable", os.path.basename(file))}


def _get_importer_path() -> str:
    """Return the source file of the code whose import is being resolved."""
    frame = sys._getframe(2)  # noqa: SLF001
    while frame.f_back and re.search(r"importlib|sitecustomize", frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename


class _LibraryFinder:
    """Finds the library's modules in its new version, and hides those that only another version has."""

    def __init__(self) -> None:
        self._installed_files = _list_installed_files()

    def find_spec(self, name: str, path: list[str] | None = None, target: None = None) -> object:
        """Return the spec of `name`. Raise `ModuleNotFoundError` if the new version has deleted it."""
        if name in _LIBRARY["modules"] and not (path is None and self._is_shadowed(name)):
            _record_event("loaded", name)
            return PathFinder.find_spec(name, [_LIBRARY["modules"][name]])
        finders = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]  # type: ignore[arg-type]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.origin and spec.has_location and self._is_other_version(spec.origin):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if spec or path is not None:
            return spec
        # The new version may have a dependency that the consumer would get only when it upgrades.
        if _get_importer_path().startswith((_LIBRARY["root"], *_LIBRARY["dependency_directories"])):
            spec = PathFinder.find_spec(name, _LIBRARY["dependency_directories"])
            if not spec:
                _record_event("missing", name)
        return spec

    def _is_shadowed(self, name: str) -> bool:
        """Return whether the consumer has its own module `name` before `PYTHONPATH`, as a test directory may."""
        spec = PathFinder.find_spec(name, sys.path[: sys.path.index(_DIRECTORY)] if _DIRECTORY in sys.path else [])
        if not (spec and spec.origin and spec.has_location):
            return False
        return not (self._is_other_version(spec.origin) or os.path.realpath(spec.origin).startswith(_LIBRARY["root"]))

    def _is_other_version(self, origin: str) -> bool:
        if origin in self._installed_files:
            return True
        real_path = os.path.realpath(origin)
        return "site-packages" not in real_path and real_path.startswith(tuple(_LIBRARY["original_directories"]))


def _record_loaded_modules() -> None:
    """Record the modules that an earlier finder has loaded, as pytest does for a plugin."""
    for name in _LIBRARY["modules"]:
        if os.path.realpath(getattr(sys.modules.get(name), "__file__", None) or "/").startswith(_LIBRARY["root"]):
            _record_event("loaded", name)


def _run_next_sitecustomize() -> None:
    entries = [os.path.abspath(entry) for entry in sys.path]
    spec = PathFinder.find_spec("sitecustomize", entries[entries.index(_DIRECTORY) + 1 :])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_run_next_sitecustomize()
sys.meta_path.insert(0, _LibraryFinder())  # type: ignore[arg-type]
atexit.register(_record_loaded_modules)
