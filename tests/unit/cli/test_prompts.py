"""Formatting of input requests."""

from yak.cli.output.prompts import format_input_request
from yak.wire.models.input_requests import InputRequest


def test_question_and_choices_cannot_forge_other_lines():
    input_request = InputRequest(
        request_id="r",
        kind="user_input",
        question="a\rb\n  1. c\u2066",
        choices=["x\n  2. y", "é"],
        allow_freeform=True,
    )
    assert format_input_request(input_request, numbered=True) == "| a\\rb\n|   1. c\\u2066\n  1. x\\n  2. y\n  2. é"
