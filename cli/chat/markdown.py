"""Renders streaming Markdown. A finished block is rendered once, and only the tail of the unfinished block is."""

import itertools

from markdown_it import MarkdownIt
from rich import box, markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from yak.cli.output.terminal import strip_control_characters

# Links, images, HTML and entities are shown verbatim, so that nothing is hidden or decoded to a control sequence.
_DISABLED_RULES = ["link", "image", "autolink", "reference", "html_block", "html_inline", "entity"]
_PARSER = MarkdownIt().enable(["strikethrough", "table"]).disable(_DISABLED_RULES)
_BLOCK_PARSER = MarkdownIt().enable("table").disable([*_DISABLED_RULES, "inline"])


class _CodeBlock(markdown.CodeBlock):
    """A code block in the terminal's own colours and with no margin, so that it suits any theme and can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(self.text.plain.rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Table(markdown.TableElement):
    """A table that wraps the cells that rich would truncate."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.box = box.SIMPLE_HEAD
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Markdown(markdown.Markdown):
    elements = markdown.Markdown.elements | {
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
        "table_open": _Table,
        "heading_open": _Heading,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", justify="default", hyperlinks=False)
        self.parsed = _PARSER.parse(source)
        for token in self.parsed:
            for child in token.children or []:
                if child.type == "softbreak":  # keep the line breaks of the source
                    child.type = "hardbreak"


def render_markdown(console: Console, source: str) -> list[Text]:
    """Return `source` rendered as lines of `console`, without leading or trailing blank lines."""
    lines = []
    for segments in console.render_lines(_Markdown(strip_control_characters(source)), pad=False):
        lines.append(Text.assemble(*((segment.text, segment.style or "") for segment in segments)))
        lines[-1].rstrip()
    while lines and not lines[-1]:
        lines.pop()
    return list(itertools.dropwhile(lambda line: not line, lines))


class MarkdownStream:
    """Splits Markdown that arrives in chunks into finished blocks and one unfinished block."""

    def __init__(self) -> None:
        self._unfinished_source = ""
        self._opening_fence = ""

    def append_chunk(self, text: str) -> str:
        """Append `text`, and return the source of the blocks that it finishes."""
        self._unfinished_source += text
        if "\n" not in text:
            return ""
        # Parse only complete lines: `1` ends a list, but `1.` continues it.
        *lines, partial_line = self._unfinished_source.replace("\r", "").split("\n")
        blocks = [token for token in _BLOCK_PARSER.parse("\n".join(lines)) if token.level == 0 and token.map]
        last_block_start = blocks[-1].map[0] if blocks and blocks[-1].map else 0
        self._opening_fence = lines[last_block_start] if blocks and blocks[-1].type == "fence" else ""
        self._unfinished_source = "\n".join([*lines[last_block_start:], partial_line])
        return "\n".join(lines[:last_block_start])

    def flush_buffer(self) -> str:
        """Return the source of the unfinished block, and reset the stream."""
        source = self._unfinished_source
        self._unfinished_source = ""
        self._opening_fence = ""
        return source

    def get_tail(self, height: int, width: int) -> str:
        """Return enough of the unfinished block to fill `height` lines of `width`, with its opening code fence."""
        tail = "\n".join(self._unfinished_source[-height * width :].split("\n")[-height:])
        if self._opening_fence and tail != self._unfinished_source:
            return f"{self._opening_fence}\n{tail}"
        return tail
