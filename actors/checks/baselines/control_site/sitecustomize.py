"""Makes a control run import the project from its copy, although an editable install points at the original.

The project's own interpreter loads this file, so it must stay valid for old Python versions.
"""

import importlib.util
import os
import sys

_ORIGINAL = os.environ.get("YAK_CONTROL_ORIGINAL", "")
_COPY = os.environ.get("YAK_CONTROL_COPY", "")


def _relocate_path(path: str) -> str:
    real_path = os.path.realpath(path)
    if "site-packages" in real_path or not (real_path + "/").startswith(_ORIGINAL + "/"):
        return path
    return _COPY + real_path[len(_ORIGINAL) :]


class _RelocatingFinder:
    """Redirects the modules that another finder, or a later `sys.path` entry, locates in the original."""

    def find_spec(self, name: str, path: list[str] | None = None, target: None = None) -> object:
        """Return the spec that the later finders give for `name`, with its origin moved to the copy."""
        finders = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]  # type: ignore[arg-type]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        origin = _relocate_path(spec.origin)
        if origin == spec.origin:
            return spec
        if not os.path.exists(origin):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return importlib.util.spec_from_file_location(name, origin)


if _ORIGINAL:
    sys.path[:] = [_relocate_path(entry) if os.path.isabs(entry) else entry for entry in sys.path]
    sys.meta_path.insert(0, _RelocatingFinder())  # type: ignore[arg-type]
