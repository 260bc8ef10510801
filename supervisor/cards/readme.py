"""Extracts the title and the first prose paragraph of a README, skipping badges, logos and notices."""

import re
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import islice, takewhile
from typing import override

from msgspec import Struct
lazy from docutils import nodes
lazy from markdown_it import MarkdownIt

lazy from yak.supervisor.cards.restructured_text import parse_document

_FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+)[ \t]*\r?\n(.*?)^(?:\1|\.\.\.)[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_NOTICE = re.compile(r"\W*(\[!\w+\]|\[toc\]|(note|warning|important|tip|caution)\W*:|table of contents)", re.IGNORECASE)
_GENERIC_HEADING = re.compile(
    r"\W*(about|overview|introduction|description|(table of )?contents|features|install(ation)?|usage|getting started"
    r"|quick ?(start|links)|documentation|examples?|licen[cs]e|readme|summary|synopsis)\W*",
    re.IGNORECASE,
)
_SELF_DESCRIPTION = re.compile(r"\s*this (project|package|library|repository|module|tool)\b", re.IGNORECASE)
_BOILERPLATE_HEADING = re.compile(
    r"\W*(requirements|prerequisites|install(ation|ing)?|licen[cs]e|contributing|acknowledge?ments|faq\b.*)\W*",
    re.IGNORECASE,
)
_URL = re.compile(r"https?://\S+")
_WORD = re.compile(r"[^\W\d_]+")
_README_PREFIX = re.compile(r"^\s*readme\s*:\s*", re.IGNORECASE)
_HEADING_TAGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
_SKIPPED_TAGS = frozenset({"ul", "ol", "dl", "table", "pre", "details", "script", "style", "svg", "nav", "sup"})
_BANNER_TAGS = frozenset({"div", "center", "header"})
_BLOCK_TAGS = _HEADING_TAGS | _BANNER_TAGS | {"p", "blockquote", "hr", "section"}
_MAX_CANDIDATE_COUNT = 3
_MAX_LABEL_LENGTH = 9
_MIN_TAGLINE_WORD_COUNT = 6


class _TextBlock(Struct):
    """The text of one heading or paragraph."""

    tag: str
    text: str = ""
    text_outside_links: str = ""
    """Contains no words for a row of badges or links."""
    is_in_banner: bool = False
    """In a banner, a tagline may be marked up as a minor heading."""
    is_in_blockquote: bool = False


def split_front_matter(text: str) -> tuple[str, str]:
    """Return the front matter of `text`, which is empty if there is none, and the body."""
    if match := _FRONT_MATTER.match(text):
        return match[2], text[match.end() :]
    return "", text


def summarize_readme(text: str, *, is_restructured_text: bool) -> tuple[str, str]:
    """Return the title and the description of a README. Either is empty if the README has none."""
    parse_blocks = _parse_restructured_text if is_restructured_text else _parse_markdown
    blocks = [block for block in parse_blocks(text) if block.text.strip()]
    heading_index = next((index for index, block in enumerate(blocks) if block.tag in _HEADING_TAGS), None)
    if heading_index is None or not _is_title(blocks, heading_index):
        return "", _find_description(blocks)
    title = _README_PREFIX.sub("", blocks[heading_index].text)
    return title, _find_description(blocks[heading_index:] + blocks[:heading_index])


def _is_title(blocks: list[_TextBlock], heading_index: int) -> bool:
    heading = blocks[heading_index]
    if heading.tag != "h1" or _GENERIC_HEADING.fullmatch(heading.text):
        return False
    # If an introduction precedes several h1 headings, the title is a logo and the headings start sections.
    has_introduction = bool(_find_description(blocks[:heading_index]))
    has_later_h1 = any(block.tag == "h1" for block in blocks[heading_index + 1 :])
    return not (has_introduction and has_later_h1)


def _find_description(blocks: list[_TextBlock]) -> str:
    """Return the first prose block. Prefer "This project ..." in the same section to a leading blockquote."""
    candidates = list(islice(_iterate_prose_blocks(blocks), _MAX_CANDIDATE_COUNT))
    if not candidates:
        return ""
    first_candidate = candidates[0]
    if first_candidate.is_in_blockquote:
        following_blocks = blocks[blocks.index(first_candidate) :]
        for block in takewhile(lambda block: block.tag not in _HEADING_TAGS, following_blocks):
            if block in candidates and _SELF_DESCRIPTION.match(block.text):
                return block.text
    return first_candidate.text


def _iterate_prose_blocks(blocks: list[_TextBlock]) -> Iterator[_TextBlock]:
    """Yield the prose blocks outside boilerplate sections and their subsections."""
    boilerplate_heading_tag = ""
    for block in blocks:
        if block.tag in _HEADING_TAGS and (not boilerplate_heading_tag or block.tag <= boilerplate_heading_tag):
            boilerplate_heading_tag = block.tag if _BOILERPLATE_HEADING.fullmatch(block.text) else ""
        if not boilerplate_heading_tag and _is_prose(block):
            yield block


def _is_prose(block: _TextBlock) -> bool:
    words = _WORD.findall(_URL.sub("", block.text_outside_links))
    if not words or _NOTICE.match(block.text):
        return False
    if block.tag in _HEADING_TAGS:
        return block.is_in_banner and block.tag != "h1" and len(words) >= _MIN_TAGLINE_WORD_COUNT
    if len(words) > 1:
        return True
    if _URL.search(block.text):
        return False
    # One word beside links is a label, such as the current entry of a language menu. A long one is a sentence in a
    # script that has no spaces.
    return block.text == block.text_outside_links or len(words[0]) > _MAX_LABEL_LENGTH


def _parse_markdown(text: str) -> Iterator[_TextBlock]:
    _, body = split_front_matter(text)
    parser = _BlockParser()
    parser.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(body))
    parser.close()
    return iter(parser.blocks)


