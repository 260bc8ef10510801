from yak.actors.commands.registry import COMMANDS
from yak.wire.models.slash_commands import SLASH_COMMANDS


def test_command_table_matches_listed_commands():
    assert COMMANDS.keys() == SLASH_COMMANDS.keys()
