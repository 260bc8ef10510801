"""The options that are generated from `AgentSettings`."""

import pytest

from yak.cli.app.options import get_explicit_settings
from yak.cli.commands.agents import set_settings
from yak.wire.errors import YakError
from yak.wire.settings import AgentSettings


def test_every_setting_has_an_option():
    assert set(AgentSettings.__struct_fields__) <= {parameter.name for parameter in set_settings.params}


@pytest.mark.parametrize(
    ("flag", "value", "expected_description"),
    [
        ("--policy", "x", "read-only, guarded, ask or open"),
        ("--session-mode", "x", "single or context"),
        ("--provider-type", "x", "openai, azure or anthropic"),
        ("--reserve", "x", "breaking, conflict, stalemate, failure, budget or product"),
        ("--context-size", "32k", "a whole number from 1024 to 100000000"),
        ("--provider-api", "x", "completions or responses"),
        ("--max-repairs", "21", "a whole number from 0 to 20"),
        ("--check-timeout", "0", "a number of seconds, above 0 and up to 86400"),
        ("--pass-env", "A=secret", "the name of a variable, not its value"),
    ],
)
def test_invalid_value_is_rejected_with_the_valid_values(flag, value, expected_description):
    with set_settings.make_context("set", ["agent", flag, value]) as context, pytest.raises(YakError) as exception_info:
        get_explicit_settings(context.params)
    assert exception_info.value.message == f"{flag} takes {expected_description}."
