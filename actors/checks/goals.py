"""Finds the failing tests that a request names, and which the task must therefore make pass."""

import re
from collections.abc import Iterable

MAX_REQUEST_LENGTH = 20_000
"""Only the start of a longer request is searched."""

_CLAUSE_END = re.compile(r"[.!;](?:\s|$)|(?<=\?)\s|\n|\b(?:but|however)\b|(?=\b(?:except|without|apart from)\b)")
_EXEMPTION = re.compile(
    r"\b(?:ignore|leave|except|without|apart from|unrelated|never mind|known to|known fail\w*"
    r"|(?:do not|don['\u2019]t|no need to|never|need not) (?:\w+ )?(?:fix|touch|change|worry|bother|mind|care)"
    r"|(?:may|can|will|should) (?:still|keep|stay|remain)|expected to fail|that['\u2019]s (?:fine|ok))\b"
)
_REMOVAL = re.compile(r"\b(?:skip|xfail|delete|remove)\b")
_FIX_PRONOUN = re.compile(r"^\W*(?:please |then )?(?:fix|repair) (?:it|them|that|this)\b")
_QUESTION = re.compile(r"^\W*(?:why|what|how|where|when|which|does|is|are|explain|describe|tell|show|list)\b")
_FIX = re.compile(r"\b(?:fix|repair|mend|resolve)\b|\b(?:make|get|until|must|should|so)\b.*\b(?:pass\w*|green|work)\b")
_IDENTIFIER = re.compile(r"test_\w+|\w+_test|[tT]est[A-Z0-9]\w*")
_MENTIONS_TEST = re.compile(r"(?<![a-z])(?:test|spec)|\b(?:pass|passes|passing|green)\b")
_QUOTE = "[\"'`\u2018\u2019\u201c\u201d]"


def has_test_goal(request: str) -> bool:
    """Return whether `request` asks for a test to pass, so that checks must run even if no file changes."""
    lowercase_request = request[:MAX_REQUEST_LENGTH].lower()
    if not _MENTIONS_TEST.search(lowercase_request):
        return False
    return any(map(_FIX.search, _split_clauses(request)))


def find_named_tests(request: str, test_names: Iterable[str]) -> list[str]:
    """Return those of `test_names` that `request` names, other than in a question or to exempt them.

    A name that is also an ordinary word, such as `add`, counts only where the request calls it a test.
    A test file counts only where the request asks for it to pass.
    """
    clauses = _split_clauses(request)
    return [name for name in dict.fromkeys(test_names) if any(_is_named(name, clause) for clause in clauses)]


def list_search_terms(request: str) -> list[str]:
    """Return the identifiers, file names and phrases of `request` that may name a test."""
    text = "\n".join(_split_clauses(request))
    patterns = (
        r"\b(test_?[a-z0-9]\w{2,}|[\w.-]+[._](?:test|spec)\b)",
        rf"(?<!\w){_QUOTE}(.{{3,200}}?){_QUOTE}(?!\w)",
        r"\b(?:the|fix|make|get) (?!the|failing|all|unit)(\w{3,}) (?:test|spec|pass)\b",
    )
    return sorted({term for pattern in patterns for term in re.findall(pattern, text)})[:50]


def _split_clauses(request: str) -> list[str]:
    """Return the lowercase clauses of `request` that may set a goal."""
    clauses = _CLAUSE_END.split(request[:MAX_REQUEST_LENGTH].lower())
    # What precedes an exemption in the same sentence still counts: "fix test_a and leave test_b alone".
    parts = [
        part for clause in clauses for part in re.split(r"(?:,|\band\b|\() *(?=ignore|leave|do not|don.t)", clause)
    ]
    parts = [part[:1000] for part in parts]
    asks_for_fix = any(_FIX_PRONOUN.search(part) for part in parts)
    return [part for part in parts if (asks_for_fix or not _QUESTION.search(part)) and not _is_exemption(part)]


def _is_exemption(clause: str) -> bool:
    return bool(_EXEMPTION.search(clause) or (_REMOVAL.search(clause) and not _FIX.search(clause)))


def _is_named(name: str, clause: str) -> bool:
    """Return whether `clause` names the test with the id `name`, or asks for its file to pass."""
    base_name, _, parameters = name.partition("[") if name.endswith("]") else (name, "", "")
    *scopes, title = re.split(r"::| > | \u203a ", base_name.strip())
    if identifier := re.search(r"(?:^|[.#])([tT]est(?:_|[A-Z])\w*)(?: \(.*|/.*)?$", title):
        title = identifier[1]
    if title and title.lower() in clause:
        title_pattern = rf"(?<![\w-]){re.escape(title.lower())}(?![\w-]|\.\w)"
        if parameters and f"{title.lower()}[" in clause:
            return f"{title}[{parameters}".lower() in clause
        if qualifiers := re.findall(rf"(?<![\w./-])([\w./-]+)::{title_pattern}", clause):
            return any(_is_same_scope(scope.lower(), qualifier) for scope in scopes for qualifier in qualifiers)
        if _IDENTIFIER.fullmatch(title):
            return bool(re.search(title_pattern, clause))
        is_phrase = len(re.split("[ _]", title)) > 2
        if _is_called_test(title_pattern, clause) or (
            is_phrase and _MENTIONS_TEST.search(clause) and _FIX.search(clause)
        ):
            return True
    files = re.findall(r"(?i)(?<![\w.-])(?>[\w.-]*?(?:test|spec))[\w.-]*\.[a-z]{2,4}\b", " ".join(scopes) or title)
    is_file_named = any(re.search(rf"(?<![\w.-]){re.escape(file.lower())}(?![\w:])", clause) for file in files)
    names_one_test = re.search(r"\btest_\w+\b(?!\.\w)|\btypo\b", clause)
    return is_file_named and not names_one_test and bool(_FIX.search(clause))


def _is_same_scope(scope: str, qualifier: str) -> bool:
    """Return whether one is a suffix of the other, since either may be relative to a subproject."""
    return scope.endswith(qualifier) or qualifier.endswith(scope)


def _is_called_test(title_pattern: str, clause: str) -> bool:
    quoted = rf"{_QUOTE}{title_pattern}{_QUOTE}"
    optionally_quoted = rf"{_QUOTE}?{title_pattern}{_QUOTE}?"
    patterns = (
        rf"\b(?:the|failing|fix) {optionally_quoted} (?:test|spec)\b",
        rf"{quoted} (?:test|spec)\b",
        rf"\b(?:the|failing|fix|make) (?:test|spec) (?:named |called )?{optionally_quoted}",
        rf"\b(?:test|spec):? {quoted}",
        rf"\b(?:make|get) {optionally_quoted} (?:to )?(?:pass|passing|green)\b(?! (?:the|an?|its)\b)",
    )
    return any(re.search(pattern, clause) for pattern in patterns)
