"""Parses a Python test file."""

import ast
import re
from collections.abc import Sequence

from msgspec.structs import replace

from yak.actors.checks.definitions.mocks import find_defined_functions, find_helper_mock_targets, find_mock_targets
from yak.actors.checks.definitions.parsed_tests import TOP_LEVEL, ParsedTestCase, ParsedTestFile, Scope
from yak.actors.checks.definitions.source_text import parse_python_source

_SETUP_FUNCTION = re.compile(r"(?i)(?:async)?set_?up\w*|pytest_\w+")
_FUNCTION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITION_NODES = (ast.ClassDef, *_FUNCTION_NODES)
_BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")


def parse_python_file(path: str, text: str) -> ParsedTestFile:
    """Return the content of the test file `text`. Raise `SyntaxError`, `ValueError` or `RecursionError` if invalid."""
    module = parse_python_source(text)
    _remove_messages(module)
    return _FileParser(path).parse_module(module)


class _FileParser:
    """Converts each statement back to text once, which normalizes its layout."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._tests: list[ParsedTestCase] = []
        self._shared_code: list[str] = []
        self._helpers: list[tuple[str, str]] = []

    def parse_module(self, module: ast.Module) -> ParsedTestFile:
        names = frozenset(node.name for node in module.body if isinstance(node, _DEFINITION_NODES))
        scope = self._add_block(module.body, Scope(defined_functions=names), is_module=True)
        shared_code = "\n".join(self._shared_code)
        return ParsedTestFile(self._tests, shared_code, scope, find_helper_mock_targets(self._helpers, shared_code))

    def _add_block(self, nodes: list[ast.stmt], scope: Scope, *, is_module: bool = False) -> Scope:
        """Add the body of a module or a class within `scope`, and return the scope of its tests."""
        markers = []
        setup_code = []
        for node in nodes:
            if isinstance(node, ast.ClassDef) or _is_test(node):
                continue
            code = ast.unparse(node)
            self._shared_code.append(code)
            if isinstance(node, ast.Expr | ast.Raise) or code.startswith(("pytestmark", "__test__")):
                markers.append(code)
            if not isinstance(node, _FUNCTION_NODES) or _SETUP_FUNCTION.fullmatch(node.name) or "autouse=True" in code:
                setup_code.append(code)
            if isinstance(node, _FUNCTION_NODES):
                self._helpers.append((node.name, code))
        if is_module:
            self._helpers.append((TOP_LEVEL, "\n".join(setup_code)))
            scope = Scope(defined_functions=scope.defined_functions | find_defined_functions("\n".join(setup_code)))
        scope = scope.create_child(
            marker_code="\n".join(markers), mock_targets=find_mock_targets("\n".join(setup_code))
        )
        self._add_definitions([node for node in nodes if isinstance(node, _DEFINITION_NODES)], scope)
        return scope

    def _add_definitions(
        self, nodes: list[ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef], scope: Scope
    ) -> None:
        """Add the tests among `nodes`, the definitions of one block, and those of the classes among them."""
        last_definitions = {node.name: node for node in nodes}
        for node in nodes:
            first_index = len(self._tests)
            if isinstance(node, ast.ClassDef):
                decorators = _unparse_lines(node.decorator_list)
                self._shared_code.append(decorators + _unparse_lines([*node.bases, *node.keywords]))
                self._add_block(
                    node.body, scope.create_child(marker_code=decorators, mock_targets=find_mock_targets(decorators))
                )
            elif _is_test(node):
                self._add_test(node, scope)
            if last_definitions[node.name] is not node:
                self._tests[first_index:] = [replace(test, is_shadowed=True) for test in self._tests[first_index:]]

    def _add_test(self, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: Scope) -> None:
        """Add the test `node`, with its body up to the first top-level `return`."""
        return_indexes = (index for index, child in enumerate(node.body) if isinstance(child, ast.Return))
        statements = node.body[: next(return_indexes, len(node.body)) + 1]
        body = _unparse_lines(statements)
        parameters = tuple(parameter.arg for parameter in node.args.args)
        self._tests.append(
            ParsedTestCase(self._path, node.name, _unparse_lines(node.decorator_list), body, scope, parameters)
        )


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, _FUNCTION_NODES) and node.name.startswith("test")


def _unparse_lines(nodes: Sequence[ast.AST]) -> str:
    return "".join(f"{ast.unparse(node)}\n" for node in nodes)


def _remove_messages(node: ast.AST) -> None:
    """Remove the docstrings and the messages of `assert` statements in `node`. It visits statements only."""
    if isinstance(node, ast.Assert):
        node.msg = None
    if isinstance(node, (ast.Module, *_DEFINITION_NODES)) and ast.get_docstring(node, clean=False) is not None:
        node.body = node.body[1:]
    for field in _BLOCK_FIELDS:
        for child in getattr(node, field, ()):
            _remove_messages(child)
