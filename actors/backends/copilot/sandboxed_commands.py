"""Runs one of the actor's own commands in the runtime's sandbox, in a session that no model sees."""

import asyncio
import shlex
import uuid
from collections.abc import Mapping
from pathlib import Path

from copilot import rpc

from yak.actors.backends.copilot.process import RuntimeProcess
from yak.actors.backends.copilot.provider.config import build_provider_config
from yak.actors.backends.copilot.sandbox.config import build_sandbox
from yak.actors.backends.copilot.shell_processes import ShellProcessTracker
from yak.actors.backends.copilot.temporary_sessions import open_temporary_session
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig


async def run_sandboxed(
    runtime: RuntimeProcess, config: ActorConfig, directory: Path, command: str, env: Mapping[str, str]
) -> tuple[int, str]:
    """Run `command` in `directory` with `env` added, and return its exit code and output.

    Raise `YakError` if the sandbox cannot run it. No process of the command outlives the call.
    """
    sandbox = await build_sandbox(runtime.client, config, directory, env)
    async with open_temporary_session(
        runtime.client,
        model=config.model.model,
        provider=build_provider_config(config.model),
        working_directory=str(directory),
        enable_config_discovery=False,
        sandbox_config=sandbox.config,
    ) as session:
        tracker = await asyncio.to_thread(ShellProcessTracker, runtime.process_tag, session.session_id)
        arguments = ["env", *(f"{name}={value}" for name, value in env.items()), "bash", "-c", command]
        # This way of running a command skips the session's own prelude.
        script = sandbox.guard_script + runtime.build_shell_prelude(session) + shlex.join(arguments)
        try:
            result = await session.rpc.shell.execute_user_requested(
                rpc.ShellExecuteUserRequestedRequest(script, uuid.uuid4().hex)
            )
        finally:
            await asyncio.to_thread(lambda: tracker.kill_processes(tracker.find_processes()))
    if result.exit_code is None:
        raise YakError(ErrorCode.WORK_FAILED, f"The sandbox could not run the command: {result.error or result.output}")
    return result.exit_code, result.output
