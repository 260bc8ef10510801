"""The lazy Click group, the global options, and the conversion of errors to exit codes."""

import functools
import importlib
import itertools
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
lazy from difflib import get_close_matches

import click
from msgspec import Struct

from yak.cli.app.completion import add_completion
from yak.cli.app.errors import INTERRUPTED_EXIT_CODE, error_to_json
from yak.cli.output import terminal
from yak.wire.errors import ErrorCode, ExitCode, YakError
from yak.wire.state.paths import HostPaths
from yak.wire.version import VERSION

CommandTable = dict[str, dict[str, list[str]]]
"""Maps each heading of the help to modules of `yak.cli.commands`, and each module to its command names."""

_MAX_SUMMARY_LENGTH = 200


class UserPath(click.Path):
    """A non-empty path parameter with `~` expanded. As in a shell, `~name` is unchanged if there is no such user."""

    def convert(self, value: str | os.PathLike[str], param: click.Parameter | None, ctx: click.Context | None) -> Path:
        """Return `value` as a `Path`. Raise `click.BadParameter` if it is empty or invalid."""
        if value == "":  # a script's unset variable must not select the current directory
            self.fail("it is empty.", param, ctx)
        return Path(os.fsdecode(super().convert(os.path.expanduser(value), param, ctx)))


class GlobalOptions(Struct, frozen=True):
    """The options that every command takes."""

    json: bool
    config: Path | None
    port: int | None

    @property
    def paths(self) -> HostPaths:
        """The paths of the host that `--config` and `--port` select."""
        return HostPaths.locate(self.config, self.port)

    @property
    def host_flags(self) -> str:
        """The flags to append to a printed command so that it reaches the same host, with a leading space."""
        flags = ""
        if self.config:
            flags += f" --config {shlex.quote(str(self.config))}"
        if self.port:
            flags += f" --port {self.port}"
        return flags

    def print_result(self, json_value: object, text: str) -> None:
        """Print `json_value` if `--json` is set, and `text` otherwise."""
        if self.json:
            terminal.print_json(json_value)
        else:
            terminal.print_stdout(text)


def command(name: str, group: click.Group | None = None) -> Callable[[Callable[..., int | None]], click.Command]:
    """Return a decorator that declares the command `name`, optionally as a subcommand of `group`.

    The decorated function takes `GlobalOptions`, then its own parameters by keyword, and may return an exit code.
    Its docstring is the command's help.
    """

    def declare_command(function: Callable[..., int | None]) -> click.Command:
        @click.command(name)
        @functools.wraps(function)
        def click_command(*, json: bool, config: Path | None, port: int | None, **parameters: Any) -> int | None:
            options = GlobalOptions(json=json, config=config.absolute() if config else None, port=port)
            return function(options, **parameters)

        click_command.params += [
            click.Option(["--json"], is_flag=True, help="Print one JSON value."),
            click.Option(["--config"], type=UserPath(dir_okay=False), help="The host's config file."),
            click.Option(["--port"], type=click.IntRange(1, 65535), metavar="PORT", help="The host's port."),
        ]
        # Otherwise a nested group's help truncates the summary to one line.
        click_command.short_help = click_command.get_short_help_str(_MAX_SUMMARY_LENGTH)
        add_completion(click_command)
        if group:
            group.add_command(click_command)
        return click_command

    return declare_command


def disable_json(click_command: click.Command) -> click.Command:
    """Hide `--json` from the help of `click_command`, and make it a usage error."""

    def reject_json(context: click.Context, _: click.Parameter, value: object) -> object:
        if value:
            raise click.UsageError(f"`{click_command.name}` has no JSON form. `yakctl run --json` has one.", context)
        return value

    json_option = click.Option(["--json"], is_flag=True, hidden=True, callback=reject_json)
    click_command.params = [
        json_option if parameter.name == json_option.name else parameter for parameter in click_command.params
    ]
    return click_command


