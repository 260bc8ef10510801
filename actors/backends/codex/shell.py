"""Runs the model's commands in the host, under the policy, in place of Codex's own shell.

That shell skips the permission request for a command that an allow rule matches and for text typed into a running
command, and no hook can redact a running command's output.
"""

import asyncio
import itertools
import shlex
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec
from msgspec import Struct

from yak.actors.backends.base import Permission, TurnInput, TurnListener
from yak.actors.backends.codex.command_output import CommandOutput
from yak.actors.backends.codex.pending_results import PendingResults
from yak.actors.backends.codex.shell_tools import EXEC_TOOL, WAIT_TOOL, ExecArguments, WaitArguments
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.actors.backends.tool_server.server import BackendTool
from yak.actors.policy.actions import ShellAction
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.restoration import MASK_REFUSAL, contains_mask
from yak.actors.shell.runner import run_command

_MIN_YIELD_MS = 250
_MAX_YIELD_MS = 300_000


class _Turn(Struct, frozen=True):
    input: TurnInput
    listener: TurnListener
    on_error: Callable[[Exception], None]


class _Command:
    """An allowed command. `listener` is None once the turn that started it has ended."""

    task: asyncio.Task[None]

    def __init__(self, call_id: str, arguments: ExecArguments, output: CommandOutput, listener: TurnListener) -> None:
        self.call_id = call_id
        self.action = ShellAction(arguments.cmd)
        self.is_detached = arguments.detach
        self.output = output
        self.listener: TurnListener | None = listener
        self.exit_code: int | None = None
        self.read_lock = asyncio.Lock()

    def has_exited(self) -> bool:
        return self.exit_code is not None

    def report_update(self, update: ToolCallUpdate) -> None:
        if self.listener:
            self.listener.update_tool_call(self.call_id, update)

    async def flush_changes(self) -> None:
        """Tell the listener that the command's writes have ended, unless it has been told."""
        if listener := self.listener:
            self.listener = None
            await listener.flush_changes(self.action)


