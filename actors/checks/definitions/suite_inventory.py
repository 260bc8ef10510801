"""Reads a project's Python and JavaScript tests, to tell whether its other code can change which of them run."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct

from yak.actors.changes.file_listing import list_directory
from yak.actors.checks.definitions.manifests import read_text
from yak.actors.checks.definitions.source_text import STRING_PATTERN, parse_python_source, remove_comments
from yak.actors.checks.definitions.test_cases import is_test_file

MAX_FILE_COUNT = 2000

_SUPPORT_FILE = re.compile(r"(?:^|/)(?:conftest\.py$|(?:tests?|testing|__tests__|spec)/)")
_JAVASCRIPT_SUFFIX = re.compile(r"\.[cm]?[jt]sx?")
_PYTHON_GENERATOR = re.compile(
    r"\b(?:pytest_(?:generate_tests|py?collect\w*|collect\w*|ignore_collect|plugins)|collect_ignore\w*|__test__"
    r"|parameterized|testscenarios|ddt|metaclass|__init_subclass__)\b|\b(?:globals|locals)\(\)|[\"']test_?[{%\"']"
)
_PYTHON_SKIP = re.compile(r"(?i)(?:importor)?skip(?:if|unless|test)?|xfail|expectedFailure")
_KNOWN_DECORATOR = re.compile(r"parametrize|skip\w*|xfail|patch|object|dict|usefixtures|filterwarnings|timeout|given")
_KNOWN_STATEMENT = re.compile(r"(?:unittest\.|pytest\.)?main\(|sys\.(?:path|exit)|os\.environ|warnings\.|logging\.")
_CONSTANT_NAMES = sys.stdlib_module_names | {"range", "list", "tuple", "zip", "enumerate", "hasattr", "len", "sorted"}
_JAVASCRIPT_TOKEN = re.compile(rf"{STRING_PATTERN}|(?<=[(,=:])\s*/(?:\\.|[^/\\\n])+/|[\w$]+(?:\.[\w$]+)*|\.\.\.|\S")
_JAVASCRIPT_TEST = re.compile(r"(?:[xf]?it|x?test|t\.test)(?:\.\w+)*")
_JAVASCRIPT_SUITE = re.compile(r"(?:[xf]?describe|suite|context)(?:\.\w+)*")
_JAVASCRIPT_CONDITIONAL_SKIP = re.compile(
    r"(?<!\bit)(?<!test)(?<!describe)\.(?:skip|todo)\b|\.(?:skip|todo)\b(?![(.])|\b(?:skip|todo) *[:,}]|skipIf|runIf"
)
_JAVASCRIPT_BRACELESS_LOOP = re.compile(
    r"(?m)^(?>.*?\b(?:for|while) *\().*\)\s*+(?:await )?(?:t\.)?(?:it|test|describe)\b"
)
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class SuiteInventory(Struct):
    """What the test files of a project declare."""

    names: list[str] = []
    """The names of the test functions, and the titles that are plain strings."""
    is_fixed: bool = True
    """The test files alone determine the number of tests. False if they compute it, or could not be read."""
    has_conditional_skips: bool = False
    """The project's code may decide whether a test is skipped."""


_UNREADABLE = SuiteInventory(is_fixed=False, has_conditional_skips=True)


def is_suite_file(path: str) -> bool:
    """Return whether `path` is a test file, or supports the tests."""
    return is_test_file(path) or bool(_SUPPORT_FILE.search(path))


def read_suite_inventory(root: Path) -> SuiteInventory:
    """Return the inventory of all test files below `root`. Blocks."""
    paths = list(filter(is_suite_file, map(os.fsdecode, list_directory(root).paths)))
    if len(paths) > MAX_FILE_COUNT:
        return _UNREADABLE
    inventory = SuiteInventory()
    for path in paths:
        suffix = PurePosixPath(path).suffix
        if suffix == ".py":
            file_inventory = _parse_python_file(read_text(root / path))
        elif _JAVASCRIPT_SUFFIX.fullmatch(suffix):
            file_inventory = _parse_javascript_file(read_text(root / path))
        else:
            file_inventory = _UNREADABLE if is_test_file(path) else SuiteInventory()
        if is_test_file(path):
            inventory.names += file_inventory.names
        inventory.is_fixed &= file_inventory.is_fixed
        inventory.has_conditional_skips |= file_inventory.has_conditional_skips
    return inventory


