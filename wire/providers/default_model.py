"""Chooses between the saved default model and the one in the host's environment."""

from msgspec import structs

from yak.wire.settings import ModelSettings


def select_default_model(from_environment: ModelSettings, saved: ModelSettings) -> ModelSettings:
    """Return the default model. The environment wins, unless it names no provider and `saved` does.

    A model's name belongs to its provider, so the name in `COPILOT_MODEL` is never sent to the saved one.
    """
    if from_environment.provider_url == saved.provider_url:
        return from_environment.with_defaults(saved)
    if from_environment.provider_url:
        return from_environment
    return structs.replace(saved, prompt_profile=from_environment.prompt_profile or saved.prompt_profile)
