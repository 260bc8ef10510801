"""The profile of Codex: how it is started, and how its permission requests map to the policy."""

import asyncio
import glob
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from yak.actors.backends.acp.backend import AcpBackend
from yak.actors.backends.acp.call_conversion import get_argument
from yak.actors.backends.acp.messages import AgentToolCall, ToolCallContent
from yak.actors.backends.acp.profile import AgentProfile, SessionContext, SessionLaunch
from yak.actors.backends.base import Backend, Permission, TurnInput, TurnListener
from yak.actors.backends.codex.config import CodexFiles, build_overrides, get_codex_home, read_codex_files
from yak.actors.backends.codex.mcp_filter import open_mcp_filter
from yak.actors.backends.codex.mcp_proxy import PROXY_HOST, McpProxy
from yak.actors.backends.codex.shell import HostShell
from yak.actors.backends.codex.shell_tools import SHELL_TOOLS
from yak.actors.backends.edit_guard import ToolCallRefusedError, read_editable_file
from yak.actors.backends.instructions.prompt import RepositoryInstructions, load_repository_instructions
from yak.actors.backends.mcp_config import MCP_CONFIG_FILE
from yak.actors.backends.tool_calls import ToolCall
from yak.actors.backends.tool_server.server import SERVER_NAME, BackendTool
from yak.actors.policy.actions import Action, ShellAction, ToolAction
from yak.actors.redaction.extraction import Secret
from yak.actors.redaction.heuristics import MIN_SECRET_LENGTH
from yak.actors.redaction.redactor import get_redactor
from yak.actors.redaction.restoration import MASK_REFUSAL, contains_mask
from yak.actors.redaction.stored_keys import mask_secret_settings
from yak.actors.shell.environment import PROXY_VARIABLES, build_shell_environment
from yak.wire.backends.conversation_logs import ROLLOUT_PREFIX
from yak.wire.backends.launch import prepare_launch
from yak.wire.backends.programs import PROGRAMS
from yak.wire.settings import ActorConfig

_MODE = "external-sandbox"
"""The only mode in which Codex's own shell would request permission, should an administrator force that shell on."""
_SAVE_TIMEOUT_SECONDS = 5.0
_KEY_VARIABLES = ("OPENAI_API_KEY", "CODEX_API_KEY")
_SETTING_VARIABLES = (
    "CODEX_HOME",
    "CODEX_SQLITE_HOME",
    "CODEX_CA_CERTIFICATE",
    "OPENAI_ORGANIZATION",
    "OPENAI_PROJECT",
    # Codex reaches the keyring, which may hold its sign-in, through these.
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    *PROXY_VARIABLES,
)
_SHELL_RULE = (
    f"Run every command with the tool exec_command of mcp__{SERVER_NAME}, called directly. The host asks for approval "
    "where a command or a patch needs it. If you have no apply_patch tool, edit files with commands."
)
_UNREAD_FILE_WARNING = f"Codex does not read {MCP_CONFIG_FILE}. Declare its servers in .codex/config.toml."


class _SessionInputs(Struct, frozen=True):
    files: CodexFiles
    instructions: RepositoryInstructions


