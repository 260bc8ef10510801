"""Incremental Markdown rendering in the chat."""

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from yak.cli.chat.markdown import MarkdownStream, render_markdown

MARKDOWN_BLOCKS = [
    "# Head",
    "one *two*\nthree",
    "1. a\n\n2. b\n   - c",
    "```py\nx = 1\n\n# y\n```",
    "| a |\n|---|\n| 1 |",
    "> q",
]


@given(st.lists(st.sampled_from(MARKDOWN_BLOCKS), max_size=5), st.integers(1, 9))
def test_streamed_markdown_renders_the_same_for_any_chunk_size(blocks, chunk_size):
    source = "\n\n".join(blocks)
    stream = MarkdownStream()
    console = Console(width=40)
    segments = [
        stream.append_chunk(source[offset : offset + chunk_size]) for offset in range(0, len(source), chunk_size)
    ] + [stream.flush_buffer()]
    streamed_lines = [line for segment in segments for line in render_markdown(console, segment) if line]
    assert streamed_lines == [line for line in render_markdown(console, source) if line]
