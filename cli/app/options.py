"""Click options that several commands share, including one for each agent setting."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Literal, get_args, get_origin

import click
import msgspec
from click.core import ParameterSource

from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import AgentSettings, ModelSettings
lazy from yak.wire.models.history import parse_start_time

URL_DESCRIPTION = "an http:// or https:// URL with no user or password in it"
_VARIABLE_DESCRIPTION = "the name of a variable, not its value"
_DEFAULT_SETTINGS = AgentSettings()
_SETTING_TYPES = ModelSettings.__annotations__ | AgentSettings.__annotations__
_HIDDEN_CHOICES = {"daily"}
"""Values that are accepted only for compatibility with RepoYak."""


class _SettingOption(msgspec.Struct, frozen=True):
    """The text of a setting's option. Its choices, bounds and default come from `AgentSettings`."""

    help_text: str
    metavar: str | None = None
    """If None, the help shows the setting's choices."""
    value_description: str | None = None
    """A valid value in words, for a setting that is constrained by a pattern."""


_SETTING_OPTIONS = {
    "persona": _SettingOption("The custom agent that answers.", "NAME"),
    "backend": _SettingOption("The coding agent that answers; echo repeats the message."),
    "agent_command": _SettingOption(
        "Starts the ACP agent of `--backend acp`.", "COMMAND", "a command of up to 4096 characters"
    ),
    "model": _SettingOption("The model that answers.", "NAME"),
    "provider_url": _SettingOption("Your own model server, instead of the Copilot sign-in.", "URL", URL_DESCRIPTION),
    "provider_type": _SettingOption("The API of that server."),
    "provider_key_env": _SettingOption("The host's variable that holds its key.", "NAME", _VARIABLE_DESCRIPTION),
    "context_size": _SettingOption("The model's context window; by default the provider's report.", "TOKENS"),
    "provider_api": _SettingOption("The OpenAI API to call; by default chosen for the model."),
    "reasoning_effort": _SettingOption("How much a reasoning model reasons.", "LEVEL"),
    "prompt_profile": _SettingOption("The size of the prompt; auto is compact for a small or local model."),
    "trust": _SettingOption("Start the MCP servers that the repository declares."),
    "pull": _SettingOption("Fast-forward a clean branch before work."),
    "pass_env": _SettingOption("A variable to pass to shells; repeatable.", "NAME", _VARIABLE_DESCRIPTION),
    "turn_timeout": _SettingOption("The timeout of one turn.", "SECONDS"),
    "policy": _SettingOption("What runs without a person's approval."),
    "sandbox": _SettingOption("Run commands in the runtime's OS sandbox."),
    "session_mode": _SettingOption("One conversation, or one for each contextId."),
    "max_tokens": _SettingOption("The token limit of one task.", "N"),
    "max_tool_calls": _SettingOption("The tool call limit of one task.", "N"),
    "checks": _SettingOption("Replaces the detected checks; repeatable.", "COMMAND", "a command"),
    "check_timeout": _SettingOption("The timeout of one check.", "SECONDS"),
    "max_repairs": _SettingOption("How often new failures go back to the model.", "N"),
    "check_consumers": _SettingOption("Check the repositories that depend on this one against each change."),
    "check_as_consumer": _SettingOption("Check this repository against the changes of its libraries."),
    "consumer_timeout": _SettingOption("The timeout of all consumers' checks of one change.", "SECONDS"),
    "worktree": _SettingOption("Work in a Git worktree, until `yakctl worktree apply`."),
    "worktree_setup": _SettingOption(
        "Run in each new worktree instead of the lock file's install, or `none`.", "COMMAND"
    ),
    "requests": _SettingOption("Who handles requests from other repositories."),
    "product_owner": _SettingOption("Let this agent decide blocked requests."),
    "reserve": _SettingOption("A kind that only a person decides; repeatable.", "KIND"),
}
"""The option of each field of `AgentSettings`, in the order of the help."""


def get_flag_name(field_name: str) -> str:
    """Return the command-line flag that sets the settings field `field_name`."""
    if field_name == "checks":
        return "--check"
    return "--" + field_name.replace("_", "-")


def list_choices(annotation: object) -> list[str]:
    """Return the documented values of every `Literal` in the type `annotation`, in declaration order."""
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if choice not in _HIDDEN_CHOICES]
    return [choice for argument in get_args(annotation) for choice in list_choices(argument)]