class LazyGroup(click.Group):
    """A program's top-level group, which imports a command's module only when the command is needed."""

    def __init__(self, name: str, summary: str, command_table: CommandTable) -> None:
        super().__init__(name, help=summary, context_settings={"help_option_names": ["-h", "--help"]})
        self._command_table = command_table
        self._modules_by_command = _map_commands_to_modules(command_table)
        click.version_option(VERSION, message="%(prog)s %(version)s")(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in table order, without importing any."""
        return list(self._modules_by_command)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`, or None if there is none."""
        if cmd_name not in self._modules_by_command:
            return None
        members = vars(importlib.import_module(f"yak.cli.commands.{self._modules_by_command[cmd_name]}")).values()
        return next(member for member in members if isinstance(member, click.Command) and member.name == cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `args`. Raise `click.UsageError` that names the order if an option precedes a command."""
        command_name = next((argument for argument in args if argument in self._modules_by_command), None)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if command_name is None:
                raise
            ctx.fail(f"Options go after the command, as in `{self.name} {command_name} {error.option_name}`.")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Resolve the command in `args[0]`. Raise `click.UsageError` with a suggestion if it is unknown."""
        name = args[0]
        if name not in self._modules_by_command and not name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}.{self._suggest_command(name)}")
        return super().resolve_command(ctx, args)

    def _suggest_command(self, name: str) -> str:
        """Return a hint that names the other program's command `name`, or else this program's closest match."""
        if name in ("help", "version"):
            return f" Did you mean `{self.name} --{name}`?"
        other_program = "yakd" if self.name == "yakctl" else "yakctl"
        if name in _map_commands_to_modules(importlib.import_module(f"yak.cli.{other_program}").COMMANDS):
            return f" Did you mean `{other_program} {name}`?"
        if matches := get_close_matches(name, self._modules_by_command, n=1, cutoff=0.7):
            return f" Did you mean `{self.name} {matches[0]}`?"
        return ""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands under their headings, each with the complete first sentence of its help."""
        width = max(map(len, self._modules_by_command))
        for heading, modules in self._command_table.items():
            rows = [
                (name.ljust(width), subcommand.get_short_help_str(_MAX_SUMMARY_LENGTH))
                for name in itertools.chain.from_iterable(modules.values())
                if (subcommand := self.get_command(ctx, name))
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def run(self) -> NoReturn:
        """Run the command in `sys.argv` and exit. Print an expected error as a message, and exit with its code."""
        arguments = sys.argv[1:]
        try:
            _validate_utf8(arguments)
            sys.exit(self.main(arguments, self.name, standalone_mode=False))
        except click.exceptions.NoArgsIsHelpError as error:
            terminal.print_stderr(error.message)
            sys.exit(ExitCode.BAD_ARGUMENTS)
        except click.UsageError as error:
            command_path = error.ctx.command_path if error.ctx else self.name
            failure = YakError(ErrorCode.INVALID_PARAMS, f"{_format_usage_error(error)} See `{command_path} --help`.")
        except click.ClickException as error:
            failure = YakError(ErrorCode.WORK_FAILED, error.format_message())
        except click.Abort:
            sys.exit(INTERRUPTED_EXIT_CODE)
        except YakError as error:
            failure = error
        except OSError as error:
            failure = YakError(ErrorCode.INTERNAL_ERROR, str(error))
        # Inspect the raw arguments, because parsing may have failed.
        if "--json" in itertools.takewhile(lambda argument: argument != "--", arguments):
            terminal.print_json(error_to_json(failure))
        terminal.print_stderr(f"{self.name}: {failure.message}")
        sys.exit(failure.error_code.exit_code)


def _map_commands_to_modules(command_table: CommandTable) -> dict[str, str]:
    return {name: module for modules in command_table.values() for module, names in modules.items() for name in names}


def _format_usage_error(error: click.UsageError) -> str:
    """Return `error` as sentences. Click would list a missing argument's choices one per line, with no full stop."""
    if isinstance(error, click.MissingParameter) and error.param and isinstance(error.param.type, click.Choice):
        return f"Missing {error.param.human_readable_name}. Choose from {', '.join(error.param.type.choices)}."
    return error.format_message()


def _validate_utf8(arguments: list[str]) -> None:
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise YakError(ErrorCode.INVALID_PARAMS, f"The argument {argument!a} is not UTF-8.") from None
