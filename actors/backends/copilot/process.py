"""Starts, monitors and stops one Copilot runtime process, together with every process that it starts."""

import asyncio
import glob
import logging
import os
import shlex
import shutil
import subprocess
import threading
import time
import uuid
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from copilot import CopilotSession, RuntimeConnection, rpc

from yak.actors.backends.base import TurnInput
from yak.actors.backends.copilot.model_requests import ModelRequestHandler
from yak.actors.backends.copilot.sandbox.config import PRELUDE_DIRECTORY, build_sandbox, filter_runtime_variables
from yak.actors.backends.copilot.sdk.sdk_compat import JsonRpcError, PatchedCopilotClient, ProcessExitedError
from yak.actors.backends.copilot.shell_processes import SESSION_ID_VARIABLE
from yak.actors.backends.copilot.sign_in import select_token
from yak.actors.backends.copilot_home import delete_runtime_log, get_session_directory
from yak.actors.backends.created_sessions import CreatedSessionStore
from yak.actors.backends.session_logs import SessionLogMasker
from yak.actors.shell.environment import PROXY_VARIABLES, build_shell_environment
from yak.actors.shell.sandbox_git import GIT_CONFIG_FILE
from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.github_tokens import TOKEN_VARIABLE
from yak.wire.providers.provider import resolve_provider
from yak.wire.settings import ActorConfig
from yak.wire.state.files import write_file_atomically
from yak.wire.state.paths import TEMPORARY_DIRECTORY
from yak.wire.system.processes import PROCESS_TAG_VARIABLE, kill_tagged_processes

log = logging.getLogger(__name__)

PING_INTERVAL_SECONDS = 1.0
MAX_MISSED_PING_COUNT = 15
"""A count rather than a timeout, so that a system suspend is one miss."""
_START_TIMEOUT_SECONDS = 60
_HTTP_TIMEOUT_SECONDS = 604_800
"""The longest turn timeout."""
_MALLOC_TUNABLES = (
    "glibc.malloc.top_pad=24000000",  # Otherwise the tokenizer's heap grows by one page for each system call.
    "glibc.malloc.tcache_max=128",  # Otherwise each thread keeps its larger freed blocks.
)
_RUNTIME_VARIABLES = PROXY_VARIABLES | {
    "COPILOT_GH_HOST",
    "COPILOT_GITHUB_TELEMETRY_DISABLED",
    "COPILOT_HOME",
    "COPILOT_OFFLINE",
    "DBUS_SESSION_BUS_ADDRESS",  # the keyring that holds the sign-in
    "GH_CONFIG_DIR",
    "GH_HOST",
    "XDG_RUNTIME_DIR",
}


