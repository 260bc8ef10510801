import itertools
import json

import pytest

from yak.actors.backends.copilot.tools.failure_guidance import format_guidance, merge_guidance

FAILED_CALLS = [
    ("create", {"path": "old/calc.py", "file_text": ""}, "Path /r/old/calc.py already exists as a file."),
    ("create", {"path": "a/b/new.py", "file_text": ""}, "Parent directory /r/a/b does not exist."),
    ("edit", {"path": "calc.py", "old_str": "first", "new_str": ""}, "No match found: old_str not found in /r/calc.py"),
    ("edit", {"path": "calc.py", "old_str": "é", "new_str": ""}, "No match found: old_str not found in /r/calc.py"),
]
OTHER_CALLS = [("bash", {"command": "true"}, "Path is set"), ("edit", "not an object", "Invalid input")]


@pytest.mark.parametrize("hint_order", list(itertools.permutations(range(len(FAILED_CALLS))))[::5])
def test_each_hint_joins_the_result_of_its_call_in_any_order(hint_order):
    calls = FAILED_CALLS + OTHER_CALLS
    tool_calls = [
        {"id": str(index), "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments, _) in enumerate(calls)
    ]
    messages = [{"role": "assistant", "tool_calls": tool_calls}]
    messages += [{"role": "tool", "tool_call_id": str(index), "content": call[2]} for index, call in enumerate(calls)]
    for index in hint_order:
        name, arguments, _ = calls[index]
        guidance = format_guidance(dict(reversed(arguments.items())), f"hint {index}")
        content = f'Tool "{name}" failed. Additional guidance from postToolUseFailure hooks:\n{guidance}'
        messages.append({"role": "user", "content": content})

    expected = [f"{result}\nhint {index}" for index, (_, _, result) in enumerate(FAILED_CALLS)]
    expected += [result for _, _, result in OTHER_CALLS]
    assert [message["content"] for message in merge_guidance(messages)[1:]] == expected
