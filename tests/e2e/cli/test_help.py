"""Help texts and usage errors of `yakctl` and `yakd`."""

import pytest


def test_help_truncates_no_summary_and_shows_defaults(unstarted_host):
    for command in (["yakctl"], ["yakd"], ["yakctl", "batch"], ["yakctl", "request"]):
        assert "...\n" not in unstarted_host.run_program(*command, "--help").stdout.split("\n", 1)[1]
    assert "[default: guarded]" in " ".join(unstarted_host.run_program("yakctl", "add", "--help").stdout.split())


@pytest.mark.parametrize(
    ("command_line", "suggestion"),
    [
        ("yakctl serach", "yakctl search"),
        ("yakctl start", "yakd start"),
        ("yakd list", "yakctl list"),
        ("yakctl help", "yakctl --help"),
    ],
)
def test_unknown_command_suggests_the_closest_one(unstarted_host, command_line, suggestion):
    assert f"Did you mean `{suggestion}`?" in unstarted_host.run_program(*command_line.split(), expect=2).stderr


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("worktree", "Missing ACTION. Choose from list, diff, apply, discard."),
        ("completion", "Missing SHELL. Choose from bash, zsh, fish."),
    ],
)
def test_missing_choice_argument_is_reported_on_one_line(unstarted_host, name, expected_message):
    stderr = unstarted_host.run_program("yakctl", name, expect=2).stderr
    assert stderr == f"yakctl: {expected_message} See `yakctl {name} --help`.\n"
