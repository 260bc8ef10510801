"""Parses a repository's reStructuredText, without reading other files and with a limit on its expansion."""

from typing import override

from docutils import nodes
from docutils.core import publish_doctree
from docutils.parsers.rst import Parser

_MAX_SUBSTITUTION_COUNT = 100
_SETTINGS = {
    # Read no other file.
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "_disable_config": True,
    # Print no message, and never exit the process.
    "traceback": True,
    "report_level": 5,
    "halt_level": 5,
    # Keep titles and code as written.
    "doctitle_xform": False,
    "sectnum_xform": False,
    "syntax_highlight": "none",
}


class _BoundedParser(Parser):
    """Leaves nested substitutions, whose expansion is exponential, and those past the limit as their source text."""

    @override
    def parse(self, inputstring: str, document: nodes.document) -> None:
        super().parse(inputstring, document)
        for definition in list(document.findall(nodes.substitution_definition)):
            _disable_references(list(definition.findall(nodes.substitution_reference)))
        _disable_references(list(document.findall(nodes.substitution_reference))[_MAX_SUBSTITUTION_COUNT:])


def parse_document(text: str) -> nodes.document:
    """Return the tree of `text`. For an invalid document, docutils may raise an exception of any type."""
    document: nodes.document = publish_doctree(text, parser=_BoundedParser(), settings_overrides=dict(_SETTINGS))
    return document


def _disable_references(references: list[nodes.substitution_reference]) -> None:
    for reference in references:
        reference.replace_self(nodes.problematic(reference.rawsource, reference.rawsource))
