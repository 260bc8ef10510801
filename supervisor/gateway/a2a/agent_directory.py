"""Looks up the agents that HTTP clients address and builds their cards, without starting an actor."""

import logging
from collections.abc import Callable
from pathlib import Path

from anyio import to_thread

from yak.supervisor.cards.builder import JsonObject, add_settings_extension, build_card, convert_card
from yak.supervisor.cards.metadata import read_metadata
from yak.supervisor.registry.config import AgentConfig
from yak.supervisor.registry.registry import AgentRegistry
from yak.wire.a2a.versions import ProtocolVersion
from yak.wire.errors import ErrorCode, YakError

log = logging.getLogger(__name__)


class AgentDirectory:
    """A read-only view of the registry for HTTP clients. Its results and errors never contain a local path."""

    def __init__(
        self,
        registry: AgentRegistry,
        is_advertised: Callable[[str], bool],
        *,
        base_url: str,
        root_workspace: str | None,
    ) -> None:
        self._registry = registry
        self._is_advertised = is_advertised
        self._base_url = base_url
        self._root_workspace = root_workspace

    def get_agent(self, agent_id: str) -> AgentConfig:
        """Return the configuration of `agent_id`. Raise `YakError` if it is not registered."""
        if agent := self._registry.agents.get(agent_id):
            return agent
        raise YakError(ErrorCode.NOT_FOUND, f"There is no agent {agent_id!r}. GET /catalog lists the agents.")

    def get_root_agent_id(self) -> str:
        """Return the id of the agent that `yakd start PATH` serves at `/`. Raise `YakError` if there is none."""
        if self._root_workspace and (agent := self._registry.find_by_workspace(Path(self._root_workspace))):
            return agent.id
        raise YakError(ErrorCode.NOT_FOUND, "This host has no agent at its root. GET /catalog lists the agents.")

    def list_advertised_agents(self, catalog_name: str) -> list[AgentConfig]:
        """Return the catalog's agents that have not failed and are not stopping."""
        agent_ids = self._registry.list_members(catalog_name)
        return [self.get_agent(agent_id) for agent_id in agent_ids if self._is_advertised(agent_id)]

    async def build_public_card(
        self, agent_id: str, version: ProtocolVersion | None, *, requires_token: bool
    ) -> JsonObject:
        """Return the agent's card for `version`. Raise `YakError` if the agent is unknown or unavailable."""
        card = await self._build_base_card(self.get_agent(agent_id))
        return convert_card(card, version, requires_token=requires_token)

    async def build_extended_card(self, agent_id: str, version: ProtocolVersion, *, requires_token: bool) -> JsonObject:
        """Return the public card with the agent's settings added."""
        agent = self.get_agent(agent_id)
        card = add_settings_extension(await self._build_base_card(agent), agent.settings)
        return convert_card(card, version, requires_token=requires_token)

    async def _build_base_card(self, agent: AgentConfig) -> JsonObject:
        # Both errors omit their cause, because it contains local paths.
        if not self._is_advertised(agent.id):
            raise YakError(ErrorCode.UNAVAILABLE, f"The agent {agent.id} is unavailable. `yakctl list` shows why.")
        try:
            metadata = await to_thread.run_sync(read_metadata, agent.id, agent.workspace, abandon_on_cancel=True)
        except (YakError, OSError) as error:
            log.warning("Cannot build the card of %s: %s", agent.id, error)
            message = f"The profile of {agent.id} is unreadable. host.log says why."
            raise YakError(ErrorCode.UNAVAILABLE, message) from None
        return build_card(metadata, f"{self._base_url}/agents/{agent.id}")
