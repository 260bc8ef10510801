"""Reads a project's code, to tell whether running it can change state outside the tree, such as a database."""

import os
import re
import sys
from pathlib import Path, PurePosixPath

from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.definitions.manifests import read_text
from yak.actors.checks.definitions.suite_inventory import is_suite_file
from yak.actors.checks.discovery.coverage import get_language

MAX_FILE_COUNT = 2000

_UNTESTED_FILE = re.compile(r"^(?:docs?|\.github)/|(?:^|/)(?:setup|noxfile)\.py$|\.(?:pyi|d\.ts|s?css)$")
_PROSE_FILE = re.compile(r"\.(?:md|rst|txt)$")
_WRITE_CALL = re.compile(
    r"""(?<![\w.])open\((?![^,\n()]*(?:, *["']r[bt]?["'])?(?:, *encoding=[^,)]*)?\))|\.open\((?!\)|["']r[bt]?["'])"""
    r"|\bos\.(?:remove|replace|system|popen|exec|spawn|kill|makedirs|link)|\bfrom os import\b"
    r"|\b(?:write_text|write_bytes|unlink|rmdir|mkdir|rename|truncate|chmod|touch|symlink|symlink_to|move_into"
    r"|writeFile|appendFile|copyFile|createWriteStream|rm|cp|fetch|WebSocket|FileHandler)(?:Sync)?\("
    r"|\b(?:shutil|subprocess|fileinput|child_process)\b|\b(?:Bun|Deno)\."
)
_PYTHON_IMPORT = re.compile(r"(?m)(?:^|;)[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))")
_NODE_IMPORT = re.compile(r"""\b(?:from|import|require)[ (]*["'](?:node:)?((?:@[\w.-]+/)?\w[\w.-]*+)[^"'\s]*+["']""")
_CLIENT_MODULE = re.compile(
    r"asyncio|ctypes|dbm|ftplib|http|imaplib|mailbox|mmap|multiprocessing|poplib|pty|shelve|smtplib|socket|sqlite3"
    r"|tarfile|urllib|xmlrpc|zipfile"
)
_LOCAL_PYTHON_MODULES = {name for name in sys.stdlib_module_names if not _CLIENT_MODULE.fullmatch(name)}
_LOCAL_PYTHON_MODULES |= {"attr", "attrs", "hypothesis", "mock", "pydantic", "pytest", "typing_extensions"}
_LOCAL_PYTHON_MODULES |= {"dateutil", "freezegun", "markupsafe", "packaging", "pytz", "time_machine", "tomli", "yaml"}
_LOCAL_NODE_MODULES = {"assert", "buffer", "crypto", "events", "fs", "os", "path", "stream", "test", "url", "util"}
_LOCAL_NODE_MODULES |= {"@jest/globals", "ava", "chai", "mocha", "sinon", "tape", "vitest"}
_LOCAL_NODE_MODULES |= {"date-fns", "dayjs", "expect", "fast-check", "lodash", "ms", "semver", "should", "zod"}


def has_write_call(code: str) -> bool:
    """Return whether the Python or JavaScript `code` itself may write a file, start a program or send a request."""
    return bool(_WRITE_CALL.search(code))


def is_documentation(path: str) -> bool:
    """Return whether `path` is prose, and not the data of a test."""
    return bool(_PROSE_FILE.search(path)) and not is_suite_file(path)


def find_outside_access(*roots: Path) -> str:
    """Return how the code in `roots` may change state outside them, or an empty string. Blocks.

    Code is cleared only if it has no write call, and imports only itself and modules that are known to be local.
    """
    files = [(root, path) for root in roots for path in sorted(map(os.fsdecode, list_directory(root).paths))]
    if len(files) > MAX_FILE_COUNT:
        return f"the project has more than {MAX_FILE_COUNT:,} files"
    project_names = {part for _, path in files for part in PurePosixPath(path).with_suffix("").parts}
    for root, path in files:
        language = None if _UNTESTED_FILE.search(path) else get_language(root, path)
        if language and (access := _describe_access(root / path, language, project_names)):
            return f"{path} {access}"
    return ""


def describe_late_run(*roots: Path) -> str:
    """Return the `late_cause` of a failure that was measured after the changed code in `roots` had run. Blocks."""
    access = find_outside_access(*roots)
    return f"the changed code ran first, and {access}" if access else ""


def _describe_access(file: Path, language: str, project_names: set[str]) -> str:
    if language not in ("python", "node"):
        return "is neither Python nor JavaScript"
    code = read_text(file)
    if has_write_call(code):
        return "may write files or send requests"
    if language == "python":
        clauses = [clause for match in _PYTHON_IMPORT.findall(code) for clause in "".join(match).split(",")]
        modules = {name for clause in clauses for name in re.findall(r"\w+", clause)[:1]} - _LOCAL_PYTHON_MODULES
    else:
        modules = set(_NODE_IMPORT.findall(code)) - _LOCAL_NODE_MODULES
    modules -= project_names - {file.stem}  # `app/db/redis.py` imports the package of that name, not itself
    return f"imports {min(modules)}" if modules else ""
