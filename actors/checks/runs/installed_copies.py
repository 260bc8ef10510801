"""Detects that a check imported an installed copy of the project's Python code, from the bytecode that it caches."""

import filecmp
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from glob import escape
from pathlib import Path, PurePosixPath

from yak.actors.checks.definitions.manifests import read_table, read_text
from yak.actors.checks.definitions.test_cases import is_test_file
from yak.actors.checks.runs.bytecode_cache import iter_library_directories

_RECORDED_MODULE = re.compile(r"(?m)^(?=[^,\n]*\.py,)[^/,\n]+")
"""The top-level name of a Python source file in `RECORD`. An editable install may have only compiled modules there."""


class InstalledCopyDetector:
    """Watches the top-level modules that may contain `paths`, the changed files below `root`. Methods block."""

    def __init__(self, cache_directory: Path, root: Path, paths: Iterable[str]) -> None:
        self._cache_directory = cache_directory
        self._root = root
        self._paths_by_module: defaultdict[PurePosixPath, list[PurePosixPath]] = defaultdict(list)
        for path in (PurePosixPath(path) for path in paths if not is_test_file(path)):
            for module in path, *path.parents[:-1]:
                if module != path or path.suffix == ".py":
                    self._paths_by_module[module].append(path)

    def remove_bytecode(self) -> None:
        """Delete the cached bytecode of the installed copies, so that only the next check's imports leave any."""
        for _, installed_module in self._iter_imported_copies():
            for entry in self._list_bytecode(installed_module):
                if entry.is_dir():
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    entry.unlink(missing_ok=True)

    def find_stale_copies(self) -> list[str]:
        """Return the installed modules that the last check imported in place of the project's, and that differ."""
        stale_copies = set()
        for module, installed_module in self._iter_imported_copies():
            is_imported = self._list_bytecode(self._root.resolve() / module)
            if not is_imported and self._lacks_changes(module, installed_module):
                stale_copies.add(installed_module)
        return self._format_paths(stale_copies)

    def find_possible_copies(self, prefix: Path, first_import_directory: Path | None) -> list[str]:
        """Return the outdated local installs in the environment `prefix`, if the last check cached no bytecode.

        A module in `first_import_directory`, which is at the start of the check's `sys.path`, hides its install.
        """
        if os.path.isdir(self._cache_directory / self._root.resolve().relative_to("/")):
            return []
        copies = set()
        for origin_file in prefix.glob("lib/*/*-packages/*.dist-info/direct_url.json"):
            if "dir_info" not in read_table(origin_file):
                continue
            names = set(_RECORDED_MODULE.findall(read_text(origin_file.with_name("RECORD"))))
            for module in self._paths_by_module:
                installed_module = origin_file.parent.with_name(module.name)
                is_hidden = self._root / module.parent == first_import_directory
                is_installed = module.name in names and self._is_top_level(module)
                if is_installed and not is_hidden and self._lacks_changes(module, installed_module):
                    copies.add(installed_module)
        return self._format_paths(copies)

    def _format_paths(self, paths: Iterable[Path]) -> list[str]:
        return sorted(str(path).removeprefix(f"{self._root}/") for path in paths)

    def _is_top_level(self, module: PurePosixPath) -> bool:
        return not os.path.exists(self._root / module.parent / "__init__.py")

    def _lacks_changes(self, module: PurePosixPath, installed_module: Path) -> bool:
        return any(self._is_copy_outdated(module, path, installed_module) for path in self._paths_by_module[module])

    def _iter_imported_copies(self) -> Iterator[tuple[PurePosixPath, Path]]:
        """Yield each top-level module of the project with an installed one of its name that has cached bytecode."""
        for library_directory in iter_library_directories(self._cache_directory) if self._paths_by_module else ():
            for cached_directory in library_directory.glob("*-packages"):
                names = {entry.name.partition(".")[0] for entry in cached_directory.glob("*")}
                packages_directory = "/" / cached_directory.relative_to(self._cache_directory)
                for module in self._paths_by_module:
                    if module.stem in names and self._is_top_level(module):
                        yield module, packages_directory / module.name

    def _list_bytecode(self, module: Path) -> list[Path]:
        cached_module = self._cache_directory / module.relative_to("/")
        pattern = f"{escape(module.stem)}.*.pyc" if module.suffix == ".py" else escape(module.name)
        return list(cached_module.parent.glob(pattern))

    def _is_copy_outdated(self, module: PurePosixPath, path: PurePosixPath, installed_module: Path) -> bool:
        file = self._root / path
        copy = installed_module / path.relative_to(module)
        if not os.path.isfile(copy):  # `module` may be any directory that has a library's name
            is_package = os.path.isfile(self._root / module / "__init__.py") and os.path.isdir(installed_module)
            return is_package and path.suffix == ".py" and os.path.isfile(file)
        try:
            return not filecmp.cmp(file, copy, shallow=False)
        except OSError:
            return True
