"""Finds the subprojects whose code uses a changed part of the tree that their manifests do not declare."""

import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from yak.actors.checks.definitions.manifests import read_script, read_table
from yak.actors.checks.definitions.node_imports import find_import_specifiers, get_package_name
from yak.actors.checks.definitions.test_cases import is_test_file
from yak.actors.checks.discovery.subprojects import ROOT_DIRECTORY, ProjectTree
from yak.wire.system.git import run_git
from yak.wire.system.workspace_files import NON_PROJECT_PATH

_PROSE_FILE = re.compile(r"(?i)\.(?:mdx?|rst|txt|html?|lock)$|-lock\.\w+$")
_RELATIVE_PATH = re.compile(r"(?<![\w.])(((?:\.\./)++[\w.@+-]*+)[\w.@+/-]*+)")
"""Its groups are the whole path, and its start up to the first name."""
_PYTHON_IMPORT = re.compile(r"(?m)^([ \t]*+)(?:from|import) ([\w.]++)")
_DOCSTRING = re.compile(r"(?s)(\"{3}|'{3}).*?(?:\1|\Z)")
_IGNORED_MODULES = sys.stdlib_module_names | {"conftest", "setup", "tests"}


def find_importers(tree: ProjectTree, paths: list[str], candidates: Collection[str]) -> set[str]:
    """Return those of the subprojects `candidates` that `paths` affect only through an undeclared import. Blocks.

    An import is a relative path, the name of a Node package, or the name of a Python module that the importer lacks.
    """
    remaining = set(candidates)
    paths = [path for path in paths if not _PROSE_FILE.search(path)]
    importers: set[str] = set()
    while paths and remaining:
        declared = tree.find_affected_subprojects(paths)
        remaining -= declared
        # A workspace is among them only because its checks include those of its members.
        workspaces = {outer for directory in declared for outer in tree.find_enclosing_subprojects(directory)[1:]}
        paths = sorted(_search_importers(tree, [*paths, *declared - workspaces], remaining)) if remaining else []
        importers.update(paths)
    return importers


def _search_importers(tree: ProjectTree, paths: list[str], candidates: set[str]) -> set[str]:
    """Return those of `candidates` with a file that refers to the component of one of `paths`."""
    components = {get_component(tree, path) for path in paths}
    manifests = {tree.root / _get_project(tree, path) / "package.json" for path in paths}
    package_names = {str(name) for manifest in manifests if (name := read_table(manifest).get("name"))}
    modules = {module for component in components for module in _iter_modules(tree.root, component)}
    parts = {_remove_suffix(part) for path in paths for part in PurePosixPath(path).parts}
    terms = [f"../{part}" for part in parts]
    terms += [quote + name for name in package_names for quote in "\"'"]
    terms += [f"{keyword} {module}" for module in modules for keyword in ("from", "import")]
    importers = set()
    for path in _search_files(tree.root, terms, candidates):
        project = _get_project(tree, path)
        if project not in candidates or project in importers:
            continue
        text = read_script(tree.root / path)
        if path.endswith(".py"):
            own_modules = (_iter_modules(tree.root, directory) for directory in (project, posixpath.dirname(path)))
            imports = _find_python_imports(path, text) & modules
            has_named_import = bool(imports and imports.difference(*own_modules))
        else:
            has_named_import = not package_names.isdisjoint(map(get_package_name, find_import_specifiers(text)))
        targets = _iter_relative_targets(tree.root, path, project, text)
        if has_named_import or any(get_component(tree, target) in components for target in targets):
            importers.add(project)
    return importers


def _find_python_imports(path: str, text: str) -> set[str]:
    """Return the modules that the file `path` needs. Outside tests, an indented import is an optional dependency."""
    statements = _PYTHON_IMPORT.findall(_DOCSTRING.sub("", text))
    names = (name for indentation, name in statements if not indentation or is_test_file(path))
    return {prefix for name in names for prefix in _list_prefixes(name)}


def _iter_relative_targets(root: Path, path: str, project: str, text: str) -> Iterator[str]:
    """Resolve each `../` path in `text` against the file `path`, and if nothing is there, against `project` too."""
    directory = posixpath.dirname(path)
    for relative_path, start in _RELATIVE_PATH.findall(text):
        yield posixpath.normpath(posixpath.join(directory, relative_path))
        if not os.path.exists(root / directory / start):
            yield posixpath.normpath(posixpath.join(project, relative_path))


def _search_files(root: Path, terms: list[str], directories: Iterable[str]) -> list[str]:
    """Return the code and configuration files in `directories` that contain one of `terms`."""
    options = ["--no-index", "--exclude-standard", "--no-color", "-I", "-l", "-z", "-F", "-f", "-", "--"]
    pathspecs = (f":(literal){directory}" for directory in directories)
    output = run_git(root, "grep", *options, *pathspecs, stdin=os.fsencode("\n".join(terms))).stdout
    paths = os.fsdecode(output).split("\0")[:-1]
    return [path for path in paths if not (_PROSE_FILE.search(path) or NON_PROJECT_PATH.search(path))]


def _get_project(tree: ProjectTree, path: str) -> str:
    return next(iter(tree.find_enclosing_subprojects(path)), ROOT_DIRECTORY)


def get_component(tree: ProjectTree, path: str) -> str:
    """Return the subproject of `path`, or else its entry in the root, without a suffix since imports omit that."""
    return next(iter(tree.find_enclosing_subprojects(path)), None) or _remove_suffix(path.partition("/")[0])


def _remove_suffix(name: str) -> str:
    return posixpath.splitext(name)[0]


def _list_prefixes(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _iter_modules(root: Path, component: str) -> Iterator[str]:
    """Yield the names under which Python code outside `component` may import it."""
    directory = root / component
    files = [*directory.glob("*.py"), *directory.glob("src/*.py")]
    packages = [file.parent for pattern in ("*/__init__.py", "src/*/__init__.py") for file in directory.glob(pattern)]
    names = [file.stem for file in (*files, *packages) if not is_test_file(file.name)]
    if os.path.isfile(directory / "__init__.py"):
        names = [directory.name]
    if names or os.path.isfile(f"{directory}.py"):
        yield from {*names, component.replace("/", ".")} - _IGNORED_MODULES
