"""The dashboard's Markdown parser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import json

from yak.supervisor.gateway.ui import markdown
from yak.supervisor.gateway.ui.markdown import MarkdownService, parse_markdown
from yak.wire.errors import YakError

FRAGMENTS = ["\n", "\n\n", "\r\n", "a", "1", ". ", "- ", "  ", "> ", "# ", "```", "|a|\n", "|-|", "===", "*", "[a]: b"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30))
def test_streamed_blocks_equal_those_of_whole_text(chunks):
    finished_blocks = []
    source = ""
    for chunk in chunks:
        source += chunk
        document = parse_markdown(source)
        finished_blocks += document.blocks[: document.finished_count]
        source = source[document.finished_length :]
    assert finished_blocks + parse_markdown(source).blocks == parse_markdown("".join(chunks)).blocks


@pytest.mark.parametrize("source", [">" * 41, "- " * 30 + "a", "*" * 200 + "a" + "*" * 200, "[" * 200])
def test_deep_nesting_is_refused(source):
    with pytest.raises(YakError, match="nested more than 40"):
        parse_markdown(source)


def test_parse_stops_at_deadline(monkeypatch):
    monkeypatch.setattr(markdown, "MAX_CPU_SECONDS", -1)
    with pytest.raises(YakError, match="takes more than"):
        parse_markdown("text")


@pytest.mark.anyio
@pytest.mark.event_loops("asyncio", "trio")
@pytest.mark.parametrize("body", [b"", b'{"source": 1}', json.encode({"source": "a" * 50_001})], ids=range(3))
async def test_invalid_or_oversized_request_is_refused(body):
    with pytest.raises(YakError, match="not a valid Markdown request"):
        await MarkdownService().handle_request(body)
