"""Reduces an assertion to its relation and its operands, so that its spelling in a test framework does not matter."""

import re

_NAMES_BY_RELATION = {
    "true": "assertTrue assert_ failUnless ok toBeTruthy",
    "false": "assertFalse failIf notOk toBeFalsy",
    "is": "assertIs assertSame strictEqual toBe",
    "is not": "assertIsNot assertNotSame notStrictEqual",
    "==": "assertEqual assertEquals failUnlessEqual deepStrictEqual strictSame toStrictEqual",
    "!=": "assertNotEqual assertNotEquals failIfEqual notDeepStrictEqual",
    "coerced ==": "equal",
    "structural ==": "toEqual",
    "coerced structural ==": "deepEqual same",
    "almost ==": "assertAlmostEqual assertAlmostEquals failUnlessAlmostEqual",
    "<": "assertLess toBeLessThan",
    "<=": "assertLessEqual toBeLessThanOrEqual",
    ">": "assertGreater toBeGreaterThan",
    ">=": "assertGreaterEqual toBeGreaterThanOrEqual",
    "in": "assertIn",
    "not in": "assertNotIn",
    "isinstance": "assertIsInstance",
    "permutation": "assertCountEqual assertItemsEqual",
    "matches": "assertRegex assertRegexpMatches",
    "raises": "assertRaises failUnlessRaises raises throws toThrow toThrowError",
    "raises matching": "assertRaisesRegex assertRaisesRegexp",
    "warns": "assertWarns warns",
    "called": "toBeCalled toHaveBeenCalled",
    "called times": "toBeCalledTimes toHaveBeenCalledTimes",
    "called with": "toBeCalledWith toHaveBeenCalledWith",
}
_RELATIONS = {name: relation for relation, names in _NAMES_BY_RELATION.items() for name in names.split()}
_NULL_COMPARISONS = {"assertIsNone": ("is", "None"), "assertIsNotNone": ("is not", "None"), "toBeNull": ("is", "null")}
_STRICTER_RELATIONS = {
    "==": {"is"},
    "coerced ==": {"is"},
    "structural ==": {"is", "=="},
    "coerced structural ==": {"is", "==", "structural =="},
}
_OPERATORS: dict[tuple[str, ...], str] = {
    ("is", "not"): "is not",
    ("not", "in"): "not in",
    **{(symbol, "="): f"{symbol}=" for symbol in "=!<>"},
    **{(operator,): operator for operator in ("is", "in", "<", ">")},
}
_LOW_PRECEDENCE_TOKENS = frozenset(["and", "or", "if", "lambda", "&", "|", "?"])
_RECEIVERS = ("assert", "require", "t")
_GO_FAILURE = re.compile(r"(?:Error|Fatal)f?")
_LAYOUT_TOKENS = frozenset([*"(),;\n", "function", "=>"])
OPENING_BRACKETS = ("(", "[", "{")
CLOSING_BRACKETS = (")", "]", "}")


def normalize_assertion(tokens: list[str]) -> tuple[str, ...]:
    """Return the relation of the assertion `tokens`, followed by its operands. An unknown relation is empty."""
    relation, operands = _split_assertion([token for token in tokens if token != "\n"])
    if relation == "true":
        relation, operands = _split_condition(operands)
    return relation, "assert", *(token for token in operands if token not in _LAYOUT_TOKENS)


def implies_relation(new_relation: str, old_relation: str) -> bool:
    """Return whether `old_relation` holds for all the operands for which `new_relation` does."""
    return new_relation == old_relation or new_relation in _STRICTER_RELATIONS.get(old_relation, ())


def _split_assertion(tokens: list[str]) -> tuple[str, list[str]]:
    if tokens[-3:-2] == ["as"]:  # `with raises(E) as name:`
        tokens = [*tokens[:-3], tokens[-1]]
    if tokens[0] == "t" and tokens[1:2] == ["."] and _GO_FAILURE.fullmatch("".join(tokens[2:3])):
        return "fails", []  # the arguments are only the message
    if tokens[0] in _RECEIVERS and tokens[1:2] == ["."] and tokens[2:]:
        tokens = tokens[2:]
    elif tokens[0] == "assert":
        return "true", tokens[1:]
    name, *operands = tokens
    if name == "expect":  # `expect(A).toBe(B)`
        indexes = _list_top_level_indexes(operands)
        if len(indexes) == 2 and operands[indexes[0]] == ".":
            name = operands[indexes[1]]
            operands = operands[: indexes[0]] + operands[indexes[1] + 1 :]
    if name in _NULL_COMPARISONS:
        relation, null = _NULL_COMPARISONS[name]
        return relation, [*operands, null]
    return (_RELATIONS[name], operands) if name in _RELATIONS else ("", tokens)


def _split_condition(tokens: list[str]) -> tuple[str, list[str]]:
    """Return the comparison that the condition `tokens` makes, or `true` if it is no single comparison."""
    if tokens[:1] == ["("] and not _list_top_level_indexes(tokens):
        tokens = tokens[1:-1]
    indexes = _list_top_level_indexes(tokens)
    if any(tokens[index] in _LOW_PRECEDENCE_TOKENS for index in indexes):
        return "true", tokens
    if tokens[:1] == ["not"]:
        return "false", tokens[1:]
    if tokens[:1] == ["isinstance"] and len(indexes) == 1:
        return "isinstance", tokens[1:]
    for index in indexes:
        for length in (2, 1):
            if relation := _OPERATORS.get(tuple(tokens[index : index + length])):
                return relation, tokens[:index] + tokens[index + length :]
    return "true", tokens


def _list_top_level_indexes(tokens: list[str]) -> list[int]:
    """Return the indexes of the tokens outside all brackets."""
    indexes = []
    depth = 0
    for index, token in enumerate(tokens):
        if token in OPENING_BRACKETS:
            depth += 1
        elif token in CLOSING_BRACKETS:
            depth -= 1
        elif not depth:
            indexes.append(index)
    return indexes
