"""Spawns the host as a background process, reports its readiness through a pipe, and sets up its log."""

import logging
import os
import select
import subprocess
import sys
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from msgspec import DecodeError, json, structs

from yak.cli.app.options import get_flag_name
from yak.supervisor.registry.validation import WorkspaceValidator, resolve_workspace
from yak.wire.backends.programs import PROGRAMS
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import HostStatus
from yak.wire.protocol.frames import CallError, CallResult
from yak.wire.settings import HostOptions, ModelSettings
from yak.wire.state.files import write_file_atomically
from yak.wire.state.paths import HostPaths
lazy from yak.wire.state.disk_space import DISK_FULL_CAUSE, is_disk_full

_START_TIMEOUT_SECONDS = 60
READINESS_FD_VARIABLE = "YAK_READY_FD"
_PATH_VARIABLES = ("YAK_HOME", "COPILOT_CLI_PATH", *(program.adapter_variable for program in PROGRAMS.values()))
_MAX_LOG_BYTES = 5 * 2**20
_CRASH_LOG_LINE_COUNT = 20


def build_host_command(config: Path | None, host_options: HostOptions, *, detached: bool) -> list[str]:
    """Return the command line that runs a host with `host_options` in the foreground."""
    values = structs.asdict(host_options)
    values |= structs.asdict(values.pop("model"))
    values["config"] = config.resolve() if config else None
    initial_path = values.pop("initial_path")
    defaults = structs.asdict(HostOptions()) | structs.asdict(ModelSettings())
    # `-P` prevents modules in the current directory from shadowing the installed ones.
    command = [sys.executable, "-P", "-m", "yak.cli.yakd", "start"]
    command += [f"{get_flag_name(name)}={value}" for name, value in values.items() if value != defaults.get(name)]
    if detached:
        command.append("--detached")
    if initial_path:
        command.append(initial_path)
    return command


def validate_first_workspace(paths: HostPaths, workspace: Path) -> None:
    """Raise `YakError` if `workspace` is invalid.

    Call this before a new host creates its state directory, which might be inside `workspace`.
    """
    WorkspaceValidator(paths.state_directory, os.environ).validate(resolve_workspace(workspace))


def save_host_options(paths: HostPaths, host_options: HostOptions) -> None:
    """Store `host_options` for `load_host_options`. Raise `YakError` on failure."""
    content = json.encode(host_options)
    with suppress(OSError):
        if paths.options_file.read_bytes() == content:
            return  # so that a host can restart on a full disk
    try:
        write_file_atomically(paths.options_file, content)
    except OSError as error:
        raise YakError(ErrorCode.UNAVAILABLE, f"{paths.options_file} cannot be saved: {error.strerror}.") from error


def load_host_options(paths: HostPaths, port: int | None) -> HostOptions:
    """Return the previous host's options, so that an implicitly started host is not less restricted.

    `port` overrides the stored port. Raise `YakError` if the file is corrupt.
    """
    try:
        saved_options = json.decode(paths.options_file.read_bytes(), type=HostOptions)
    except FileNotFoundError:
        saved_options = HostOptions()
    except (DecodeError, UnicodeDecodeError) as error:
        hint = "Start the host with `yakd start --background` and the flags that you want."
        raise YakError(ErrorCode.MISCONFIGURED, f"{paths.options_file} is damaged ({error}). {hint}") from None
    initial_path = saved_options.initial_path
    if not (initial_path and os.path.isdir(initial_path) and paths.config.exists()):
        initial_path = None
    return structs.replace(saved_options, port=port or saved_options.port, initial_path=initial_path)


