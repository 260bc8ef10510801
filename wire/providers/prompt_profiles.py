"""Chooses between the full and the compact prompt for a model."""

import re
from typing import Literal

from yak.wire.providers.urls import is_local_url
from yak.wire.settings import ModelSettings

ResolvedProfile = Literal["full", "compact"]

_MAX_SMALL_CONTEXT_SIZE = 65_536
"""The full prompt takes a seventh of this many tokens, or more."""
_MIN_HOSTED_CONTEXT_SIZE = 200_000
_HOSTED_MODEL_NAME = re.compile(r"(?:.*[/.])?(?:claude-|gemini-|gpt-\d|o\d\b)", re.IGNORECASE)


def select_prompt_profile(model: ModelSettings) -> ResolvedProfile:
    """Return the profile that `model` names. For `auto`, return `compact` for a small context or a local model.

    A local URL is taken for a gateway if it serves a very large context, or a model that is only offered hosted.
    """
    if model.prompt_profile in ("full", "compact"):
        return model.prompt_profile
    if model.context_size and model.context_size <= _MAX_SMALL_CONTEXT_SIZE:
        return "compact"
    if not (model.provider_url and is_local_url(model.provider_url)):
        return "full"
    is_gateway = (model.context_size or 0) >= _MIN_HOSTED_CONTEXT_SIZE or _HOSTED_MODEL_NAME.match(model.model or "")
    return "full" if is_gateway else "compact"