class CodexProfile(AgentProfile):
    """Codex with only `apply_patch` and MCP tools. Its commands run in a `HostShell`."""

    name = PROGRAMS["codex"].title
    sign_in_hint = f"Run `{PROGRAMS['codex'].sign_in_command}`, and send the message again."
    max_tool_wait_seconds = None
    streams_errors = True

    def __init__(self, config: ActorConfig) -> None:
        self._config = config
        self._shells: dict[str, HostShell] = {}
        """By conversation."""

    def create_tools(self, context: SessionContext) -> list[BackendTool]:
        """Return the tools of the session's shell."""
        shell = HostShell(build_shell_environment(self._config), context.private_directory)
        self._shells[context.turn_input.conversation] = shell
        return shell.tools

    def bind_turn(
        self, context: SessionContext, on_error: Callable[[Exception], None]
    ) -> AbstractAsyncContextManager[None]:
        """Let the session's shell run commands for the turn."""
        assert context.running_turn
        shell = self._shells[context.turn_input.conversation]
        return shell.bind_turn(context.turn_input, context.running_turn.listener, on_error)

    async def wait_for_tools(self, context: SessionContext) -> None:
        """Return when Codex has the result of every allowed command."""
        await self._shells[context.turn_input.conversation].results.wait_until_delivered(include_running=True)

    async def save_conversation(self, conversation: str) -> None:
        """Return when Codex has the result of every command that has exited."""
        if shell := self._shells.get(conversation):
            with suppress(TimeoutError):
                async with asyncio.timeout(_SAVE_TIMEOUT_SECONDS):
                    await shell.results.wait_until_delivered(include_running=False)

    def handle_call_end(self, call: AgentToolCall, context: SessionContext) -> None:
        """Record that Codex has the result of a command."""
        if self.get_host_tool_name(call, SERVER_NAME):
            self._shells[context.turn_input.conversation].results.remove_call(call.raw_input.get("arguments"))

    async def read_session_inputs(self, turn: TurnInput) -> _SessionInputs:
        """Return the configuration files and the repository's instructions."""
        return await asyncio.to_thread(self._read_inputs, turn)

    @asynccontextmanager
    async def prepare_session(self, context: SessionContext) -> AsyncIterator[SessionLaunch]:
        """Yield the launch of the adapter, and kill the session's commands on exit."""
        shell = self._shells[context.turn_input.conversation]
        proxy = McpProxy(context.turn_input.working_directory, context.report_problem)
        try:
            async with open_mcp_filter(context.turn_input.working_directory, context.report_problem) as filter_command:
                yield await self._build_launch(context, shell, filter_command, proxy)
        finally:
            del self._shells[context.turn_input.conversation]
            await shell.close()
            await proxy.close()

    async def _build_launch(
        self, context: SessionContext, shell: HostShell, filter_command: list[str], proxy: McpProxy
    ) -> SessionLaunch:
        loop = asyncio.get_running_loop()

        def report_progress(line: str) -> None:
            loop.call_soon_threadsafe(context.report_progress, line)

        launch = await asyncio.to_thread(prepare_launch, "codex", os.environ, report_progress)
        inputs = await self.read_session_inputs(context.turn_input)
        for warning in inputs.instructions.warnings:
            context.report_progress(warning)
        key_names = [*_KEY_VARIABLES, *inputs.files.list_key_variables()]
        keys = _select_variables(key_names)
        get_redactor().add_secrets(Secret(name, key) for name, key in keys.items() if len(key) >= MIN_SECRET_LENGTH)
        mask_secret_settings(inputs.files.list_provider_settings())
        overrides = build_overrides(self._config, context.turn_input.working_directory, inputs.files, filter_command)
        environment = _select_variables([*_SETTING_VARIABLES, *inputs.files.list_server_variables()])
        environment |= keys | launch.env
        if self._config.settings.trust:
            if (
                not inputs.files.repository_servers
                and (context.turn_input.working_directory / MCP_CONFIG_FILE).exists()
            ):
                context.report_progress(_UNREAD_FILE_WARNING)
            for name, url in inputs.files.list_server_urls().items():
                overrides["mcp_servers"][name]["url"] = await proxy.add_server(name, url)
                exempt_hosts = os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")
                environment |= dict.fromkeys(("NO_PROXY", "no_proxy"), f"{exempt_hosts},{PROXY_HOST}".lstrip(","))
        environment |= {
            "CODEX_CONFIG": json.dumps(overrides, default=str),
            "CODEX_ACP_EXTERNAL_SANDBOX": "true",
            "INITIAL_AGENT_MODE": _MODE,
            # Codex runs `git status` itself, which would start the filters that the repository configures.
            "GIT_DIR": os.devnull,
        }
        await asyncio.to_thread(get_redactor().refresh, context.turn_input.working_directory, include_history=False)
        system_text = get_redactor().redact(f"{_SHELL_RULE}\n\n{inputs.instructions.text}")
        shell.remove_variables(keys)
        return SessionLaunch(
            command=launch.command,
            environment=environment,
            session_params={"systemPrompt": {"mode": "append", "content": [{"type": "text", "text": system_text}]}},
            stored_instructions=system_text,
            log_prefix_pattern=f"{glob.escape(str(get_codex_home(os.environ)))}/sessions/*/*/*/{ROLLOUT_PREFIX}*-",
            mode=_MODE,
            # With no title, the adapter gives the prompt to a second thread that has none of the overrides.
            title=f"yakd: {self._config.agent}",
        )

    def convert_to_actions(self, call: AgentToolCall, context: SessionContext) -> list[Action]:
        """Name an MCP tool by its server, since the adapter reports its call as a command."""
        if tool := _get_mcp_tool(call):
            return [ToolAction("-".join(tool), json.dumps(call.raw_input.get("arguments")))]
        changes = [_add_replaced_text(item, context.turn_input.working_directory) for item in call.content or ()]
        return super().convert_to_actions(replace(call, content=changes), context)

    async def authorize_call(self, call: AgentToolCall, actions: list[Action], listener: TurnListener) -> Permission:
        """Refuse Codex's own shell, and a patch or an MCP call that would write a mask."""
        if any(isinstance(action, ShellAction) for action in actions):
            return Permission(_SHELL_RULE)
        if any(_adds_mask(item.old_text or "", item.new_text or "") for item in call.content or ()):
            return Permission(MASK_REFUSAL)
        if _get_mcp_tool(call) and contains_mask(json.dumps(call.raw_input.get("arguments"))):
            return Permission(MASK_REFUSAL)
        return await super().authorize_call(call, actions, listener)

    def get_host_tool_name(self, call: AgentToolCall, server_name: str) -> str | None:
        """Return the tool's name if `call` goes to the MCP server `server_name`."""
        tool = _get_mcp_tool(call)
        return tool[1] if tool and tool[0] == server_name else None

    def describe_call(self, call: AgentToolCall) -> ToolCall | None:
        """Return the transcript's entry for `call`; None for a command, which the `HostShell` reports."""
        description = super().describe_call(call)
        if not description or not (tool := _get_mcp_tool(call)):
            return description
        if tool[0] != SERVER_NAME:
            return replace(description, tool="-".join(tool), title="", detail=None)
        if any(tool[1] == definition.name for definition in SHELL_TOOLS):
            return None
        return replace(description, tool=tool[1], title="", detail=None)

    def _read_inputs(self, turn: TurnInput) -> _SessionInputs:
        directory = turn.working_directory
        return _SessionInputs(
            read_codex_files(directory, os.environ, is_trusted=self._config.settings.trust),
            load_repository_instructions(directory, turn.instruction_files),
        )


def create_codex_backend(config: ActorConfig) -> Backend:
    """Return a backend that runs the user's installed Codex."""
    return AcpBackend(config, CodexProfile(config))


def _select_variables(names: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _get_mcp_tool(call: AgentToolCall) -> tuple[str, str] | None:
    """Return the names of the server and the tool if `call` goes to an MCP server."""
    server = get_argument(call, "server")
    tool = get_argument(call, "tool")
    return (server, tool) if server and tool else None


def _add_replaced_text(change: ToolCallContent, directory: Path) -> ToolCallContent:
    """Return `change` with the text that it overwrites: Codex reports every `Add File` as a creation."""
    if change.old_text is not None or not change.path or not os.path.isfile(directory / change.path):
        return change
    try:
        old_text = read_editable_file(directory / change.path)
    except ToolCallRefusedError:
        old_text = "(the existing content, which is too large to show or is not UTF-8)"
    return replace(change, old_text=old_text)


def _adds_mask(old_text: str, new_text: str) -> bool:
    return any(map(contains_mask, set(new_text.splitlines()) - set(old_text.splitlines())))