def _parse_python_file(text: str) -> SuiteInventory:
    try:
        module = parse_python_source(text)
    except SyntaxError, ValueError, RecursionError:
        return _UNREADABLE
    definitions = list(_walk_definitions(module))
    if any(map(_shadows_standard_module, definitions)):
        return _UNREADABLE
    functions = [node for node in definitions if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    return SuiteInventory(
        names=[function.name for function in functions if function.name.startswith("test")],
        is_fixed=not (_PYTHON_GENERATOR.search(text) or any(map(_may_generate_tests, definitions))),
        has_conditional_skips=bool(_PYTHON_SKIP.search(text)) and _has_conditional_skips(module),
    )


def _shadows_standard_module(node: ast.AST) -> bool:
    """Return whether `node` imports the project's or a library's code under the name of a standard module."""
    if not isinstance(node, ast.ImportFrom) or (node.module in sys.stdlib_module_names and not node.level):
        return False
    return any((alias.asname or alias.name) in sys.stdlib_module_names for alias in node.names)


def _may_generate_tests(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef):
        decorator_names = [_get_name(item.func) for item in node.decorator_list if isinstance(item, ast.Call)]
        if node.name.startswith("test") and not all(map(_KNOWN_DECORATOR.fullmatch, decorator_names)):
            return True
        return node.name == "load_tests" and not _loads_only_doctests(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return not _KNOWN_STATEMENT.match(ast.unparse(node))
    if isinstance(node, ast.Call):
        name = _get_name(node.func)
        tables = [keyword.value for keyword in node.keywords if keyword.arg in ("params", "argvalues")]
        tables += node.args[1:2] if name == "parametrize" else []
        return name == "setattr" or not all(map(_has_fixed_length, tables))
    return isinstance(node, ast.For | ast.While)


def _has_conditional_skips(module: ast.Module) -> bool:
    """Return whether `module` can skip a test other than through a decorator with a constant condition."""
    nodes = list(ast.walk(module))
    constant_markers = set()
    for decorator in (decorator for node in nodes for decorator in getattr(node, "decorator_list", ())):
        if _get_name(getattr(decorator, "func", decorator)) in ("xfail", "expectedFailure"):
            continue  # its test counts as passed or as skipped, depending on its result
        if not isinstance(decorator, ast.Call):
            constant_markers.add(decorator)
            continue
        conditions = [*decorator.args[:1], *(item.value for item in decorator.keywords if item.arg == "condition")]
        is_evaluated_text = _get_name(decorator.func) == "skipif" and any(
            isinstance(condition, ast.Constant) for condition in conditions
        )
        if all(map(_is_constant, conditions)) and not is_evaluated_text:
            constant_markers.add(decorator.func)
    return any(_PYTHON_SKIP.fullmatch(_get_name(node)) and node not in constant_markers for node in nodes)


def _walk_definitions(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and the nodes below it that are evaluated when its module is imported."""
    yield node
    children = node.decorator_list if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else None
    for child in ast.iter_child_nodes(node) if children is None else children:
        yield from _walk_definitions(child)


def _get_name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _loads_only_doctests(function: ast.AST) -> bool:
    names = {_get_name(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
    has_loop = any(isinstance(node, ast.For | ast.While | ast.If | ast.comprehension) for node in ast.walk(function))
    return not has_loop and names <= {"addTests", "addTest", "DocTestSuite", "DocFileSuite"}


def _has_fixed_length(table: ast.expr) -> bool:
    if isinstance(table, ast.List | ast.Tuple):
        return not any(isinstance(element, ast.Starred) for element in table.elts)
    return _is_constant(table)


def _is_constant(expression: ast.expr) -> bool:
    """Return whether `expression` uses only literals and the standard library, and reads no file or variable."""
    if re.search(r"\b(?:os\.(?!name)|glob|pathlib|importlib|pkgutil|inspect|sys\.modules)", ast.unparse(expression)):
        return False
    return all(node.id in _CONSTANT_NAMES for node in ast.walk(expression) if isinstance(node, ast.Name))


def _parse_javascript_file(text: str) -> SuiteInventory:
    text = remove_comments(text)
    inventory = SuiteInventory(
        is_fixed=not _JAVASCRIPT_BRACELESS_LOOP.search(text),
        has_conditional_skips=bool(_JAVASCRIPT_CONDITIONAL_SKIP.search(text)),
    )
    tokens = ["", *_JAVASCRIPT_TOKEN.findall(text), "", "", ""]
    # For each open bracket: its closing bracket, and whether its content runs a fixed number of times.
    scopes: list[tuple[str, bool]] = []
    is_after_table = False
    table_depths: list[int] = []
    for index, token in enumerate(tokens):
        if token in _CLOSING_BRACKETS:
            callee = tokens[index - 1]
            is_test = token == "(" and bool(_JAVASCRIPT_TEST.fullmatch(callee))
            is_declaration = is_test or (token == "(" and bool(_JAVASCRIPT_SUITE.fullmatch(callee)))
            is_scope_fixed = not scopes or scopes[-1][1]
            if is_declaration:
                inventory.is_fixed &= is_scope_fixed
            if is_declaration and callee.endswith((".each", ".for")):
                is_outer_table = not table_depths
                inventory.is_fixed &= is_outer_table and _is_array_literal(tokens, index + 1)
                table_depths.append(len(scopes))
            elif is_test and re.fullmatch(STRING_PATTERN, title := tokens[index + 1]):
                inventory.is_fixed &= "${" not in title and tokens[index + 2] != "+"
                inventory.names.append(re.sub(r"\\(.)", r"\1", title[1:-1]))
            else:
                inventory.is_fixed &= not is_test
            is_callback_body = token == "{" and bool(scopes) and scopes[-1][0] == ")"
            is_scope_fixed &= is_declaration or is_callback_body or is_after_table
            scopes.append((_CLOSING_BRACKETS[token], is_scope_fixed))
            is_after_table = False
        elif token in _CLOSING_BRACKETS.values():
            if not scopes or scopes.pop()[0] != token:
                return _UNREADABLE
            if table_depths and table_depths[-1] == len(scopes):
                table_depths.pop()
                is_after_table = tokens[index + 1] == "("
    inventory.has_conditional_skips |= not inventory.is_fixed
    return inventory


def _is_array_literal(tokens: list[str], start_index: int) -> bool:
    """Return whether the argument at `start_index` is an array without a spread element."""
    depth = 0
    for index in range(start_index, len(tokens)):
        depth += (tokens[index] in _CLOSING_BRACKETS) - (tokens[index] in _CLOSING_BRACKETS.values())
        if depth == 1 and tokens[index] == "...":
            return False
        if not depth:
            return tokens[start_index] == "[" and tokens[index + 1] in (")", ",", "as")
    return False
