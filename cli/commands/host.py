"""Commands for a running host: `status`, `stop`, `restart` and `token`."""

import time
from contextlib import suppress

import psutil
from msgspec import Raw, Struct, json

from yak.cli.app.group import GlobalOptions, command
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.output import terminal
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import GetStatus, StopHost
from yak.wire.version import BUILD_ID
lazy from yak.supervisor.registry.config import read_config

_STOP_TIMEOUT_SECONDS = 30


class _StableHostStatus(Struct):
    """The part of `HostStatus` that these commands need. They must work with a host of another build."""

    pid: int
    url: str
    version: str
    build: str
    started: float
    outages: dict[str, str] = {}


def _fetch_status(options: GlobalOptions) -> tuple[_StableHostStatus, Raw]:
    """Return the stable fields of the host's status, and its complete JSON."""
    with ControlClient(options.paths) as client:
        status_json = client.call(GetStatus(), Raw)
    return json.decode(status_json, type=_StableHostStatus), status_json


def _request_stop(options: GlobalOptions, *, restart: bool) -> tuple[_StableHostStatus, psutil.Process]:
    with ControlClient(options.paths) as client:
        host = client.call(GetStatus(), _StableHostStatus)
        process = psutil.Process(host.pid)
        with suppress(HostUnavailableError):  # the host may exit before its reply is read
            client.call(StopHost(restart=restart), Raw)
    return host, process


def _is_process_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@command("status")
def show_status(options: GlobalOptions) -> None:
    """Show whether the host is running, and where."""
    host, status_json = _fetch_status(options)
    options.print_result(status_json, f"yakd {host.version} is running at {host.url} (pid {host.pid}).")
    if not options.json:
        for agent_id, reason in host.outages.items():
            terminal.print_stdout(f"{agent_id} waits: {reason}")
    if host.build != BUILD_ID:
        terminal.print_stderr(
            f"It runs build {host.build}, and {BUILD_ID} is installed. `yakd restart` switches to that."
        )


@command("stop")
def stop_host(options: GlobalOptions) -> None:
    """Stop the host. Agents and queued tasks are kept."""
    host, process = _request_stop(options, restart=False)
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    while _is_process_alive(process):
        if time.monotonic() > deadline:
            message = f"The host (pid {host.pid}) still runs after {_STOP_TIMEOUT_SECONDS} s."
            raise YakError(ErrorCode.TIMED_OUT, f"{message} See {options.paths.log_file}.")
        time.sleep(0.01)
    options.print_result({"pid": host.pid, "stopped": True}, f"Stopped the host (pid {host.pid}).")


@command("restart")
def restart_host(options: GlobalOptions) -> None:
    """Let running turns finish, then restart the host with its flags and environment."""
    read_config(options.paths.config)  # An invalid file must not end the running host.
    previous_host, process = _request_stop(options, restart=True)
    terminal.print_stderr("Restarting once the running turns have finished.")
    while _is_process_alive(process):
        with suppress(HostUnavailableError):
            host, status_json = _fetch_status(options)
            if host.started != previous_host.started:
                options.print_result(
                    status_json, f"Restarted: yakd {host.version} is running at {host.url} (pid {host.pid})."
                )
                return
        time.sleep(0.05)
    raise YakError(ErrorCode.UNAVAILABLE, "The host stopped and did not come back. `yakd start` shows why.")


@command("token")
def print_token(options: GlobalOptions) -> None:
    """Print the bearer token for HTTP clients."""
    try:
        token = options.paths.token_file.read_text("utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        raise HostUnavailableError(
            "There is no token until a host has run. Start one with `yakd start --background`."
        ) from None
    options.print_result({"token": token}, token)