class RuntimeExitedError(YakError):
    """The runtime exited, was stopped or became unresponsive. `reason` completes "The Copilot runtime ..."."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            ErrorCode.WORK_FAILED, f"The Copilot runtime {reason}. Send the message again to continue in a new one."
        )


class RuntimeProcess:
    """One run of the runtime. It cannot be restarted after `stop`."""

    def __init__(self, executable: Path, config: ActorConfig) -> None:
        provider = resolve_provider(config.model, os.environ)  # first, since it refuses Azure without a key
        # It extends the actor's tag, so that killing the actor's processes kills these too.
        self.process_tag = f"{os.environ.get(PROCESS_TAG_VARIABLE, '')}{uuid.uuid4().hex}/"
        shell_env = build_shell_environment(config)
        runtime_env = _build_runtime_environment(config)
        self._token = select_token(os.environ, includes_stored_token=not config.model.provider_url)
        if self._token:
            runtime_env[TOKEN_VARIABLE] = self._token.value
        self._runtime_only_variables = sorted(runtime_env.keys() - shell_env.keys())
        self._prelude_directory = Path(config.state_directory, PRELUDE_DIRECTORY)
        shutil.rmtree(self._prelude_directory, ignore_errors=True)  # left by the previous runtime
        self._prelude_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A directory for each runtime, so that the cleanup of the last one cannot remove this one's files.
        self.temporary_directory = Path(config.state_directory, TEMPORARY_DIRECTORY, uuid.uuid4().hex[:12]).resolve()
        self.temporary_directory.parent.mkdir(mode=0o700, exist_ok=True)
        self.temporary_directory.mkdir(mode=0o700)
        # The sandbox lets commands write only to the runtime's own temporary directory.
        self._shell_tmpdir = str(self.temporary_directory) if config.settings.sandbox else shell_env.get("TMPDIR")
        instance_env = {PROCESS_TAG_VARIABLE: self.process_tag, "TMPDIR": str(self.temporary_directory)}
        inherited_env = filter_runtime_variables(config, shell_env) if config.settings.sandbox else shell_env
        self._shell_only_variables = dict(sorted(shell_env.items() - inherited_env.items()))
        self._guard_scripts: dict[str, str] = {}
        """Those of the sessions' sandboxes, by session id."""
        self.model_requests = ModelRequestHandler(provider)
        self._config = config
        self._log_masker = SessionLogMasker(Path(config.state_directory))
        self._start_time = time.time()
        self.executable = executable
        self._env = inherited_env | runtime_env | instance_env
        self._prefers_login = bool(self._token and not self._token.overrides_login and not config.model.provider_url)
        self.client = self._create_client(passes_token=not self._prefers_login)
        self._exit_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._cleanup_task: asyncio.Task[None] | None = None
        self._skips_next_ping = False

    async def start(self) -> None:
        """Start the runtime and connect to it. Raise `YakError` on failure or timeout."""
        try:
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                await self.client.start()
                # The runtime would rank any token above a login, so it gets a shared one only if it has no login.
                if self._prefers_login and not (await self.client.get_auth_status()).isAuthenticated:
                    first_process = self.client.runtime_process
                    await self.client.stop()
                    await self._delete_log(first_process)
                    self.client = self._create_client(passes_token=True)
                    await self.client.start()
        except BaseException as error:
            await self.stop()
            if not isinstance(error, Exception):
                raise
            cause = " ".join(str(error).split())[-400:] or "it did not answer"
            message = f"The Copilot runtime at {self.executable} did not start: {cause}. Run `yakctl doctor`."
            raise YakError(ErrorCode.UNAVAILABLE, message) from error
        arguments = (self.client.runtime_process, asyncio.get_running_loop())
        threading.Thread(target=self._wait_for_exit, args=arguments, daemon=True).start()

    async def register_session_log(self, session_id: str) -> None:
        """Have the log of `session_id` masked when this runtime ends, and trimmed if the session is this agent's own.

        Call it before the session is opened.
        """
        pattern = glob.escape(str(get_session_directory(session_id) / "events.jsonl"))
        is_own_session = CreatedSessionStore(self._config).has_session(session_id)
        await asyncio.to_thread(self._log_masker.open_log, pattern, should_trim=is_own_session)

    async def grant_toolchain_access(self, session: CopilotSession, turn: TurnInput) -> None:
        """Let the sandboxed commands of `session` read the toolchain of `turn`.

        Call it before the turn: the runtime fixes a command's sandbox policy before it requests permission.
        """
        if self._config.settings.sandbox and turn.load_environment:
            variables = (await turn.load_environment()).overrides
            sandbox = await build_sandbox(self.client, self._config, turn.working_directory, variables)
            self._guard_scripts[session.session_id] = sandbox.guard_script
            options = rpc.SessionUpdateOptionsParams(sandbox_config=sandbox.config)
            await self.run_monitored(session.rpc.options.update(options))

    def write_shell_prelude(self, session: CopilotSession, task_prelude: str = "") -> Path:
        """Write the script that the next commands of `session` run first, ending in `task_prelude`. Return its path."""
        script_path = self._prelude_directory / f"{session.session_id}.sh"
        script = self._guard_scripts.get(session.session_id, "") + self.build_shell_prelude(session) + task_prelude
        write_file_atomically(script_path, os.fsencode(script), sync=False)
        return script_path

    def build_shell_prelude(self, session: CopilotSession) -> str:
        """Return a script that unsets the runtime's own variables, which shells inherit, and exports the session id."""
        tmpdir_line = f"export TMPDIR={shlex.quote(self._shell_tmpdir)}" if self._shell_tmpdir else "unset TMPDIR"
        lines = [
            f"unset {' '.join(self._runtime_only_variables)}",
            tmpdir_line,
            f"export {SESSION_ID_VARIABLE}={shlex.quote(session.session_id)}",
        ]
        if self._config.settings.sandbox:
            lines += (f"export {name}={shlex.quote(value)}" for name, value in self._shell_only_variables.items())
            lines.append(f"export GIT_CONFIG_GLOBAL={shlex.quote(str(self._prelude_directory / GIT_CONFIG_FILE))}")
        return "\n".join(lines) + "\n"

    def skip_next_ping(self) -> None:
        """Let the next `check_health` only test whether the runtime has exited, because it has just responded."""
        self._skips_next_ping = True

    async def check_health(self) -> bool:
        """Return whether the runtime responds to a ping. Stop it if it does not."""
        with suppress(RuntimeExitedError):
            if not self._cleanup_task:
                if not self._skips_next_ping:
                    await self.run_monitored(self.client.ping())
                self._skips_next_ping = False
                return True
        await self.stop()
        return False

    async def run_monitored[T](self, operation: Coroutine[Any, Any, T]) -> T:
        """Return the result of `operation`, or raise `RuntimeExitedError` if the runtime exits or hangs first.

        A JSON-RPC error is raised as a `YakError`.
        """
        task = asyncio.create_task(operation)
        ping_task = asyncio.create_task(self._ping_until_unresponsive())
        try:
            await asyncio.wait((task, self._exit_reason), return_when=asyncio.FIRST_COMPLETED)
            if task.done() and not (self._exit_reason.done() and task.exception()):
                return task.result()
        except ProcessExitedError:
            self._begin_cleanup("ended unexpectedly")
        except JsonRpcError as error:
            raise YakError(ErrorCode.WORK_FAILED, f"The Copilot runtime refused: {error.message}") from error
        finally:
            ping_task.cancel()
            task.cancel()
            # Retrieving the exception keeps asyncio from logging it.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await self.stop()
        raise RuntimeExitedError(self._exit_reason.result())

    async def stop(self, reason: str = "was stopped") -> None:
        """Kill the runtime and its descendants. Pending operations raise `RuntimeExitedError` with `reason`."""
        await asyncio.shield(self._begin_cleanup(reason))

    def _create_client(self, *, passes_token: bool) -> PatchedCopilotClient:
        return PatchedCopilotClient(
            connection=RuntimeConnection.for_stdio(path=str(self.executable)),
            env={name: value for name, value in self._env.items() if passes_token or name != TOKEN_VARIABLE},
            request_handler=self.model_requests,
            working_directory=self._config.state_directory,
            use_logged_in_user=not self._config.model.provider_url,
            log_level="error",
        )

    def _begin_cleanup(self, reason: str) -> asyncio.Task[None]:
        if not self._cleanup_task:
            log.info("The Copilot runtime %s.", reason)
            self._exit_reason.set_result(reason)
            self._cleanup_task = asyncio.create_task(self._clean_up())
        return self._cleanup_task

    async def _clean_up(self) -> None:
        process = self.client.runtime_process
        has_crashed = process is not None and process.returncode is not None
        # This comes first, since the SDK waits for pipes that a child process may keep open.
        await asyncio.to_thread(kill_tagged_processes, self.process_tag)
        await asyncio.to_thread(shutil.rmtree, self.temporary_directory, ignore_errors=True)
        await self.client.force_stop()
        await self.model_requests.close()
        await asyncio.to_thread(self._log_masker.close_logs)
        if not has_crashed:
            await self._delete_log(process)
        if process:
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with suppress(OSError):
                    pipe.close()

    async def _delete_log(self, process: subprocess.Popen[bytes] | None) -> None:
        if process:
            await asyncio.to_thread(delete_runtime_log, process.pid, self._start_time)

    def _wait_for_exit(self, process: subprocess.Popen[bytes], loop: asyncio.AbstractEventLoop) -> None:
        process.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._begin_cleanup, "ended unexpectedly")

    async def _ping_until_unresponsive(self) -> None:
        missed_count = 0
        await asyncio.sleep(PING_INTERVAL_SECONDS)
        while missed_count < MAX_MISSED_PING_COUNT:
            try:
                async with asyncio.timeout(PING_INTERVAL_SECONDS):
                    await self.client.ping()
            except TimeoutError:
                missed_count += 1
            except ProcessExitedError, JsonRpcError, RuntimeError:
                break
            else:
                missed_count = 0
                await asyncio.sleep(PING_INTERVAL_SECONDS)
        self._begin_cleanup("stopped answering")


def _build_runtime_environment(config: ActorConfig) -> dict[str, str]:
    """Return the variables that the runtime needs in addition to the shell environment."""
    runtime_env = {name: os.environ[name] for name in _RUNTIME_VARIABLES if name in os.environ}
    # Otherwise the runtime runs the user's profile, and passes its exported variables to shells.
    runtime_env["COPILOT_DISABLE_LOGIN_SHELL_ENV"] = "1"
    runtime_env["COPILOT_CLI_DISABLE_WEBSOCKET_RESPONSES"] = "true"  # only HTTP requests are redacted
    # By default it restarts a model request after 600 s without headers. `stalls.py` decides that instead.
    runtime_env["COPILOT_NATIVE_HTTP_TIMEOUT_MS"] = str(_HTTP_TIMEOUT_SECONDS * 1000)
    runtime_env["GLIBC_TUNABLES"] = os.environ.get("GLIBC_TUNABLES", ":".join(_MALLOC_TUNABLES))
    if config.settings.trust:
        # The only way to trust a directory that survives a resume
        # and is not written to the user's Copilot profile.
        # Despite the name, every tool still asks for permission.
        runtime_env["COPILOT_ALLOW_ALL"] = "true"
    return runtime_env
