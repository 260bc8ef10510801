import pytest

from yak.actors.execution.verification.missing_changes import asks_for_change


@pytest.mark.parametrize(
    "text",
    [
        "the function add in calc.py subtracts; fix it",
        "Add a --verbose flag",
        "Can you rename total to sum?",
        "The build is red.\nPlease update the lock file. Do not change the tests.",
    ],
)
def test_imperative_asks_for_a_change(text):
    assert asks_for_change(text)


@pytest.mark.parametrize(
    "text",
    [
        "How do I build this, and add a plugin?",
        "Run the tests",
        "The add function is slow",
        "Make sure that the server starts",
        "Write a summary here. Do not change any file.",
        "",
    ],
)
def test_question_or_prohibition_asks_for_no_change(text):
    assert not asks_for_change(text)
