"""Lists what test code expects, as its assertions and its literals, in a form that formatting does not change."""

import re
from collections.abc import Iterator

from msgspec import Struct

from yak.actors.checks.definitions.assertions import CLOSING_BRACKETS, OPENING_BRACKETS, normalize_assertion
from yak.actors.checks.definitions.source_text import STRING_PATTERN, empty_strings

MAX_CONDITION_TOKEN_COUNT = 200

_TOKEN = re.compile(rf"u?(?:{STRING_PATTERN})|(?<![\w.])\.\d\w*|\d[\w.]*|[\w$]+|=>|\n\s*|\S")
_ASSERTION_START = re.compile(
    r"(?i)_?(?:debug_)?(?:assert|expect|want|should|must_|refute)\w*|\w*equal|raises|throws|warns"
)
_ASSERTION_METHOD = re.compile(
    r"(?:t|require)\.(?!Run|Parallel|Helper|Cleanup|Temp|Set|Log|test|plan|end|before|after|cast|resolve)\w+\("
)
_LABEL_PREFIX = re.compile(r"(?:name|desc|description):|(?:id|reason)=")
"""What precedes the name of a row in a table of cases."""
_LITERAL = re.compile(r"""(?s)["'`].+|\.?\d.*|[Tt]rue|[Ff]alse|None|null|nil|undefined""")
_GUARD = re.compile(r"(?m)\b(?:if|catch|except|rescue|suppress)\b|\breturn *(?:$|[;}])")
_IMPORT = re.compile(
    rf"(?m)^[ \t]*(?:import \([^()]*\)|import [\w$, ]*+\{{[^{{}}]*+\}}\s*+from\s*+(?:{STRING_PATTERN}))"
    r"|^[ \t]*(?:import|from|use|require\w*) .*"
    rf"|\b(?:require|import|mock)\(\s*(?:{STRING_PATTERN})|['\"]use strict['\"]"
)
_CALLBACK = re.compile(r"\s*,\s*(?:async\s*)?(?:func(?:tion)?\b|(?:\([^()]*\)|\w+)\s*=>)| do\b")
"""What follows the title of a test or a suite."""
_QUOTED_KEY = re.compile(r"""([{,]\s*)["'](\w+)["'](?=:)""")
_PLAN = re.compile(r"\b(?:\w+\.plan|expect\.assertions)\((\d{1,9})\)")
"""The number of assertions that a test must run."""
_SKIP = re.compile(
    r"(?m)^[ \t]*+(?:(?:\w++\.)*+(?:[sS]kip\w*+|xfail)\([^;\n]*\);?|#\[ignore[^\]\n]*+\])$"
    rf"|\b(?:skip|todo): (?:true|{STRING_PATTERN})(?=,?\s*+\}})"
)
_OPERATORS = frozenset([*".?:&|=+-*/<", "=>"])

type Expectation = tuple[str, ...]
"""The relation and the tokens of one assertion, or one literal outside the assertions."""


class _Bracket(Struct):
    token: str
    is_row: bool = False
    previous_literal: str = ""


def list_expectations(code: str) -> list[Expectation]:
    """Return the expectations of `code`, which has no comments, in order. Imports and titles have none."""
    code = _IMPORT.sub("", code)
    code = re.sub(STRING_PATTERN, lambda match: "" if _CALLBACK.match(match.string, match.end()) else match[0], code)
    code = _QUOTED_KEY.sub(r"\1\2", code).replace("interface{}", "any")
    return list(_iter_expectations([_strip_token(token) for token in _TOKEN.findall(code)]))


def split_plans(code: str) -> tuple[str, list[int]]:
    """Return `code` without its plans, such as `t.plan(2)`, and the number of assertions that each announces."""
    return _PLAN.sub("", code), list(map(int, _PLAN.findall(code)))


def remove_dropped_skips(old_code: str, new_code: str) -> str:
    """Return `old_code` without its skips, if `new_code` has none. Their reasons and conditions are no expectations."""
    return old_code if _SKIP.search(new_code) else _SKIP.sub("", old_code)


