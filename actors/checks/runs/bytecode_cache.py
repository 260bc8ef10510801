"""Prunes and shares the bytecode that Python caches during checks."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BYTECODE_DIRECTORY_NAME = "bytecode"
"""The name of the cache in an agent's state directory."""

_LIBRARY_PATH = re.compile(r"/lib(?:64)?/(?:python|pypy)3[\w.]*$")


def remove_project_bytecode(cache_directory: Path) -> None:
    """Delete everything in `cache_directory` except the bytecode of installed libraries. Blocks.

    Python trusts a .pyc whose source has the same size and mtime in seconds, as an agent's edit can.
    `cache_directory` is a `PYTHONPYCACHEPREFIX`, so each path in it mirrors that of a source.
    """
    pruned_directories = []
    for directory, children, files in cache_directory.walk():
        source = os.path.join("/", directory.relative_to(cache_directory))
        if _LIBRARY_PATH.search(source) and os.path.isdir(source):
            children.clear()
        else:
            pruned_directories.append(directory)
            for name in files:
                (directory / name).unlink(missing_ok=True)
    for directory in reversed(pruned_directories):
        with suppress(OSError):  # it contains a library
            directory.rmdir()


def link_library_bytecode(cache_directory: Path, target_directory: Path, original: Path, copy: Path) -> None:
    """Give `target_directory` the libraries' bytecode in `cache_directory`, as far as it can be linked. Blocks.

    A library below the tree `original` is also imported through the tree `copy`, so it gets both paths.
    """
    for directory in iter_library_directories(cache_directory):
        source = "/" / directory.relative_to(cache_directory)
        aliases = [copy / source.relative_to(original)] if source.is_relative_to(original) else []
        for path in source, *aliases:
            with suppress(OSError):  # such as on another file system, where Python compiles them again
                shutil.copytree(directory, target_directory / path.relative_to("/"), copy_function=os.link)


def iter_library_directories(cache_directory: Path) -> Iterator[Path]:
    """Yield each directory in `cache_directory` that mirrors an interpreter's `lib/python3.X`. Blocks."""
    for directory, children, _ in cache_directory.walk():
        if _LIBRARY_PATH.search(f"/{directory.relative_to(cache_directory)}"):
            children.clear()
            yield directory
