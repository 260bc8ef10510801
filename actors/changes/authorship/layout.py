"""Recognises a change that only a formatter would make."""

import io
import os
import re
lazy import tokenize

_LAYOUT_CHARACTERS = re.compile(rb"""[\s'",;()\\]+""")
_DELIMITER_PAIRS = ((b"(", b")"), (b"[", b"]"), (b"{", b"}"), (b"/*", b"*/"))
_PYTHON_EXTENSIONS = (b".py", b".pyi", b".pyw")
_INDENTED_EXTENSIONS = (
    *_PYTHON_EXTENSIONS,
    *b".yaml .yml .md .rst .mk .pyx .bzl .star .gd .nim .hs .elm .fs .fsx .scala .coffee".split(),
    *b".sass .styl .pug .haml .slim".split(),
)
_INDENTED_FILE_NAMES = (b"makefile", b"gnumakefile", b"justfile", b"snakefile")

type _Blocks = list[tuple[int, bytes]]
"""Runs of text without layout characters, each with its nesting depth."""


def is_layout_change(path: bytes, before: bytes, after: bytes) -> bool:
    """Return whether the two contents of `path` differ only in whitespace, quotes and separators.

    Where indentation defines blocks, each statement must also keep its nesting depth.
    """
    if _strip_layout(before) != _strip_layout(after) or not keeps_delimiters(before, after):
        return False
    name = os.path.basename(path).lower()
    if name.endswith(_PYTHON_EXTENSIONS):
        try:
            return _parse_python_blocks(before) == _parse_python_blocks(after)
        except tokenize.TokenError, SyntaxError, ValueError:
            pass  # compare the indentation of the lines instead
    if name.endswith(_INDENTED_EXTENSIONS) or name in _INDENTED_FILE_NAMES:
        return _parse_indented_blocks(before) == _parse_indented_blocks(after)
    return True


def keeps_delimiters(before: bytes, after: bytes) -> bool:
    """Return whether `after` adds and removes brackets, comment delimiters and triple quotes only in pairs."""
    return _count_unpaired_delimiters(before) == _count_unpaired_delimiters(after)


def _count_unpaired_delimiters(content: bytes) -> list[int]:
    counts = [content.count(opening) - content.count(closing) for opening, closing in _DELIMITER_PAIRS]
    return [*counts, (content.count(b'"""') + content.count(b"'''")) % 2]


def _strip_layout(content: bytes) -> bytes:
    return _LAYOUT_CHARACTERS.sub(b"", content)


def _parse_python_blocks(content: bytes) -> _Blocks:
    """Use the tokenizer, because the indentation of a continuation line or a comment has no meaning."""
    pieces = []
    depth = 0
    for token in tokenize.tokenize(io.BytesIO(content).readline):
        if token.type == tokenize.INDENT:
            depth += 1
        elif token.type == tokenize.DEDENT:
            depth -= 1
        elif token.type not in (tokenize.COMMENT, tokenize.ENCODING):
            pieces.append((depth, token.string.encode()))
    return _join_pieces(pieces)


def _parse_indented_blocks(content: bytes) -> _Blocks:
    pieces = []
    indent_widths = [0]
    for line in filter(bytes.strip, content.expandtabs().splitlines()):
        width = len(line) - len(line.lstrip())
        while width < indent_widths[-1]:
            indent_widths.pop()
        if width > indent_widths[-1]:
            indent_widths.append(width)
        pieces.append((len(indent_widths), line))
    return _join_pieces(pieces)


def _join_pieces(pieces: list[tuple[int, bytes]]) -> _Blocks:
    """Strip the layout from each piece, and join the neighbours of equal depth."""
    runs: list[tuple[int, list[bytes]]] = []
    for depth, piece in pieces:
        if text := _strip_layout(piece):
            if not runs or runs[-1][0] != depth:
                runs.append((depth, []))
            runs[-1][1].append(text)
    return [(depth, b"".join(texts)) for depth, texts in runs]
