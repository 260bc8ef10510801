"""Translates an agent's model settings into the runtime's provider configuration."""

import os

from copilot import ProviderConfig

from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.provider import resolve_provider
from yak.wire.settings import KEY_COMMAND_VARIABLE, ModelSettings

_PLACEHOLDER_KEY = "replaced-for-each-request"
"""Stands in for the key command's output, so that the runtime never looks for credentials of its own."""


def build_provider_config(model_settings: ModelSettings) -> ProviderConfig | None:
    """Return the custom provider, or None to use the Copilot sign-in. Raise `YakError` for incomplete settings.

    `ProviderTransport` sets the credential and the custom headers of each request.
    """
    if not (provider := resolve_provider(model_settings, os.environ)):
        return None
    if not provider.model_id or not provider.wire_model:
        message = f"The provider at {model_settings.provider_url} needs a model's name."
        raise YakError(ErrorCode.MISCONFIGURED, f"{message} Give one with --model or COPILOT_MODEL.")
    config = ProviderConfig(type=provider.type, base_url=provider.base_url, wire_api=provider.api)
    if (provider.model_id, provider.wire_model) != (model_settings.model, model_settings.model):
        config["model_id"] = provider.model_id
        config["wire_model"] = provider.wire_model
    if provider.credential:
        config["api_key"] = _PLACEHOLDER_KEY if provider.key_variable == KEY_COMMAND_VARIABLE else provider.credential
    if provider.azure_api_version:
        config["azure"] = {"api_version": provider.azure_api_version}
    if provider.max_prompt_tokens:
        config["max_prompt_tokens"] = provider.max_prompt_tokens
    if provider.max_output_tokens:
        config["max_output_tokens"] = provider.max_output_tokens
    return config
