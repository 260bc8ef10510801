"""The `AgentProfile` of Claude Code."""

import asyncio
import glob
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

from yak.actors.backends.acp.backend import AcpBackend
from yak.actors.backends.acp.messages import AgentToolCall
from yak.actors.backends.acp.profile import AgentProfile, SessionContext, SessionLaunch
from yak.actors.backends.base import Backend, Permission, TurnInput, TurnListener
from yak.actors.backends.claude import mcp_status, tool_calls
from yak.actors.backends.claude.hooks import HOOK_NAME, SessionHooks
from yak.actors.backends.claude.options import build_environment, build_options
from yak.actors.backends.claude.shell import CapturingShell
from yak.actors.backends.claude.user_settings import UserSettings, read_user_settings
from yak.actors.backends.instructions.loader import read_instruction_text
from yak.actors.backends.instructions.prompt import RepositoryInstructions, load_repository_instructions
from yak.actors.backends.mcp_config import MCP_CONFIG_FILE, McpConfig, read_mcp_config
from yak.actors.backends.tool_calls import ToolCall, ToolCallUpdate
from yak.actors.policy.actions import Action
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.stored_keys import mask_secret_settings
from yak.wire.backends.launch import prepare_launch
from yak.wire.backends.programs import PROGRAMS
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig
from yak.wire.system.file_signatures import read_file_signature

_SHELL_RULE = (
    "Each command starts in the working directory. To keep one running, end it with `&` and redirect its output to a "
    "file. It is stopped once you have answered."
)


class ClaudeProfile(AgentProfile):
    """Runs the user's Claude Code for the agent of `config`."""

    name = PROGRAMS["claude"].title
    sign_in_hint = f"Run `{PROGRAMS['claude'].sign_in_command}`, and send the message again."
    interrupts_on_refusal = False
    max_tool_wait_seconds = None

    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        self._checked_call_ids: set[str] = set()
        self._shells: dict[Path, CapturingShell] = {}
        """By the private directory of their session."""

    @asynccontextmanager
    async def prepare_session(self, context: SessionContext) -> AsyncIterator[SessionLaunch]:
        """Write the session's shell, and pass on the user's provider settings and the instructions."""
        loop = asyncio.get_running_loop()

        def report_progress(line: str) -> None:
            loop.call_soon_threadsafe(context.report_progress, line)

        shell = self._shells[context.private_directory] = CapturingShell(context.private_directory)
        try:
            yield await asyncio.to_thread(self._build_launch, context, shell, report_progress)
        finally:
            del self._shells[context.private_directory]

    def bind_turn(
        self, context: SessionContext, on_error: Callable[[Exception], None]
    ) -> AbstractAsyncContextManager[None]:
        """Limit the output files of the turn's commands."""
        return self._shells[context.private_directory].limit_output_files()

    async def read_session_inputs(self, turn: TurnInput) -> object:
        """Return the user's settings, the instructions, and the signature of a trusted repository's MCP servers."""
        mcp_config_path = str(turn.working_directory / MCP_CONFIG_FILE)
        signature = read_file_signature(mcp_config_path) if self._config.settings.trust else None
        return await asyncio.to_thread(_load_configuration, turn), signature

    def convert_to_actions(self, call: AgentToolCall, context: SessionContext) -> list[Action]:
        """Return what `call` would do."""
        return tool_calls.convert_to_actions(call, context.turn_input.working_directory)

    async def authorize_call(self, call: AgentToolCall, actions: list[Action], listener: TurnListener) -> Permission:
        """Decide on `call`. Raise `YakError` if the hooks do not run, since its result would not be redacted."""
        if call.tool_call_id not in self._checked_call_ids:
            raise YakError(
                ErrorCode.MISCONFIGURED,
                "Claude Code did not run yakd's hooks, which keep secrets from the model, so no tool may run. "
                "Its managed settings may set `disableAllHooks` or `allowManagedHooksOnly`.",
            )
        self._checked_call_ids.remove(call.tool_call_id)
        return await listener.authorize_tool_call(*actions)

    def describe_call(self, call: AgentToolCall) -> ToolCall:
        """Return the transcript's entry for `call`."""
        return tool_calls.describe_call(call)

    def describe_result(self, call: AgentToolCall) -> ToolCallUpdate:
        """Return the status, exit code and output of `call`."""
        return tool_calls.describe_result(call)

    def _build_launch(
        self, context: SessionContext, shell: CapturingShell, report_progress: Callable[[str], None]
    ) -> SessionLaunch:
        directory = context.turn_input.working_directory
        user_settings, instructions = _load_configuration(context.turn_input)
        mcp_config_path = directory / MCP_CONFIG_FILE
        mcp_config = read_mcp_config(mcp_config_path) if self._config.settings.trust else McpConfig()
        options = build_options(self._config, user_settings, mcp_config_path if mcp_config.servers else None)
        launch = prepare_launch("claude", os.environ, report_progress)
        for warning in *instructions.warnings, *mcp_config.warnings:
            report_progress(warning)
        redactor = get_redactor()
        redactor.add_secrets(user_settings.list_secrets())
        mask_secret_settings(user_settings.list_custom_headers())
        redactor.refresh(directory, include_history=False)
        shell.write_script(context.prelude_path)
        # With a snapshot, a restored session would keep the instructions of its first turn.
        system_prompt = {"append": redactor.redact(instructions.text), "snapshot": False}
        claude_meta: dict[str, object] = {"options": options}
        if self._config.settings.trust:
            claude_meta["emitRawSDKMessages"] = mcp_status.MESSAGE_FILTER
        report_failed_servers = partial(mcp_status.report_failed_servers, context.report_problem)
        return SessionLaunch(
            command=launch.command,
            environment=build_environment(self._config, user_settings, shell.path) | launch.env,
            # Without this capability, the adapter's notices are part of the answer.
            client_capabilities={"session": {"notices": {}}},
            meta={"claudeCode": claude_meta, "systemPrompt": system_prompt},
            hooks={HOOK_NAME: SessionHooks(context, shell, self._checked_call_ids).handle_event},
            notification_handlers={mcp_status.NOTIFICATION_METHOD: report_failed_servers},
            log_prefix_pattern=f"{glob.escape(str(user_settings.directory))}/projects/*/",
            mode="default",
            title=f"yakd: {self._config.agent}",  # otherwise the adapter calls the model for one
        )


def _load_configuration(turn: TurnInput) -> tuple[UserSettings, RepositoryInstructions]:
    """Return the user's settings, and the repository's instructions followed by the user's own. Blocks."""
    user_settings = read_user_settings(os.environ)
    instructions = load_repository_instructions(turn.working_directory, turn.instruction_files)
    sections = [instructions.text, _SHELL_RULE]
    user_path = (user_settings.directory / "CLAUDE.md").resolve()
    if user_path.is_file() and (text := read_instruction_text(user_path.parent, user_path.name, instructions.warnings)):
        sections.append(f"The user's instructions for every repository:\n{text}")
    return user_settings, RepositoryInstructions("\n\n".join(sections), instructions.warnings)


def create_claude_backend(config: ActorConfig) -> Backend:
    """Return the backend that runs Claude Code for `config`."""
    return AcpBackend(config, ClaudeProfile(config))
