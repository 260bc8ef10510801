"""Checks that a provider accepts the URL, key, API and model that tasks would use."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.client import ProviderClient, ProviderStatusError, ProviderTimeoutError
from yak.wire.providers.model_list import ProviderModel, fetch_models, find_model
from yak.wire.providers.prompt_profiles import select_prompt_profile
from yak.wire.providers.provider import Provider, resolve_provider
from yak.wire.providers.urls import serves_openai_models
from yak.wire.settings import ModelSettings
from yak.wire.text import format_list

_TIMEOUT_SECONDS = 10
_MIN_CONTEXT_TOKENS = 8192
"""Below this, the compact prompt and the tool definitions leave no space for a file."""
_MIN_FULL_PROFILE_CONTEXT_TOKENS = 16_384
_TEST_OUTPUT_TOKENS = 16
"""The lowest limit that the Responses API accepts."""
_OUTPUT_LIMIT_MESSAGE = "output limit was reached"
"""OpenAI's chat completions API reports it as an error if a model spends all output tokens on reasoning."""
_TEST_TOOL = {"name": "wait", "description": "Do not call this."}
_TEST_TOOL_SCHEMA = {"type": "object", "properties": {"seconds": {"type": "number"}}}
_MAX_SUGGESTED_MODELS = 8
_API_NAMES = {"completions": "chat completions", "responses": "Responses"}


def check_provider(settings: ModelSettings, env: Mapping[str, str]) -> str:
    """Return a description of the working provider of `settings`, or raise `YakError` with the cause. Blocks.

    It sends one request of a few tokens, since a model list may be public, incomplete or missing.
    """
    provider = resolve_provider(settings, env)
    if not provider or not provider.wire_model:
        raise _create_error("A provider needs a URL and a model's name. Set COPILOT_MODEL, or pass --model.")
    with ProviderClient(provider, _TIMEOUT_SECONDS) as client:
        try:
            models = fetch_models(client)
        except ProviderStatusError:
            models = []
        model = find_model(models, provider.wire_model)
        _validate_context_size(provider, settings, model)
        try:
            _send_test_request(client, settings)
        except ProviderTimeoutError:
            if not model:
                raise
            return (
                f"{provider.base_url} lists the model {provider.wire_model}, but did not answer a test request "
                f"within {_TIMEOUT_SECONDS} s. It may be busy, or loading the model."
            )
        except ProviderStatusError as error:
            if models and not model and error.status in (400, 404) and provider.type != "azure":
                raise _create_error(f"{error.message} {_describe_models(provider.wire_model, models)}") from None
            raise
    api_name = "Messages" if provider.type == "anthropic" else _API_NAMES[provider.api]
    finding = f"{provider.base_url} answers in the {api_name} API; the model is {provider.wire_model}."
    context_size = settings.context_size or (model.context_size if model else None)
    finding += f" The prompt profile is {select_prompt_profile(replace(settings, context_size=context_size))}."
    if models and not model and provider.type != "azure":
        finding += f" {_describe_models(provider.wire_model, models)}"
    return finding


def _create_error(message: str) -> YakError:
    return YakError(ErrorCode.MISCONFIGURED, message)


def _describe_models(name: str, models: list[ProviderModel]) -> str:
    return f"It does not list {name}, only {format_list([model.id for model in models], _MAX_SUGGESTED_MODELS)}."


def _validate_context_size(provider: Provider, settings: ModelSettings, model: ProviderModel | None) -> None:
    minimum = _MIN_FULL_PROFILE_CONTEXT_TOKENS if settings.prompt_profile == "full" else _MIN_CONTEXT_TOKENS
    if model and model.context_size and model.context_size < minimum:
        raise _create_error(
            f"{provider.base_url} has a context of {model.context_size:,} tokens, too few for the prompt and tools. "
            "Raise it to 32768: `-c` for llama.cpp, OLLAMA_CONTEXT_LENGTH for Ollama."
        )


def _send_test_request(client: ProviderClient, settings: ModelSettings) -> None:
    try:
        client.call_api(*_build_test_request(client.provider, settings))
    except ProviderStatusError as error:
        if error.status != 400 or _OUTPUT_LIMIT_MESSAGE not in error.message:
            raise


def _build_test_request(provider: Provider, settings: ModelSettings) -> tuple[str, dict[str, Any]]:
    """Return the path below the base URL, and the body, of a minimal request with a tool, as tasks send."""
    messages = [{"role": "user", "content": "Say OK."}]
    body: dict[str, Any] = {"model": provider.wire_model}
    if provider.type == "anthropic":
        body["tools"] = [_TEST_TOOL | {"input_schema": _TEST_TOOL_SCHEMA}]
        return "/v1/messages", body | {"messages": messages, "max_tokens": _TEST_OUTPUT_TOKENS}
    function = _TEST_TOOL | {"parameters": _TEST_TOOL_SCHEMA}
    if provider.api == "responses":
        path = "/responses"
        body["tools"] = [{"type": "function", **function}]
        body |= {"input": messages, "max_output_tokens": _TEST_OUTPUT_TOKENS, "store": False}
        if settings.reasoning_effort:
            body["reasoning"] = {"effort": settings.reasoning_effort}
    else:
        path = "/chat/completions"
        body["tools"] = [{"type": "function", "function": function}]
        if settings.reasoning_effort:
            body["reasoning_effort"] = settings.reasoning_effort
        is_hosted = serves_openai_models(provider.base_url, provider.type)
        body |= {"messages": messages, "max_completion_tokens" if is_hosted else "max_tokens": _TEST_OUTPUT_TOKENS}
    if provider.type != "azure":
        return path, body
    if not provider.azure_api_version:
        return f"/openai/v1{path}", body
    deployment_path = "" if provider.api == "responses" else f"/deployments/{provider.wire_model}"
    return f"/openai{deployment_path}{path}?api-version={provider.azure_api_version}", body
