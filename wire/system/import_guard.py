"""Keeps a running process on the code that it started with, while an upgrade replaces the files that it imports lazily.

yakd's own modules are then compiled from a copy in memory. A library whose version has changed is refused.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

from yak.wire.errors import ErrorCode, YakError

_METADATA_SUFFIX = ".dist-info"
_ROOT_DIRECTORY = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def install_import_guard(*packages: str) -> None:
    """Guard this process and its forks, which import the `packages` of `yak`. A second call has no effect."""
    if not any(isinstance(finder, _GuardFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _GuardFinder(packages))


def build_upgrade_error() -> YakError:
    """Return the error for an operation that needs a file of the installation that an upgrade has replaced."""
    return YakError(ErrorCode.VERSION_NOT_SUPPORTED, "yakd was upgraded while it ran. Run `yakd restart`.")


class _SavedSourceLoader(SourceFileLoader):
    """Loads a module as it was when this object was created."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._source: bytes | None = self.get_data(path)

    def get_code(self, fullname: str) -> CodeType | None:
        if self._source is None:
            return super().get_code(fullname)
        with suppress(OSError):
            if self.get_data(self.path) == self._source:
                return super().get_code(fullname)  # from the bytecode cache
        return self.source_to_code(self._source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._source = None  # to free its memory


class _LibraryDirectory:
    """A `site-packages` directory, and the distributions that it had when this object was created."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._initial_names = self._list_metadata_names()
        self._change_time = 0
        self._replaced_modules: set[str] = set()

    def is_module_replaced(self, top_level_name: str) -> bool:
        """Return whether the module is from another version of one of the initial distributions."""
        with suppress(OSError):  # an installation is under way, so the next call looks again
            if (change_time := os.stat(self._path).st_ctime_ns) != self._change_time:
                self._replaced_modules = set(self._iter_replaced_modules())
                self._change_time = change_time
        return top_level_name in self._replaced_modules

    def _iter_replaced_modules(self) -> Iterator[str]:
        names = self._list_metadata_names()
        replaced_projects = {name.partition("-")[0] for name in self._initial_names - names}
        for name in names - self._initial_names:
            if name.partition("-")[0] in replaced_projects:
                with open(os.path.join(self._path, name, "RECORD"), encoding="utf-8") as record:
                    yield from (line.partition("/")[0].partition(".")[0] for line in record)

    def _list_metadata_names(self) -> set[str]:
        return {name for name in os.listdir(self._path) if name.endswith(_METADATA_SUFFIX)}


class _GuardFinder:
    def __init__(self, packages: Iterable[str]) -> None:
        self._loaders = {
            name: _SavedSourceLoader(name, path)
            for package in packages
            for name, path in _iter_modules(package)
            if name not in sys.modules
        }
        self._library_directories = [
            _LibraryDirectory(path) for path in sys.path if path.endswith("-packages") and os.path.isdir(path)
        ]

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        """Raise `YakError` for a replaced library, since callers take `ImportError` for an optional one's absence."""
        if loader := self._loaders.get(name):
            return spec_from_file_location(name, loader.path, loader=loader)  # type: ignore[arg-type]
        top_level_name = name.partition(".")[0]
        if any(directory.is_module_replaced(top_level_name) for directory in self._library_directories):
            raise build_upgrade_error()
        return None


def _iter_modules(package: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the path of each module in the `package` of `yak`."""
    for directory, subdirectories, file_names in os.walk(os.path.join(_ROOT_DIRECTORY, package)):
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        parent_name = "yak" + directory.removeprefix(_ROOT_DIRECTORY).replace(os.sep, ".")
        for file_name in file_names:
            if file_name.endswith(".py"):
                name = f"{parent_name}.{file_name.removesuffix('.py')}".removesuffix(".__init__")
                yield name, os.path.join(directory, file_name)
