"""Lists the tests in a source file, in enough detail to detect that one was moved, changed, mocked or skipped."""

import re

from yak.actors.checks.definitions.braced_cases import parse_braced_file
from yak.actors.checks.definitions.parsed_tests import ParsedTestFile
from yak.actors.checks.definitions.python_cases import parse_python_file
from yak.actors.checks.definitions.source_text import STRING_PATTERN

_TEST_FILE = re.compile(
    r"(?:^|/)(?:test[^/]*|[^/]*_tests?)\.py$|_test\.go$|\.rs$|(?i:test).*\.cs$"
    r"|(?:(?:^|/)(?:tests?|__tests__|spec)/.*|[._-](?:test|spec)|(?:^|/)test(?:-[^/]*)?)\.[cm]?[jt]sx?$"
)


def is_test_file(path: str) -> bool:
    """Return whether the file at `path` may contain tests, judging by its name."""
    return bool(_TEST_FILE.search(path))


def parse_test_file(path: str, text: str) -> ParsedTestFile | None:
    """Return the tests and the shared code in `text`, the content of `path`, or None if it cannot be parsed."""
    if path.endswith(".rb"):
        return ParsedTestFile(shared_code=re.sub(rf"({STRING_PATTERN})|#(?!\{{).*", lambda match: match[1] or "", text))
    if not path.endswith(".py"):
        return parse_braced_file(path, text)
    try:
        return parse_python_file(path, text)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None
