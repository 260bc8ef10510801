"""Builds the options with which a Copilot session is created or resumed, from an agent's settings."""

import asyncio
from pathlib import Path
from typing import Any

from copilot import CopilotClient, CopilotSession, rpc
from copilot.rpc import AgentsDiscoverRequest, AgentSelectRequest, MCPDiscoverRequest

from yak.actors.backends.copilot.instruction_filter import FilteredInstructions
from yak.actors.backends.copilot.provider.config import build_provider_config
from yak.actors.backends.copilot.sandbox.config import build_sandbox
from yak.actors.backends.copilot.sign_in import require_sign_in
from yak.wire.errors import ErrorCode, YakError
from yak.wire.settings import ActorConfig
from yak.wire.system.workspace_files import list_skill_files

_UNSUPPORTED_TOOLS = (
    "run_dynamic_workflow",
    "dynamic_workflows_manage",
    "sql",
    "update_todo",
    "list_agents",
    "write_agent",
    "list_bash",
)
"""The runtime's workflows, to-do lists and conversations with sub-agents. Every model request would pay for them."""


async def build_session_options(client: CopilotClient, config: ActorConfig, directory: Path) -> dict[str, Any]:
    """Return the keyword arguments for both creating and resuming a session, since the runtime stores few of them.

    Raise `NoModelError` if there is neither a provider nor a sign-in.
    """
    provider = build_provider_config(config.model)
    if not provider:
        await require_sign_in(client, config.agent)
    if not directory.is_dir():
        raise YakError(
            ErrorCode.MISCONFIGURED, f"The directory {directory} does not exist. Restore it, or remove the agent."
        )
    skill_files, untrusted_servers = await asyncio.gather(
        asyncio.to_thread(list_skill_files, directory), _list_untrusted_servers(client, config, directory)
    )
    return {
        "model": config.model.model,
        "provider": provider,
        "reasoning_effort": config.model.reasoning_effort,
        "working_directory": str(directory),
        "excluded_tools": list(_UNSUPPORTED_TOOLS),
        # This sub-agent's report format takes 1.5 kB.
        "excluded_builtin_agents": ["security-review"],
        "streaming": True,
        "include_sub_agent_streaming_events": False,
        "enable_file_hooks": False,
        # Not `agent_directories`: the hooks of custom agents found that way would run.
        "enable_config_discovery": True,
        # It would send the instructions of dependencies and of ignored directories.
        "enable_on_demand_instruction_discovery": False,
        "disabled_mcp_servers": untrusted_servers,
        "skill_directories": [str(skill.parent) for skill in skill_files],
        # One repository's conversations are not for another's agent to search.
        "enable_session_store": False,
        # It would run Git twice in each turn, even if it has nowhere to send the result.
        "enable_session_telemetry": False,
        "mcp_oauth_token_storage": "in-memory",
        "sandbox_config": (await build_sandbox(client, config, directory)).config if config.settings.sandbox else None,
    }


def build_options_update(shell_prelude: Path, instructions: FilteredInstructions) -> rpc.SessionUpdateOptionsParams:
    """Return the options that only an open session takes. Send them at once: each update may rebuild its tools."""
    return rpc.SessionUpdateOptionsParams(
        shell=rpc.ShellOptions(init_scripts=[rpc.ShellInitScript(str(shell_prelude), rpc.ShellInitScriptShell.BASH)]),
        included_builtin_skills=[],  # they are about Copilot's own products
        disabled_instruction_sources=instructions.disabled_source_ids,
        disabled_skills=instructions.disabled_skill_names,
    )


async def _list_untrusted_servers(client: CopilotClient, config: ActorConfig, directory: Path) -> list[str] | None:
    """Return the repository's MCP servers, or None if the agent is trusted.

    The runtime would otherwise start those of a custom agent, and the others if the user's profile trusts them.
    """
    if config.settings.trust:
        return None
    custom_agents, declared_servers = await asyncio.gather(
        client.rpc.agents.discover(AgentsDiscoverRequest(project_paths=[str(directory)], exclude_host_agents=True)),
        client.rpc.mcp.discover(MCPDiscoverRequest(working_directory=str(directory))),
    )
    names = [server.name for server in declared_servers.servers if server.source.value != "user"]
    return names + [server for agent in custom_agents.agents for server in agent.mcp_servers or ()]


async def select_persona(session: CopilotSession, persona: str) -> None:
    """Select the custom agent whose id or name is `persona`, in any letter case. Raise `YakError` if there is none."""
    agents = (await session.rpc.agent.list()).agents
    normalized_name = persona.casefold()
    selected_agent = next(
        (agent for agent in agents if normalized_name in (agent.id.casefold(), agent.name.casefold())), None
    )
    if not selected_agent:
        known_names = ", ".join(sorted(agent.name for agent in agents)) or "none"
        message = (
            f"There is no persona {persona!r} (known: {known_names}). Add it to .github/agents or change --persona."
        )
        raise YakError(ErrorCode.MISCONFIGURED, message)
    await session.rpc.agent.select(AgentSelectRequest(name=selected_agent.name))
