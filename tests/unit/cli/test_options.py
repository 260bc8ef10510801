"""The definitions of `yakctl`'s options."""

import shlex

import click
import pytest

from yak.cli import yakctl
from yak.cli.app.group import LazyGroup


def test_every_option_has_help_text():
    group = LazyGroup("yakctl", "", yakctl.COMMANDS)
    context = click.Context(group)
    commands = [group.get_command(context, name) for name in group.list_commands(context)]
    commands += [subcommand for command in commands for subcommand in getattr(command, "commands", {}).values()]
    flags = [(command.name, flag) for command in commands for flag in command.params if isinstance(flag, click.Option)]
    assert flags
    assert [(name, flag.name) for name, flag in flags if not (flag.help or flag.hidden)] == []


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("--json list", "as in `yakctl list --json`"),
        ("-a app tasks", "as in `yakctl tasks -a`"),
        ("--nonsense", "No such option"),
        ("prune --older-than 3m", "may mean months or minutes"),
        ("remove app --catalog ''", "it is empty"),
        ("list --catalog ''", "it is empty"),
        ("undo ' '", "it is empty"),
    ],
)
def test_usage_error_names_the_cause(command_line, expected_message):
    group = LazyGroup("yakctl", "", yakctl.COMMANDS)
    with pytest.raises(click.UsageError, match=expected_message):
        group.main(shlex.split(command_line), standalone_mode=False)
