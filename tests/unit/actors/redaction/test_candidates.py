import pytest

from yak.actors.redaction.formats import find_formatted_secrets

TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize("prefix", ["", "é日本😀 ", "\ud800", "\1" * 30, "x" * 4096 + " ", "short words " * 5, "?é"])
def test_token_is_found_at_its_offset_after_any_text(prefix):
    text = f"{prefix}{TOKEN} é {TOKEN}"
    assert [text[span.start : span.end] for span in find_formatted_secrets(text)] == [TOKEN, TOKEN]
