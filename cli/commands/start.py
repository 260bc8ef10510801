"""The `yakd start` command, which runs the host in the foreground or spawns it in the background."""

import logging
import math
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from yak.cli.app.group import GlobalOptions, UserPath, command
from yak.cli.app.options import URL_DESCRIPTION, get_explicit_settings, list_choices, model_options
from yak.cli.client import daemon
from yak.cli.output import terminal
from yak.supervisor.registry.config import read_config
from yak.supervisor.registry.validation import resolve_workspace
from yak.wire.errors import YakError
from yak.wire.protocol.control import HostStatus
from yak.wire.settings import HostOptions, ModelSettings, Url
lazy from yak.supervisor.host import run_host
lazy from yak.wire.system.import_guard import install_import_guard

_DEFAULT_OPTIONS = HostOptions()


def _validate_finite(context: click.Context, parameter: click.Parameter, seconds: float) -> float:
    if not math.isfinite(seconds):
        raise click.BadParameter("it must be a number of seconds.")
    return seconds


def _seconds_option[F: Callable[..., Any]](
    flag: str, default: float, help_text: str, *, allows_zero: bool = True
) -> Callable[[F], F]:
    """Return a decorator that adds the option `flag`, a finite and non-negative number of seconds."""
    return click.option(
        flag,
        type=click.FloatRange(min=0, min_open=not allows_zero),
        default=default,
        callback=_validate_finite,
        metavar="SECONDS",
        show_default=True,
        help=help_text,
    )


def _validate_url(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    if not url:
        return url
    try:
        return str(msgspec.convert(url, Url))
    except msgspec.ValidationError:
        raise click.BadParameter(f"it must be {URL_DESCRIPTION}.") from None


def _resolve_notify_command(context: click.Context, parameter: click.Parameter, command_line: str | None) -> str | None:
    """Return `command_line` with a relative program path made absolute, because the host runs in another directory."""
    command_line = (command_line or "").strip()
    try:
        command_line.encode()
    except UnicodeEncodeError:
        raise click.BadParameter("it must be UTF-8.") from None
    try:
        program = next(shlex.shlex(command_line, posix=True, punctuation_chars=True), "")
    except ValueError as error:
        raise click.BadParameter(f"it is not a shell command: {error}.") from None
    if os.sep in program and not os.path.isabs(program) and os.path.isfile(program):
        return shlex.quote(os.getcwd() + os.sep) + command_line
    return command_line or None


@command("start")
@click.argument("path", required=False, type=UserPath())
@click.option("--background", is_flag=True, help="Detach, and return once the host is ready.")
@click.option("--log-to-file", is_flag=True, help="Log to the rotated host.log, as --background does.")
@click.option("--detached", is_flag=True, hidden=True)
@click.option(
    "--auth",
    type=click.Choice(list_choices(HostOptions.__annotations__["auth"])),
    default=_DEFAULT_OPTIONS.auth,
    help="With `token`, your own processes need the bearer token too.",
)
@click.option("--public-url", metavar="URL", callback=_validate_url, help="The address of a tunnel or proxy in front.")
@model_options
@_seconds_option("--idle-timeout", _DEFAULT_OPTIONS.idle_timeout, "When an idle agent goes to sleep; 0 is never.")
@click.option(
    "--max-awake",
    type=click.IntRange(min=1),
    default=_DEFAULT_OPTIONS.max_awake,
    metavar="N",
    show_default=True,
    help="The maximum number of agents with a running backend.",
)
@_seconds_option(
    "--hang-timeout", _DEFAULT_OPTIONS.hang_timeout, "When an unresponsive agent is restarted.", allows_zero=False
)
@click.option(
    "--notify-command",
    metavar="COMMAND",
    callback=_resolve_notify_command,
    help="A shell command to run when something waits for you, ends or fails. It gets the event as JSON on stdin.",
)
@_seconds_option(
    "--notify-after", _DEFAULT_OPTIONS.notify_after, "The running time from which the end of a task is an event."
)
def start_host(
    options: GlobalOptions, *, path: Path | None, background: bool, log_to_file: bool, detached: bool, **parameters: Any
) -> None:
    """Run the host. The agent of PATH also answers at the root URL."""
    workspace = resolve_workspace(path) if path else None
    host_values = {name: value for name, value in parameters.items() if name in HostOptions.__struct_fields__}
    host_values["model"] = msgspec.convert(get_explicit_settings(parameters), ModelSettings)
    host_options = HostOptions(port=options.port, initial_path=str(workspace) if workspace else None, **host_values)
    if path and not options.paths.config.exists():
        daemon.validate_first_workspace(options.paths, path)
    if background:
        _spawn_in_background(options, host_options, workspace)
    else:
        _run_in_foreground(options, host_options, detached=detached or log_to_file)


def _spawn_in_background(options: GlobalOptions, host_options: HostOptions, workspace: Path | None) -> None:
    status = daemon.spawn_host(options.config, host_options)
    options.print_result(status, f"Started the host at {status.url} (pid {status.pid}). Log: {options.paths.log_file}")
    registered_workspaces = [agent.workspace for agent in read_config(options.paths.config).agents.values()]
    if workspace and workspace not in registered_workspaces:
        terminal.print_stderr(f"{workspace} is not registered: a path seeds only a new registry. Use `yakctl add`.")


def _run_in_foreground(options: GlobalOptions, host_options: HostOptions, *, detached: bool) -> None:
    """Run the host in this process. If it stops for a restart, replace the process with a new host."""
    readiness_pipe = daemon.ReadinessPipe()

    def handle_ready(status: HostStatus) -> None:
        install_import_guard("supervisor", "wire")
        daemon.save_host_options(options.paths, host_options)
        readiness_pipe.send_result(status)
        if not detached:
            options.print_result(status, f"The host is at {status.url} (pid {status.pid}). Ctrl+C stops it.")

    restart_command = daemon.build_host_command(options.config, host_options, detached=detached)
    daemon.start_logging(options.paths.log_file if detached else None)
    try:
        should_restart = run_host(options.paths, host_options, handle_ready)
    except YakError as error:
        readiness_pipe.send_result(error)
        raise
    if should_restart:
        if options.json:
            restart_command.append("--json")
        logging.shutdown()
        os.execv(restart_command[0], restart_command)
