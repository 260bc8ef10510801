"""Parses a JavaScript, TypeScript, Go, Rust or C# test file."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from yak.actors.checks.definitions.mocks import (
    FUNCTION_ASSIGNMENT_PATTERN,
    find_defined_functions,
    find_helper_mock_targets,
    find_mock_targets,
)
from yak.actors.checks.definitions.parsed_tests import TOP_LEVEL, ParsedTestCase, ParsedTestFile, Scope
from yak.actors.checks.definitions.source_text import (
    STRING_PATTERN,
    iter_blocks,
    list_enclosing_blocks,
    remove_comments,
)

_JAVASCRIPT_HEADER = rf"(?<![\w.])(?:[xf]?it|x?test|t\.test)(?:\.\w+)*+\(\s*+(?P<name>{STRING_PATTERN})"
_RUST_ATTRIBUTE = r"#\[(?:\w+::)?test\b"
_CSHARP_ATTRIBUTE = r"\[(?:Fact|Theory|Test|TestMethod)\b"
_HEADERS_BY_SUFFIX = {
    ".go": r"(?m)^func (?P<name>(?:Test|Fuzz)\w*+)\(",
    ".rs": rf"(?:#\[ignore.{{0,300}}?\]\s*+)?{_RUST_ATTRIBUTE}(?:(?!{_RUST_ATTRIBUTE})[^{{])*?fn (?P<name>\w+)",
    ".cs": rf"{_CSHARP_ATTRIBUTE}(?:(?!{_CSHARP_ATTRIBUTE})[^{{])*?(?:void|Task) (?P<name>\w++)\(",
}
"""A search from an attribute stops at the next one, or thousands without a function would each scan the file."""
_RUST_TEST_MODULE = re.compile(r"#\[cfg\((?:all\()?test\b[^{;]{0,200}?\bmod \w++\s*+\{")
_SUITE = re.compile(r"(?<![\w.])(?:[xf]?describe|suite|context)(?:\.\w+)?\(")
_SKIPPED_SUITE = re.compile(r"xdescribe\(|\w+\.(?:skip|todo)\(")
_SETUP_HOOK = re.compile(r"\bbefore(?:Each|All)?\(")
_TOP_LEVEL_STATEMENT = re.compile(r"(?m)^\S.*|\b(?:jest|vi)\.mock\(.*")
"""A module mock is hoisted to the top level."""
_STATEMENT_START = re.compile(r"(?m)^(?=[^\s)}\]])")
_FUNCTION_HEADER = re.compile(
    r"(?:export )?(?:default )?(?:async )?(?:(?:func(?:tion)?|class) (\w+)"
    rf"|(?:const |let |var |(?:module\.)?exports\.)(\w++){FUNCTION_ASSIGNMENT_PATTERN})"
)


def parse_braced_file(path: str, text: str) -> ParsedTestFile:
    """Return the content of the test file `text`, whose language follows from `path`."""
    file = PurePosixPath(path)
    text = remove_comments(text)
    headers = list(re.finditer(_HEADERS_BY_SUFFIX.get(file.suffix, _JAVASCRIPT_HEADER), text))
    bodies = _find_bodies(file.suffix, text, headers)
    shared_spans = [slice(0, len(text))]
    if file.suffix == ".rs" and "tests" not in file.parts:
        shared_spans = list(iter_blocks(text, [module.end() for module in _RUST_TEST_MODULE.finditer(text)]))
    shared_code = _extract_shared_code(text, shared_spans, headers, bodies)
    mock_targets = find_mock_targets("\n".join(_TOP_LEVEL_STATEMENT.findall(shared_code)))
    file_scope = Scope(defined_functions=find_defined_functions(shared_code)).create_child(mock_targets=mock_targets)
    strings = [slice(*string.span()) for string in re.finditer(STRING_PATTERN, text)]
    enclosing_strings = list_enclosing_blocks(strings, [header.start() for header in headers])
    scopes = _list_scopes(text, headers, file_scope)
    tests = []
    for header, body, scope, string_indexes in zip(headers, bodies, scopes, enclosing_strings, strict=True):
        decorators = header[0].replace(header["name"], "")
        is_in_string = bool(string_indexes)
        tests.append(ParsedTestCase(path, header["name"], decorators, text[body], scope, is_in_string=is_in_string))
    helpers = [(_get_function_name(statement), statement) for statement in _STATEMENT_START.split(shared_code)]
    return ParsedTestFile(tests, shared_code, file_scope, find_helper_mock_targets(helpers, shared_code))


def _get_function_name(statement: str) -> str:
    """Return the name of the function or class that `statement` defines, or else `TOP_LEVEL`."""
    header = _FUNCTION_HEADER.match(statement)
    return header[1] or header[2] if header else TOP_LEVEL


def _find_bodies(suffix: str, text: str, headers: list[re.Match[str]]) -> list[slice]:
    starts = [header.end() for header in headers]
    if suffix in _HEADERS_BY_SUFFIX:
        limits = [*(header.start() for header in headers[1:]), len(text)]
        starts = [text.find("{", start, limit) + 1 or limit for start, limit in zip(starts, limits, strict=False)]
    return list(iter_blocks(text, starts))


def _extract_shared_code(text: str, spans: list[slice], headers: list[re.Match[str]], bodies: list[slice]) -> str:
    """Return the `spans` of `text` without the tests in them."""
    header_indexes = defaultdict(list)
    for index, span_indexes in enumerate(list_enclosing_blocks(spans, [header.start() for header in headers])):
        for span_index in span_indexes:
            header_indexes[span_index].append(index)
    pieces = []
    for span_index, span in enumerate(spans):
        offset = span.start
        for index in header_indexes[span_index]:
            pieces.append(text[offset : headers[index].start()])
            offset = max(offset, bodies[index].stop)
        pieces.append(text[offset : span.stop])
    return "\n".join(pieces)


def _list_scopes(text: str, headers: list[re.Match[str]], file_scope: Scope) -> list[Scope]:
    """Return the scope of each test: `file_scope`, with the skips and the setup hooks of the suites around it."""
    suites = list(_SUITE.finditer(text))
    suite_blocks = list(iter_blocks(text, [suite.end() for suite in suites]))
    hook_offsets = [hook.end() for hook in _SETUP_HOOK.finditer(text)]
    hook_targets: defaultdict[int | None, set[str]] = defaultdict(set)
    hooks = zip(iter_blocks(text, hook_offsets), list_enclosing_blocks(suite_blocks, hook_offsets), strict=True)
    for block, suite_indexes in hooks:
        hook_targets[max(suite_indexes, default=None)] |= find_mock_targets(text[block])
    file_scope = file_scope.create_child(mock_targets=frozenset(hook_targets[None]))
    suite_scopes: list[Scope] = []

    def get_scope(suite_indexes: list[int]) -> Scope:
        return suite_scopes[suite_indexes[-1]] if suite_indexes else file_scope

    for index, parent_indexes in enumerate(list_enclosing_blocks(suite_blocks, [suite.start() for suite in suites])):
        marker_code = "skip" if _SKIPPED_SUITE.fullmatch(suites[index][0]) else ""
        mock_targets = frozenset(hook_targets[index])
        suite_scopes.append(get_scope(parent_indexes).create_child(marker_code=marker_code, mock_targets=mock_targets))
    return list(map(get_scope, list_enclosing_blocks(suite_blocks, [header.start() for header in headers])))