class _BlockParser(HTMLParser):
    """Collects text blocks from rendered HTML, so that Markdown and embedded HTML are treated alike."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = [_TextBlock("p")]
        self._skipped_depth = 0
        self._is_in_link = False
        self._open_tag_counts: Counter[str] = Counter()

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _SKIPPED_TAGS:
            self._skipped_depth += 1
        elif tag in _BLOCK_TAGS:
            self._open_tag_counts[tag] += 1
            is_in_banner = any(self._open_tag_counts[banner_tag] for banner_tag in _BANNER_TAGS)
            is_in_blockquote = self._open_tag_counts["blockquote"] > 0
            self.blocks.append(_TextBlock(tag, is_in_banner=is_in_banner, is_in_blockquote=is_in_blockquote))
        elif tag == "a":
            self._is_in_link = any(name == "href" for name, _ in attrs)
        elif tag == "br":
            self.handle_data(" ")

    @override
    def handle_endtag(self, tag: str) -> None:
        if tag in _SKIPPED_TAGS:
            self._skipped_depth = max(0, self._skipped_depth - 1)
        elif tag in _BLOCK_TAGS:
            self._open_tag_counts[tag] = max(0, self._open_tag_counts[tag] - 1)
            self.blocks.append(_TextBlock("p"))
        elif tag == "a":
            self._is_in_link = False

    @override
    def handle_data(self, data: str) -> None:
        if self._skipped_depth:
            return
        block = self.blocks[-1]
        block.text += data
        block.text_outside_links += " " if self._is_in_link and data.strip() else data


def _parse_restructured_text(text: str) -> Iterator[_TextBlock]:
    document = parse_document(text)
    for image in list(document.findall(nodes.image)):
        image["alt"] = ""
    for node in document.findall(nodes.TextElement):
        grandparent = node.parent.parent
        if isinstance(node, nodes.title) and isinstance(node.parent, nodes.section):
            yield _TextBlock("h1" if grandparent is document else "h2", node.astext())
        elif isinstance(node, nodes.paragraph):
            is_body_text = isinstance(node.parent, nodes.document | nodes.section)
            if is_body_text or _is_abstract_field(grandparent):
                yield _TextBlock("p", node.astext(), _get_text_outside_links(node))


def _is_abstract_field(node: nodes.Node | None) -> bool:
    return isinstance(node, nodes.field) and node[0].astext().lower() in ("abstract", "summary")


def _get_text_outside_links(paragraph: nodes.paragraph) -> str:
    link_types = nodes.reference | nodes.problematic
    return "".join(" " if isinstance(child, link_types) else child.astext() for child in paragraph.children)
