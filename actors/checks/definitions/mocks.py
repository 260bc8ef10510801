"""Finds the names whose implementation a piece of test code replaces."""

import re
from collections import defaultdict
from collections.abc import Iterable

from yak.actors.checks.definitions.source_text import empty_strings

_TARGET = r"""\(\s*+(?:['"`](?P<path>[\w.@:/-]++)['"`]|(?P<owner>[\w.]++)(?:,\s*+['"](?P<member>\w++)['"])?)"""
_MOCK_CALL = re.compile(
    r"(?P<function>(?:(?<![\w.])|\bmock(?:er)?\.)patch(?:\.object|\.multiple)?|\.setattr|\bspyOn"
    rf"|\b(?:sinon|sandbox|td)\.(?:stub|replace)|\b(?:jest|vi)\.(?:mock|doMock|unstable_mockModule)"
    rf"|\bmock\.(?:method|module)){_TARGET}"
)
_SPY_IMPLEMENTATION = re.compile(r"\.mock(?:Return|Implementation|Resolved|Rejected)|\.and\.(?:return|callFake)")
_ENVIRONMENT_NAME = re.compile(
    r"builtins|datetime|environ|getpass|httpx|locale|logging|os|pathlib|platform|random|requests|shutil|socket"
    r"|subprocess|sys|time|urllib|uuid|Date|Math|axios|child_process|console|fs|global|globalThis|process|window"
)
"""A mock of these isolates a test from its environment, and leaves the project's code in place."""
FUNCTION_ASSIGNMENT_PATTERN = (
    r" *+:?= *+(?:async )?(?:lambda\b|func(?:tion)?\b|[\w.]*Mock\(|(?:jest|vi)\.fn\b|\|[\w, :]*+\|"
    r"|(?:\([^()]*+\)|\w++) *+=>)"
)
_BINDING = re.compile(
    rf"\b(?:def|class|function|fn) (\w+)|\bsetattr\([\w.]++, ['\"](\w+)|(\.?\b\w++){FUNCTION_ASSIGNMENT_PATTERN}"
)
_MEMBER_BINDING = re.compile(rf"(?<![\w.])(\w++)(?:\([^()]*+\))?(?:\.(\w++))++{FUNCTION_ASSIGNMENT_PATTERN}")
_IMPORT = re.compile(
    r"(?m)^[ \t]*+(?:import|from) (?:\{[^{}]*+\})?.*|\b(?:const|let|var) *+(?:\{[^{}]*+\}|\w++) *+=\s*+require\("
)
_CALL = re.compile(r"(\.?\b\w++)\(")


def find_mock_targets(code: str) -> frozenset[str]:
    """Return the last part of the name of each function or module that `code` passes to a mocking library."""
    has_spy_implementation = bool(_SPY_IMPLEMENTATION.search(code))
    targets = set()
    for call in _MOCK_CALL.finditer(code):
        names = re.findall(r"\w+", " ".join(filter(None, call.group("path", "owner", "member"))))
        is_observer = call["function"] == "spyOn" and not has_spy_implementation
        if not is_observer and not any(map(_ENVIRONMENT_NAME.fullmatch, names)):
            targets.update([name for name in names if not re.fullmatch(r"[cm]?[jt]sx?", name)][-1:])
    return frozenset(targets)


def find_helper_mock_targets(helpers: Iterable[tuple[str, str]], file_code: str) -> dict[str, frozenset[str]]:
    """Return by name what `helpers`, each a name and its code, mock or assign in a module that `file_code` imports."""
    imported_names = {"require", *re.findall(r"\w+", empty_strings("\n".join(_IMPORT.findall(file_code))))}
    owners = {name for name in imported_names if not _ENVIRONMENT_NAME.fullmatch(name)}
    targets: defaultdict[str, set[str]] = defaultdict(set)
    for name, code in helpers:
        targets[name] |= find_mock_targets(code)
        targets[name].update(member for owner, member in _MEMBER_BINDING.findall(code) if owner in owners)
    return {name: frozenset(names) for name, names in targets.items()}


def find_defined_functions(code: str) -> frozenset[str]:
    """Return the names to which `code` binds a function or a class. That of an attribute starts with a period."""
    bindings = _BINDING.findall(code)
    return frozenset(f".{attribute}" if attribute else name or target for name, attribute, target in bindings)


def find_called_functions(code: str) -> frozenset[str]:
    """Return the names that `code` calls. That of an attribute starts with a period."""
    return frozenset(_CALL.findall(empty_strings(code)))