class HostShell:
    """The commands of one session. They get `environment`, and their preludes are saved in `private_directory`."""

    def __init__(self, environment: dict[str, str], private_directory: Path) -> None:
        self._environment = environment
        self._private_directory = private_directory
        self._commands: dict[int, _Command] = {}
        """By session id, until the model has read the exit code."""
        self._session_ids = itertools.count(1)
        self._turn: _Turn | None = None
        self.results = PendingResults()

    @property
    def tools(self) -> list[BackendTool]:
        """The tools to serve. They may be called only inside `bind_turn`."""
        return [BackendTool(EXEC_TOOL, self.execute_command), BackendTool(WAIT_TOOL, self.wait_for_command)]

    @asynccontextmanager
    async def bind_turn(
        self, turn: TurnInput, listener: TurnListener, on_error: Callable[[Exception], None]
    ) -> AsyncIterator[None]:
        """Run commands for `turn`, and kill those that are not detached on exit. `on_error` must end the turn."""
        self._turn = _Turn(turn, listener, on_error)
        try:
            yield
        finally:
            self._turn = None
            self.results.clear_results()
            await self._kill_commands([key for key, command in self._commands.items() if not command.is_detached])
            for command in self._commands.values():
                command.listener = None

    def remove_variables(self, names: Iterable[str]) -> None:
        """Keep the variables `names` from the commands."""
        for name in names:
            self._environment.pop(name, None)

    async def close(self) -> None:
        """Kill every command."""
        await self._kill_commands(list(self._commands))

    async def execute_command(self, raw_arguments: dict[str, Any]) -> str:
        """Run a command if the listener allows it, and return its redacted result or the reason for the refusal."""
        try:
            arguments = msgspec.convert(raw_arguments, ExecArguments, strict=False)
        except msgspec.ValidationError as error:
            return f"Refused: {error}."
        assert self._turn
        return await self._authorize_and_run(arguments, raw_arguments, self._turn)

    async def wait_for_command(self, raw_arguments: dict[str, Any]) -> str:
        """Return the redacted output of a command since the previous call, and its exit code if it has exited."""
        try:
            arguments = msgspec.convert(raw_arguments, WaitArguments, strict=False)
        except msgspec.ValidationError as error:
            return f"Refused: {error}."
        if not (command := self._commands.get(arguments.session_id)):
            return f"There is no running command with the session id {arguments.session_id}."
        self.results.add_call(raw_arguments, command.has_exited)
        if arguments.kill and command.exit_code is None:
            command.task.cancel()
            await asyncio.wait([command.task])
            await command.flush_changes()
        return await self._read_result(arguments.session_id, command, arguments.yield_time_ms)

    async def _authorize_and_run(self, arguments: ExecArguments, raw_arguments: object, bound_turn: _Turn) -> str:
        turn = bound_turn.input
        listener = bound_turn.listener
        call_id = f"command-{uuid4().hex}"
        call = ToolCall(call_id, EXEC_TOOL.name, "Running command", command=arguments.cmd, needs_authorization=True)
        listener.start_tool_call(call)
        listener.update_tool_call(call_id, ToolCallUpdate("waiting"))
        if contains_mask(arguments.cmd):
            permission = Permission(MASK_REFUSAL)
        else:
            permission = await listener.authorize_tool_call(ShellAction(arguments.cmd), requires_approval=False)
        if permission.refusal is not None:
            listener.update_tool_call(call_id, ToolCallUpdate("refused", output=permission.refusal))
            return get_redactor().redact(f"The command did not run. {permission.refusal}")
        prelude = (await turn.load_environment()).build_prelude() if turn.load_environment else ""
        listener.update_tool_call(call_id, ToolCallUpdate("running"))
        output = CommandOutput(arguments.cmd, turn.working_directory)
        command = _Command(call_id, arguments, output, listener)
        command.task = asyncio.create_task(self._run_command(command, prelude, bound_turn))
        session_id = next(self._session_ids)
        self._commands[session_id] = command
        self.results.add_call(raw_arguments, command.has_exited)
        result = await self._read_result(session_id, command, 0 if arguments.detach else arguments.yield_time_ms)
        if command.exit_code is None:
            command.report_update(ToolCallUpdate("detached" if arguments.detach else "background"))
        return f"{result}\n\n{get_redactor().redact(permission.notice)}" if permission.notice else result

    async def _run_command(self, command: _Command, prelude: str, turn: _Turn) -> None:
        def handle_output(data: bytes) -> None:
            try:
                command.report_update(ToolCallUpdate(output=command.output.append_bytes(data)))
            except Exception as error:
                turn.on_error(error)

        # In a file, because every user can list a process's arguments.
        prelude_path = self._private_directory / f"{command.call_id}.sh"
        script = f". {shlex.quote(str(prelude_path))}\n{command.action.command}"
        try:
            prelude_path.write_text(prelude, errors="surrogateescape")
            result = await run_command(script, turn.input.working_directory, self._environment, None, handle_output)
            if result.output:  # the command did not start
                handle_output(result.output.encode(errors="replace"))
            command.exit_code = result.exit_code
            command.report_update(ToolCallUpdate("failed" if result.exit_code else "completed", result.exit_code))
            await command.flush_changes()
        except asyncio.CancelledError:
            if command.exit_code is None:
                command.report_update(ToolCallUpdate("canceled"))
            raise
        except Exception as error:
            turn.on_error(error)
        finally:
            prelude_path.unlink(missing_ok=True)

    async def _read_result(self, session_id: int, command: _Command, yield_time_ms: int) -> str:
        await asyncio.wait([command.task], timeout=min(max(yield_time_ms, _MIN_YIELD_MS), _MAX_YIELD_MS) / 1000)
        if command.exit_code is not None:
            await asyncio.wait([command.task])  # the model waits until the writes are recorded
        async with command.read_lock:
            is_complete = command.task.done()
            text = command.output.take_unread_text()
            text = await asyncio.to_thread(command.output.redact_text, text, is_complete=is_complete)
        if not is_complete:
            return f"Process running with session ID {session_id}\nOutput:\n{text}"
        self._commands.pop(session_id, None)
        status = "was stopped" if command.exit_code is None else f"exited with code {command.exit_code}"
        return f"Process {status}\nOutput:\n{text}"

    async def _kill_commands(self, session_ids: list[int]) -> None:
        commands = [self._commands.pop(session_id) for session_id in session_ids]
        for command in commands:
            if command.exit_code is None:
                command.task.cancel()
        await asyncio.gather(*(command.task for command in commands), return_exceptions=True)
