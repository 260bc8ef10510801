"""Turns identifiers, paths and prose in any script into the terms that the index compares."""

import re
import unicodedata
from functools import lru_cache

MAX_TERM_COUNT = 32
_MAX_QUERY_LENGTH = 4000
_UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
)
_WORD = re.compile("[\\w\u0900-\u0963\u0966-\u0eff\u1000-\u109f\u1780-\u17ff]+")  # \w leaves out vowel signs
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")
_UNSPACED_RUN = re.compile(f"([{_UNSPACED_SCRIPTS}]+)")
_WORD_BOUNDARY = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STOP_WORD_TEXT = """
    a about again ahead all also am an and any are as at be been but by bye can carry continue cool could d did do does
    doing don done explain fine for from go good got great had has have he hello here hey hi how i if in into is it its
    just let ll looks m me morning much my nice no not now of ok okay on or our please proceed re s should so some
    sounds sure t tell than thank thanks that the their them then there these they this those to try us ve very was we
    were what when where which who why will with would yeah yes you your
    across already another anything anywhere because behind between during each either else every everything instead
    many might must nobody one onto out own really same several something somewhere such through too two under up via
    whether while whose within
"""
STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


def tokenize_text(text: str) -> str:
    """Return the terms of `text`, separated by spaces, with one line of terms for each line of `text`."""
    return "\n".join(" ".join(map(_split_word, _WORD.findall(line))) for line in _remove_accents(text).split("\n"))


def tokenize_query(text: str) -> list[str]:
    """Return the terms of `text` in order, including stop words. No term contains FTS5 syntax."""
    words = _WORD.findall(_remove_accents(text[:_MAX_QUERY_LENGTH]))
    return [term for word in words for term in _split_word(word, with_single_characters=False).split()]


def build_definition_key(name: str) -> str:
    """Return the term that only a definition of the whole identifier `name` has: no word contains its prefix."""
    return f"§{name.replace('_', '').casefold()}"


def _remove_accents(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))


@lru_cache(maxsize=8192)
def _split_word(word: str, *, with_single_characters: bool = True) -> str:
    """Return the terms of `word`: `get user getuser` for `getUser`, or bigrams for a script without spaces."""
    terms: list[str] = []
    for position, run in enumerate(_UNSPACED_RUN.split(word)):
        if position % 2:  # `split` returns the captured runs at odd positions
            terms += [run[offset : offset + 2] for offset in range(len(run) - 1)]
            if with_single_characters or len(run) == 1:
                terms.extend(run)
        else:
            parts = [part for part in _WORD_BOUNDARY.split(run) if part]
            terms += parts
            if len(parts) > 1:
                terms.append("".join(parts))
    return " ".join(terms).casefold()
