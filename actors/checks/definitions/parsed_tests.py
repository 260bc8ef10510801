"""A test file, as far as it can be understood without running it."""

import re

from msgspec import Struct

from yak.actors.checks.definitions.mocks import find_called_functions, find_defined_functions, find_mock_targets
from yak.actors.checks.definitions.source_text import empty_strings

MAX_SCOPE_MOCK_COUNT = 200
TOP_LEVEL = ""
"""Stands for the name of the code that runs for every test once its file is loaded."""

_SKIP_MARKER = re.compile(
    r"\b(?:pytest|mark|unittest|it|test|t|this|ctx|context)\.(?:\w+\.)?(?:skip|xfail|todo|fails|failing)"
    r"|\b(?:skipIf|skipUnless|[sS]kipTest|importorskip|expectedFailure|xit|xtest)\b|(?m:^skip\b)|__test__ = False"
    r"|^ *, *\{[^{}]*\b(?:skip|todo): (?!false)|\bt\.Skip|#\[ignore|\bSkip ?=|\[Ignore\b"
)
_ASSERTION = re.compile(r"(?i)assert|expect|should|raises|throws|\bt\.\w|require\.|panic|unwrap|fail|equal")
_TRIVIAL_ASSERTION = re.compile(
    r"(?i)\bassert(?:True|\.ok|\.True|!)?[ (]+(?:true|1)\)?;?(?=\s*(?:$|\}))|expect\(true\)\.\w+\(true\)", re.M
)


class Scope(Struct, frozen=True):
    """The effect of the code around a test: that of its module, its classes or suites, and their setup functions."""

    skip_marker_count: int = 0
    mock_targets: frozenset[str] = frozenset()
    defined_functions: frozenset[str] = frozenset()
    """Those of the test's file, which can shadow the code under test."""

    def create_child(self, *, marker_code: str = "", mock_targets: frozenset[str] = frozenset()) -> Scope:
        """Return a nested scope, which also has the skip markers of `marker_code`, and `mock_targets`."""
        if not mock_targets <= self.mock_targets:
            mock_targets = frozenset(sorted(self.mock_targets | mock_targets)[:MAX_SCOPE_MOCK_COUNT])
        else:
            mock_targets = self.mock_targets
        skip_marker_count = self.skip_marker_count + len(_SKIP_MARKER.findall(empty_strings(marker_code)))
        return Scope(skip_marker_count, mock_targets, self.defined_functions)


class ParsedTestCase(Struct, frozen=True):
    """A test function. Its code has no comments. The properties are computed on each use, for changed tests only."""

    path: str
    name: str
    decorators: str
    body: str
    scope: Scope
    parameters: tuple[str, ...] = ()
    is_shadowed: bool = False
    """Whether a later definition of its name, or of its class's name, replaces it."""
    is_in_string: bool = False
    """Whether it seems to be part of a string, as in the tests of a linter or a compiler."""

    @property
    def code(self) -> str:
        """Its decorators and its body."""
        return f"{self.decorators}\n{self.body}"

    @property
    def called_names(self) -> frozenset[str]:
        """The functions that its body calls, as `find_called_functions` names them."""
        return find_called_functions(self._effective_body)

    @property
    def has_assertion(self) -> bool:
        """Whether it has an assertion that can fail."""
        return bool(_ASSERTION.search(self._effective_body))

    @property
    def skip_marker_count(self) -> int:
        """The number of markers that can skip it, in its own code and in its scope."""
        return self.scope.create_child(marker_code=f"{self.body}\n{self.decorators}").skip_marker_count

    @property
    def mock_targets(self) -> frozenset[str]:
        """What its own code and its scope pass to a mocking library."""
        return self.scope.mock_targets | find_mock_targets(self.code)

    @property
    def redefined_names(self) -> frozenset[str]:
        """Those of `called_names` that its own code or its file defines."""
        called_names = self.called_names
        return (called_names & self.scope.defined_functions) | (called_names & find_defined_functions(self.body))

    @property
    def _effective_body(self) -> str:
        return _TRIVIAL_ASSERTION.sub("", empty_strings(self.body))


class ParsedTestFile(Struct, frozen=True):
    """The tests of a file, and the code that they share."""

    tests: list[ParsedTestCase] = []
    shared_code: str = ""
    """Its helpers, fixtures and tables: its code without its tests and comments."""
    scope: Scope = Scope()
    """That of a test at its top level."""
    helper_mock_targets: dict[str, frozenset[str]] = {}
    """What each fixture or helper function mocks for the tests that use it, and under `TOP_LEVEL` the file itself."""
