"""Resolves an agent's prompt profile, for the backend and for the code that builds a turn's context."""

from msgspec.structs import replace

from yak.actors.backends.context_window.size_store import get_context_size
from yak.wire.providers.prompt_profiles import ResolvedProfile, select_prompt_profile
from yak.wire.settings import ActorConfig


def get_prompt_profile(config: ActorConfig) -> ResolvedProfile:
    """Return the profile of the next turn of the agent with `config`."""
    return select_prompt_profile(replace(config.model, context_size=get_context_size(config)))