def count_guards(code: str) -> int:
    """Return the number of conditions, exception handlers and early returns in `code`. Each can bypass an assertion."""
    return len(_GUARD.findall(empty_strings(code)))


def _iter_expectations(tokens: list[str]) -> Iterator[Expectation]:
    """Yield each assertion and literal. In a row of a table, a literal is joined to the row's previous one."""
    brackets = [_Bracket("")]
    index = 0
    while index < len(tokens):
        token = tokens[index]
        end_index = _find_assertion_end(tokens, index)
        if end_index > index + 1:
            yield normalize_assertion(list(map(_normalize_token, tokens[index:end_index])))
        elif token in OPENING_BRACKETS:
            is_row = brackets[-1].token in ("[", "{") and tokens[index - 1] in ("[", "{", ",", "\n")
            brackets.append(_Bracket(token, is_row))
        elif token in CLOSING_BRACKETS and len(brackets) > 1:
            brackets.pop()
        elif _LITERAL.fullmatch(token) and not _LABEL_PREFIX.fullmatch("".join(tokens[index - 2 : index])):
            literal = ("-" if tokens[index - 1] == "-" else "") + _normalize_token(token)
            yield (f"{brackets[-1].previous_literal} {literal}",)
            if brackets[-1].is_row:
                brackets[-1].previous_literal = literal
        index = max(end_index, index + 1)


def _find_assertion_end(tokens: list[str], start_index: int) -> int:
    """Return the index that follows the assertion at `start_index`, or `start_index` if none starts there."""
    token = tokens[start_index]
    if token == "if":
        return _find_condition_end(tokens, start_index)
    if tokens[start_index + 1 : start_index + 2] == ["in"]:  # a loop variable, such as `expected`, before its table
        return start_index
    if not (
        _ASSERTION_START.fullmatch(token) or _ASSERTION_METHOD.match("".join(tokens[start_index : start_index + 4]))
    ):
        return start_index
    depth = 0
    for index in range(start_index, len(tokens)):
        depth += (tokens[index] in OPENING_BRACKETS) - (tokens[index] in CLOSING_BRACKETS)
        if depth < 0 or (not depth and _ends_statement(tokens, index)):
            return index
    return len(tokens)


def _find_condition_end(tokens: list[str], start_index: int) -> int:
    """Return the index that follows a condition whose block fails the test, as in Go; otherwise `start_index`."""
    depth = 0
    for index in range(start_index, min(len(tokens), start_index + MAX_CONDITION_TOKEN_COUNT)):
        if not depth and tokens[index] == "{":
            statement = "".join(tokens[index + 1 : index + 5]).strip()
            return index if re.match(r"tb?\.(?:Error|Fa)|panic|throw", statement) else start_index
        depth += (tokens[index] in ("(", "[")) - (tokens[index] in (")", "]"))
        if depth < 0 or (not depth and tokens[index] == "\n" and _ends_statement(tokens, index)):
            break
    return start_index


def _ends_statement(tokens: list[str], index: int) -> bool:
    if tokens[index] == "\n":
        starts_block = tokens[index - 1] == ":" and tokens[index - 3] not in ("\n", "{", ",")  # else it ends a key
        return starts_block or _OPERATORS.isdisjoint([tokens[index - 1], *tokens[index + 1 : index + 2]])
    return tokens[index] in (",", ";")


def _strip_token(token: str) -> str:
    """Return `token` without the indentation after a line break, or the prefix of Python 2's Unicode strings."""
    return token[1:] if token.startswith(("u'", 'u"')) else token.strip() or "\n"


def _normalize_token(token: str) -> str:
    """Return a string with fixed quotes, and a number in its shortest form."""
    if token[0] in "\"'`" and len(token) > 1:
        return '"' + re.sub(r"""\\(["'`])""", r"\1", token[1:-1])
    if re.fullmatch(r"\d*\.\d*", token) and token != ".":
        return str(float(token)).removesuffix(".0")
    return token.lower() if token[0].isdigit() else token
