"""Lists a provider's models, with their context sizes where the provider reports them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.client import ProviderClient, ProviderStatusError
from yak.wire.providers.provider import resolve_provider
from yak.wire.settings import ModelSettings

_MODEL_PATHS = {"openai": "/models", "azure": "/openai/v1/models", "anthropic": "/v1/models?limit=1000"}
_CONTEXT_SIZE_KEYS = (
    "n_ctx",  # llama.cpp
    "max_model_len",  # vLLM
    "loaded_context_length",  # LM Studio
    "context_length",  # OpenRouter, Together, Ollama
    "context_window",  # Groq
    "max_input_tokens",  # Anthropic, LiteLLM
)
_LOADED_MODEL_PATHS = {"library": "/api/ps", "organization_owner": "/api/v0/models"}
"""Where Ollama and LM Studio report the context size of a loaded model, by the `owned_by` of their models."""


class ProviderModel(Struct, frozen=True, rename="camel"):
    """One model that a provider offers."""

    id: str
    context_size: int | None = None
    """In tokens. Ollama and LM Studio report it only while the model is loaded, OpenAI and Azure never."""
    owner: str | None = None


def list_models(settings: ModelSettings, env: Mapping[str, str], timeout_seconds: float = 10) -> list[ProviderModel]:
    """Return the models at `settings.provider_url`, with the key from `env`. Blocks. Raise `YakError` on failure."""
    if not (provider := resolve_provider(settings, env)):
        raise YakError(ErrorCode.MISCONFIGURED, "No provider is set. Name one with --provider-url.")
    with ProviderClient(provider, timeout_seconds) as client:
        return fetch_models(client)


def fetch_models(client: ProviderClient) -> list[ProviderModel]:
    """Return the models of the provider of `client`. Raise `YakError` on failure."""
    base_url = client.provider.base_url
    entries = _list_entries(client.call_api(_MODEL_PATHS[client.provider.type]))
    if entries is None:
        raise ProviderStatusError(200, f"{base_url} does not answer with a list of models. Check --provider-url.")
    models = _parse_models(entries)
    if path := next((_LOADED_MODEL_PATHS[model.owner] for model in models if model.owner in _LOADED_MODEL_PATHS), None):
        with suppress(YakError):
            loaded_models = _parse_models(_list_entries(client.fetch_json(base_url.removesuffix("/v1") + path)) or [])
            sizes = {model.id: model.context_size for model in loaded_models}
            models = [
                structs.replace(model, context_size=model.context_size or sizes.get(model.id)) for model in models
            ]
    return models


def find_model(models: list[ProviderModel], name: str) -> ProviderModel | None:
    """Return the model that answers to `name`, or None if it is not listed."""
    if len(models) == 1 and models[0].owner == "llamacpp":  # it accepts any name
        return models[0]
    return next((model for model in models if model.id in (name, f"{name}:latest", f"models/{name}")), None)


def _list_entries(document: Any) -> list[Any] | None:
    if isinstance(document, dict) and ("data" in document or "models" in document):
        document = document.get("data") or document.get("models") or []
    return document if isinstance(document, list) else None


def _parse_models(entries: list[Any]) -> list[ProviderModel]:
    models = []
    for entry in entries:
        if isinstance(entry, dict) and isinstance(model_id := entry.get("id") or entry.get("name"), str):
            metadata = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
            sizes = map((entry | metadata).get, _CONTEXT_SIZE_KEYS)
            context_size = next((size for size in sizes if type(size) is int and size > 0), None)
            owner = "llamacpp" if "n_ctx" in metadata else entry.get("owned_by")
            models.append(ProviderModel(model_id, context_size, owner if isinstance(owner, str) else None))
    return models
