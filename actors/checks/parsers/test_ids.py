"""Splits the ids of tests and findings, such as `[web] cart.test.js > Cart > loads`, into their parts."""

import re
from collections.abc import Mapping

_PACKAGE_PREFIX = r"(?:\[[^\]]*\] )?"
_FILE = r"[^>:]+?\.\w+"
_QUALIFIER = re.compile(rf"^{_PACKAGE_PREFIX}(?:\S+?::|{_FILE}(?: > |: ))?")
_PARAMETERS = re.compile(r" ?\((?:\w++=.*)?\)$")
_LEADING_FILE = re.compile(rf"{_PACKAGE_PREFIX}({_FILE})(?=::| > |: |$)")


def format_package_prefix(package: str) -> str:
    """Return the prefix of the ids in `package`; empty if `package` is."""
    return f"[{package}] " if package else ""


def strip_qualifier(failure_id: str) -> str:
    """Return a test id or a finding without its workspace, package and file."""
    return _QUALIFIER.sub("", failure_id)


def get_test_name(test_id: str) -> str:
    """Return the last component of `test_id` without its parameters: `test_add` for `a.py::T::test_add[1]`."""
    components = re.split(r"::| > |#(?=test_)", strip_qualifier(test_id).partition("[")[0])
    name = components[-1]
    return (_PARAMETERS.sub("", name) if name.endswith(")") else name).strip()


def is_file_id(test_id: str) -> bool:
    """Return whether `test_id` names a whole file or package, as it does for one that fails to load."""
    return strip_qualifier(test_id) == test_id and bool(re.fullmatch(r"[^\s#./]*+[./][^\s#]*+", test_id))


def is_subtest_id(test_id: str) -> bool:
    """Return whether `test_id` names a subtest, such as `a.py::test_add (i=1)`."""
    return test_id.endswith(("]", ")")) and bool(re.search(r"(?<!\S)(?>\S*?::)\S++ [\[(]", test_id))


def apply_renames(failure_id: str, renamed_paths: Mapping[str, str]) -> str:
    """Replace the path in `failure_id`, which may be relative to a subproject, if it is a key of `renamed_paths`."""
    match = _LEADING_FILE.match(failure_id)
    if not match:
        return failure_id
    for old_path, new_path in renamed_paths.items():
        if f"/{old_path}".endswith(f"/{match[1]}"):
            subproject_prefix = old_path.removesuffix(match[1])
            if not new_path.startswith(subproject_prefix) and new_path.endswith(f"/{match[1]}"):
                return failure_id  # the subproject itself moved
            relative_path = new_path.removeprefix(subproject_prefix)
            return failure_id[: match.start(1)] + relative_path + failure_id[match.end(1) :]
    return failure_id