def spawn_host(config: Path | None, host_options: HostOptions) -> HostStatus:
    """Start a host that outlives this process, and return its status once it is ready.

    Raise `YakError` if it reports an error, crashes or times out.
    """
    paths = HostPaths.locate(config, host_options.port)
    paths.state_directory.mkdir(0o700, parents=True, exist_ok=True)
    # The host runs in another working directory, so relative paths must be resolved here.
    env = os.environ | {
        name: os.path.abspath(os.path.expanduser(value)) for name in _PATH_VARIABLES if (value := os.environ.get(name))
    }
    for program in PROGRAMS.values():
        if os.sep in (value := env.get(program.path_variable, "")):  # a bare name is looked up on PATH
            env[program.path_variable] = os.path.abspath(os.path.expanduser(value))
    read_fd, write_fd = os.pipe()
    with open(paths.log_file, "a+b", opener=_open_owner_only) as log, open(read_fd, "rb") as pipe:
        log_offset = log.tell()
        process = subprocess.Popen(
            build_host_command(config, host_options, detached=True),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=env | {READINESS_FD_VARIABLE: str(write_fd)},
            pass_fds=[write_fd],
            start_new_session=True,
        )
        os.close(write_fd)
        if not select.select([pipe], [], [], _START_TIMEOUT_SECONDS)[0]:
            process.kill()
            raise YakError(
                ErrorCode.TIMED_OUT, f"The host was not ready after {_START_TIMEOUT_SECONDS} s. See {paths.log_file}."
            )
        if not (line := pipe.readline()):
            exit_code = process.wait()
            log.seek(log_offset)
            log_tail = "\n".join(log.read().decode(errors="replace").splitlines()[-_CRASH_LOG_LINE_COUNT:])
            message = f"The host crashed as it started (exit {exit_code}). {paths.log_file}:\n{log_tail}"
            if is_disk_full(paths.state_directory):  # The log then lacks the cause.
                message = f"The host cannot start in {paths.state_directory}, because {DISK_FULL_CAUSE}."
            raise YakError(ErrorCode.INTERNAL_ERROR, message)
    reply: CallResult | CallError = json.decode(line, type=CallResult | CallError)
    if isinstance(reply, CallError):
        process.wait()
        raise reply.to_error()
    return json.decode(reply.body, type=HostStatus)


class ReadinessPipe:
    """The host's end of the pipe that `spawn_host` reads. A foreground or restarted host has no such pipe."""

    def __init__(self) -> None:
        self._descriptor = int(os.environ.pop(READINESS_FD_VARIABLE, -1))
        if self._descriptor >= 0:
            os.set_inheritable(self._descriptor, False)  # noqa: FBT003 (positional-only)

    def send_result(self, result: HostStatus | YakError) -> None:
        """Send `result` and close the pipe. Do nothing if there is no open pipe."""
        descriptor = self._descriptor
        self._descriptor = -1
        if descriptor < 0:
            return
        reply = CallError.from_error(0, result) if isinstance(result, YakError) else CallResult(0, json.encode(result))
        try:
            with open(descriptor, "wb") as pipe:
                pipe.write(json.encode(reply) + b"\n")
        except BrokenPipeError:
            logging.getLogger(__name__).info("The command that started this host did not wait for it.")


class _HostLogHandler(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        """Open the log and redirect stdout and stderr to it, so that a crash's output survives rotation."""
        stream = open(  # noqa: SIM115 (the base class closes it)
            self.baseFilename, "a", encoding="utf-8", errors="backslashreplace", opener=_open_owner_only
        )
        for standard_stream in (sys.stdout, sys.stderr):
            os.dup2(stream.fileno(), standard_stream.fileno())
        return stream


def start_logging(log_file: Path | None) -> None:
    """Send log records to the rotating `log_file`, or to stderr if it is None."""
    handler = _open_host_log(log_file) if log_file else logging.StreamHandler()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])


def _open_host_log(log_file: Path) -> _HostLogHandler:
    log_file.parent.mkdir(0o700, parents=True, exist_ok=True)
    handler = _HostLogHandler(log_file, maxBytes=_MAX_LOG_BYTES, backupCount=3)
    if log_file.stat().st_size > _MAX_LOG_BYTES:  # A host that keeps failing to start writes only to stderr.
        handler.doRollover()
    return handler


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