def reject_empty(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    """Return `value`, or raise `click.BadParameter` if it is blank. Use it as a parameter's callback."""
    if value is not None and not value.strip():  # a script's unset variable must not select the default
        raise click.BadParameter("it is empty.")
    return value


def parse_time_option(context: click.Context, parameter: click.Parameter, value: str | None) -> datetime | None:
    """Return the time that the age or date `value` names, or raise `click.BadParameter`. Use it as a callback."""
    try:
        return None if value is None else parse_start_time(value)
    except YakError as error:
        raise click.BadParameter(error.message) from None


def _reject_nan(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.UsageError("--timeout takes a number of seconds.", context)
    return value


def get_explicit_settings(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the current command line sets, by JSON name. An empty value becomes None.

    Raise `YakError` if a value in `parameters` is invalid.
    """
    context = click.get_current_context()
    settings: dict[str, Any] = {}
    for field in msgspec.structs.fields(AgentSettings):
        if context.get_parameter_source(field.name) is not ParameterSource.COMMANDLINE:
            continue
        value = parameters[field.name]
        if value in ("", ("",)):
            settings[field.encode_name] = None
            continue
        try:
            settings[field.encode_name] = msgspec.convert(value, field.type, strict=False)
        except msgspec.ValidationError as error:
            # The message omits the value, which may be a secret that was passed by mistake.
            expected = _describe_valid_values(field.name) or f"another value ({error})"
            raise YakError(ErrorCode.INVALID_PARAMS, f"{get_flag_name(field.name)} takes {expected}.") from None
    return settings


def _describe_valid_values(field_name: str) -> str | None:
    annotation = _SETTING_TYPES[field_name]
    if choices := list_choices(annotation):
        return f"{', '.join(choices[:-1])} or {choices[-1]}"
    type_info = msgspec.inspect.type_info(annotation)
    if isinstance(type_info, msgspec.inspect.UnionType):  # an optional setting
        type_info = type_info.types[0]
    match type_info:
        case msgspec.inspect.IntType(ge=minimum, le=maximum):
            return f"a whole number from {minimum} to {maximum}"
        case msgspec.inspect.FloatType(gt=minimum, le=maximum):
            return f"a number of seconds, above {minimum} and up to {maximum}"
    return _SETTING_OPTIONS[field_name].value_description


def _create_setting_option(field_name: str) -> Callable[[Any], Any]:
    """Return the option of a setting. The default is only displayed: an omitted option changes nothing."""
    option = _SETTING_OPTIONS[field_name]
    flag = get_flag_name(field_name)
    default = getattr(_DEFAULT_SETTINGS, field_name)
    if isinstance(default, bool):
        return click.option(f"{flag}/--no-{flag.removeprefix('--')}", help=option.help_text)
    is_repeatable = isinstance(default, tuple)
    help_text = option.help_text
    if default is not None and not is_repeatable:
        help_text += f"  [default: {default}]"
    metavar = option.metavar or "|".join(list_choices(_SETTING_TYPES[field_name]))
    return click.option(flag, field_name, metavar=metavar, multiple=is_repeatable, help=help_text)


def _combine_options[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def add_options(function: F) -> F:
        for option in reversed(options):
            option(function)
        return function

    return add_options


agent_option = click.option(
    "-a",
    "--agent",
    metavar="ID",
    callback=reject_empty,
    help="The agent; by default the one whose workspace contains the current directory.",
)
worktree_option = click.option(
    "--worktree", is_flag=True, help="Work in a new Git worktree, until `yakctl worktree apply`."
)
accept_option = click.option(
    "--accept", metavar="COMMAND", callback=reject_empty, help="A command that must exit with 0, or the task is broken."
)
no_checks_option = click.option(
    "--no-checks", is_flag=True, help="Skip the project's checks. The verdict is `unverified`."
)
timeout_option = click.option(
    "--timeout", type=click.FloatRange(0), metavar="SECONDS", callback=_reject_nan, help="Give up after this long."
)
context_option = click.option(
    "--context",
    "context_id",
    metavar="ID",
    callback=reject_empty,
    help="The conversation, for an agent with `--session-mode context`.",
)
fan_out_options = _combine_options(
    agent_option,
    click.option("--catalog", metavar="NAME", callback=reject_empty, help="Every agent of this catalog."),
    click.option("--all", "all_agents", is_flag=True, help="Every agent."),
    click.option("--jobs", type=click.IntRange(1, 64), default=4, metavar="N", help="How many at once; 4 by default."),
)
model_options = _combine_options(*map(_create_setting_option, ModelSettings.__struct_fields__))
settings_options = _combine_options(
    click.option("--catalog", metavar="NAME", help="A catalog for the agent to join."),
    *map(_create_setting_option, _SETTING_OPTIONS),
)
