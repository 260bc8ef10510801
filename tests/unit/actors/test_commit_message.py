"""The generated commit message, and the argument of `/commit`."""

import pytest

from yak.actors.commands.commits import parse_commit_argument
from yak.actors.commits.message import build_commit_message, build_script_message
from yak.wire.errors import YakError
from yak.wire.models.receipts import FileChange, Receipt, TaskUsage
from yak.wire.protocol.operations import CommitTask


@pytest.mark.parametrize(
    ("request_text", "expected_subject"),
    [
        ("Hi, could you please fix the parser? It fails on tabs.", "Fix the parser"),
        ("/plan rename config.load, e.g. to read", "Rename config.load, e.g. to read"),
        ("\ufeff# parse_args should accept -v\r\n\r\nDetails", "parse_args should accept -v"),
        ("Fix \x1b[31mit", "Fix it"),
        ("word " * 30, "Word" + " word" * 12 + "..."),
        ("", "Update a.py"),
    ],
)
def test_subject_comes_from_the_request(request_text, expected_subject):
    assert build_commit_message(request_text, ["a.py"], None).splitlines()[0] == expected_subject


@pytest.mark.parametrize(("batch_name", "expected_subject"), [("drop-old_api", "Drop old api"), ("", "Update a.py")])
def test_script_is_quoted_unwrapped_and_is_not_the_subject(batch_name, expected_subject):
    script = "find . -name '*.py' -exec sed -i s/old_function_name/new_function_name/ {} +"
    assert build_script_message(script, batch_name, ["a.py"], None) == (
        f"{expected_subject}\n\nMade by this script:\n\n    {script}\n\n- a.py\n"
    )


def test_body_has_the_request_the_files_and_the_verdict():
    receipt = Receipt([], [], 0, TaskUsage(), "unverified", ["No check was found."])
    assert build_commit_message("Fix it. Keep the API.", ["a.py", "b.py (added)"], receipt) == (
        "Fix it\n\nFix it. Keep the API.\n\n- a.py\n- b.py (added)\n\nVerdict: unverified. No check was found.\n"
    )


@pytest.mark.parametrize(("verdict", "expected"), [("verified", "unverified"), ("broken", "broken")])
def test_commit_that_omits_files_has_no_passing_verdict_and_does_not_name_them(verdict, expected):
    files = [FileChange("a.py", "modified"), FileChange("ignored.py", "added")]
    receipt = Receipt(files, [], 0, TaskUsage(), verdict, [], uncertain=["a.py", "private.txt"])
    assert receipt.exclude_paths([]) == receipt
    receipt = receipt.exclude_paths(["a.py", "private.txt", "ignored.py"])
    assert receipt.files == files[:1]
    assert build_commit_message("Fix it", ["a.py"], receipt) == (
        f"Fix it\n\n- a.py\n\nVerdict: {expected}. The commit leaves out 3 changed files.\n"
    )


def test_message_option_takes_the_rest_of_the_input():
    operation = parse_commit_argument("1a2b --branch=topic --force --message Don't use --force\n\nBody")
    assert operation == CommitTask("1a2b", "topic", "Don't use --force\n\nBody", force=True)
    assert parse_commit_argument('-m "Fix it"').message == "Fix it"


@pytest.mark.parametrize("argument", ["--branch", "--message", "one two", "--amend"])
def test_invalid_argument_gets_the_usage(argument):
    with pytest.raises(YakError, match="Send /commit"):
        parse_commit_argument(argument)
