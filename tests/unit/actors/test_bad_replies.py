import pytest

from yak.actors.backends.bad_replies import has_call_tag, list_json_call_names
from yak.actors.backends.copilot.reply_monitor import ReasoningFilter

CALL = '{"name": "edit", "arguments": {"path": "a.py"}}'


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"The bug is in a.py.\nThe correct call is:\n{CALL}",
        f"The correct tool call is:\n\n{CALL}",
        f"<invoke>\n{CALL}\n</invoke>",
        f"```json\n{CALL}\n```\n",
        f"```json {CALL}```",
        f"I will fix it.\r\n```\r\n{CALL}\r\n```",
        f'{{"tool_calls": [{{"type": "function", "function": {CALL}}}]}}',
        '{\n  "name": "edit",\n  "parameters": {"new_str": "a\nb"}\n}',
    ],
)
def test_json_call_is_detected(text):
    assert list_json_call_names(text) == ["edit"]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "edit", "version": "1.0"}',
        '{"name": "edit", "description": "Edits a file", "parameters": {}}',
        f"The fixture contains:\n```json\n{CALL}\n```",
        f"{CALL}\nThat is the last line of the log.",
        "[1, 2]",
        "[" * 100_000 + "]",
        "The parser removes `<tool_call>` and `</tool_call>`.",
        f"The template renders:\n```\n<tool_call>\n{CALL}\n</tool_call>\n```",
    ],
    ids=lambda text: text[:30],
)
def test_answer_that_is_or_quotes_json_is_not_a_call(text):
    assert not list_json_call_names(text)
    assert not has_call_tag(text)


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL}</tool_call>",
        f"<function-call>\n{CALL}\n</function-call>",
        f"Fixing. <tool_call>{CALL}</tool_call>",
        'Now:\n<tool_call>\n{"na',
    ],
)
def test_call_tag_is_detected(text):
    assert has_call_tag(text)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("\n<think>a < b</think>\n\nYes <think>", "Yes <think>"),
        ("<think>never closed", ""),
        ("<think>hm</think>\n", ""),
        ("  <th>", "  <th>"),
        ("<", "<"),
    ],
)
@pytest.mark.parametrize("chunk_size", [1, 4, 100])
def test_leading_reasoning_is_removed(text, expected_text, chunk_size):
    reasoning_filter = ReasoningFilter()
    chunks = [
        reasoning_filter.filter_chunk(text[index : index + chunk_size]) for index in range(0, len(text), chunk_size)
    ]
    assert "".join(chunks) + reasoning_filter.flush_buffer() == expected_text
