import pytest

from yak.wire.text import format_list, truncate_end, truncate_middle


@pytest.mark.parametrize(("text", "expected"), [("abc", "abc"), ("abcd", "abc…")])
def test_truncate_end_marks_only_removed_text(text, expected):
    assert truncate_end(text, 3) == expected


def test_truncate_middle_keeps_both_ends():
    assert truncate_middle("abcdef", 4) == "ab\n[…]\nef"


@pytest.mark.parametrize(("items", "expected"), [("", ""), ("ab", "a, b"), ("abcde", "a, b and 3 more")])
def test_format_list_counts_omitted_items(items, expected):
    assert format_list(list(items), 2) == expected
