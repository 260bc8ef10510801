"""Resolves model settings and the `COPILOT_PROVIDER_*` variables into one provider's address and credentials."""

import re
import subprocess
from collections.abc import Mapping
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import Struct

from yak.wire.errors import ErrorCode, YakError
from yak.wire.providers.credentials import find_stored_key
from yak.wire.providers.urls import get_hostname, is_azure_url, normalize_base_url, serves_openai_models
from yak.wire.settings import BEARER_TOKEN_VARIABLE, KEY_COMMAND_VARIABLE, ModelSettings, ProviderApi, ProviderType, Url

VARIABLE_PREFIX = "COPILOT_PROVIDER_"
PROVIDER_VARIABLES = tuple(
    VARIABLE_PREFIX + name
    for group in (
        "BASE_URL TYPE API_KEY API_KEY_COMMAND BEARER_TOKEN WIRE_API AZURE_API_VERSION HEADERS",
        "MODEL_ID WIRE_MODEL MAX_PROMPT_TOKENS MAX_OUTPUT_TOKENS",
    )
    for name in group.split()
)
"""Those of the Copilot CLI, except `TRANSPORT`: requests always use HTTP, since only that is redacted."""
_KEY_COMMAND_TIMEOUT_SECONDS = 30
_MIN_MASKED_LENGTH = 8
_FIRST_AZURE_RESPONSES_VERSION = "2025-03"
KEY_HEADERS = {"openai": "authorization", "azure": "api-key", "anthropic": "x-api-key"}
_HEADER_LINE = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*)", re.ASCII)
_REASONING_MODEL = re.compile(r"gpt-([5-9]|[1-9]\d(?!-turbo))(?!\d)|o\d(-|$)|codex-")
"""OpenAI's model families that combine tools with reasoning only in the Responses API."""


class Provider(Struct, frozen=True, kw_only=True):
    """Everything that a request to a provider needs. It contains secrets: never store or log it."""

    type: ProviderType
    base_url: str
    api: ProviderApi
    """The Anthropic type ignores it."""
    model_id: str | None
    """The name under which the runtime looks up the model's limits and prompts."""
    wire_model: str | None
    """The name that requests carry."""
    key_variable: str | None
    credential: str | None
    """The value of `key_variable`: an API key, a bearer token, or a command that prints an API key.

    With no `key_variable`, it is the key that is stored for the URL, if any.
    """
    headers: dict[str, str]
    azure_api_version: str | None
    max_prompt_tokens: int | None
    max_output_tokens: int | None

    def __repr__(self) -> str:
        return f"Provider({self.type!r}, {self.base_url!r})"

    @property
    def may_lack_version_path(self) -> bool:
        """Whether a 404 may mean that `/v1` was left off the URL. Some servers have no such segment."""
        return self.type == "openai" and not re.search(r"/v\d", urlsplit(self.base_url).path)

    def build_headers(self) -> dict[str, str]:
        """Return the credential and the custom headers, with names in lower case.

        Block while the key command runs, and raise `YakError` if it fails.
        """
        if not self.credential:
            return dict(self.headers)
        if self.key_variable == BEARER_TOKEN_VARIABLE:
            return {"authorization": f"Bearer {self.credential}"} | self.headers
        if self.key_variable == KEY_COMMAND_VARIABLE:
            return self.headers | self._build_key_header(_run_key_command(self.credential))
        return self._build_key_header(self.credential) | self.headers

    def _build_key_header(self, key: str) -> dict[str, str]:
        return {KEY_HEADERS[self.type]: f"Bearer {key}" if self.type == "openai" else key}


def require_azure_key(settings: ModelSettings, env: Mapping[str, str]) -> None:
    """Raise `YakError` if `settings` select Azure and `env` has no key for it.

    A runtime that is started so asks the cloud's metadata service for a managed identity, even offline.
    """
    if settings.provider_type != "azure" and not is_azure_url(settings.provider_url or ""):
        return
    name = settings.provider_key_env
    if not name:
        if settings.provider_url and find_stored_key(settings.provider_url, env):
            return
        hint = "Name its variable with --provider-key-env, or set COPILOT_PROVIDER_API_KEY beside the base URL."
        raise _create_error(f"An Azure provider needs a key; a managed identity is not supported. {hint}")
    if not env.get(name, "").strip():
        raise _create_error(
            f"An Azure provider needs a key, and {name} is empty or not set for the host. "
            "Set it, then run `yakd stop` and start the host again."
        )


def resolve_provider(settings: ModelSettings, env: Mapping[str, str]) -> Provider | None:
    """Return the provider of `settings`, or None for the Copilot sign-in. Raise `YakError` for invalid settings.

    The `COPILOT_PROVIDER_*` variables in `env` apply only to the URL in `COPILOT_PROVIDER_BASE_URL`.
    """
    require_azure_key(settings, env)
    if not (url := settings.provider_url):
        return None
    provider_type = settings.provider_type or _infer_type(url)
    base_url = _parse_base_url(url, provider_type)
    env_settings = ModelSettings.from_environment(env)
    provider_env = env if env_settings.provider_url == url else {}
    model_env = provider_env if env_settings.model == settings.model else {}
    model_id = model_env.get("COPILOT_PROVIDER_MODEL_ID") or settings.model
    url_api_version = parse_qs(urlsplit(url).query).get("api-version", [None])[0]
    azure_api_version = provider_env.get("COPILOT_PROVIDER_AZURE_API_VERSION") or url_api_version
    api = _select_api(url, provider_type, model_id or "", settings)
    if provider_type == "azure" and azure_api_version and azure_api_version < _FIRST_AZURE_RESPONSES_VERSION:
        api = "completions"
    deployment = re.search(r"/openai/deployments/([^/?]+)", url) if provider_type == "azure" else None
    wire_model = deployment[1] if deployment else settings.model
    return Provider(
        type=provider_type,
        base_url=base_url,
        api=settings.provider_api or api,
        model_id=model_id,
        wire_model=model_env.get("COPILOT_PROVIDER_WIRE_MODEL") or wire_model,
        key_variable=settings.provider_key_env,
        credential=_read_credential(settings.provider_key_env, url, env),
        headers=_parse_headers(provider_env.get("COPILOT_PROVIDER_HEADERS", "")),
        azure_api_version=azure_api_version if provider_type == "azure" else None,
        max_prompt_tokens=_read_token_limit(model_env, "COPILOT_PROVIDER_MAX_PROMPT_TOKENS"),
        max_output_tokens=_read_token_limit(model_env, "COPILOT_PROVIDER_MAX_OUTPUT_TOKENS"),
    )


def mask_header_values(text: str, headers: Mapping[str, str]) -> str:
    """Return `text` without the values of `headers`. Some providers quote the key that they refuse."""
    for value in headers.values():
        if len(secret := value.removeprefix("Bearer ")) >= _MIN_MASKED_LENGTH:
            text = text.replace(secret, "***")
    return text


def _create_error(message: str) -> YakError:
    return YakError(ErrorCode.MISCONFIGURED, message)


def _infer_type(url: str) -> ProviderType:
    if get_hostname(url) == "api.anthropic.com":
        return "anthropic"
    is_azure_target_uri = is_azure_url(url) and ("/openai/deployments/" in url or "?api-version=" in url)
    return "azure" if is_azure_target_uri else "openai"


def _parse_base_url(url: str, provider_type: ProviderType) -> str:
    try:
        msgspec.convert(url, Url)
        urlsplit(url).port  # noqa: B018  # raises for an invalid port
        return normalize_base_url(url, provider_type)
    except ValueError, msgspec.ValidationError:
        # The message omits the URL, which may contain a password.
        raise _create_error(
            "The provider's URL must start with http:// or https://, have a valid host and port, and contain no user "
            "or password. Correct --provider-url or COPILOT_PROVIDER_BASE_URL."
        ) from None


def _select_api(url: str, provider_type: ProviderType, model_id: str, settings: ModelSettings) -> ProviderApi:
    if provider_type == "anthropic":
        return "completions"
    if urlsplit(url).path.rstrip("/").endswith("/responses") or _REASONING_MODEL.match(model_id.lower()):
        return "responses"
    # An Azure deployment or a fine-tuned model can have any name, so the effort identifies a reasoning model.
    return "responses" if serves_openai_models(url, provider_type) and settings.reasoning_effort else "completions"


def _read_credential(name: str | None, url: str, env: Mapping[str, str]) -> str | None:
    if not name:
        stored_key = find_stored_key(url, env)
        return _validate_key(stored_key, "The stored key") if stored_key else None
    if not (value := env.get(name, "").strip()):
        raise _create_error(
            f"The provider's key should be in {name}, which is not set for the host. Set it and restart yakd."
        )
    return value if name == KEY_COMMAND_VARIABLE else _validate_key(value, name)


def _validate_key(key: str, source: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise _create_error(f"{source} holds a character that no key has. Set it again.")
    return key


def _run_key_command(command: str) -> str:
    """Return the key that `command` prints. No error includes the command or its output, which may be secret."""
    try:
        process = subprocess.run(
            command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=_KEY_COMMAND_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _create_error(f"{KEY_COMMAND_VARIABLE} timed out after {_KEY_COMMAND_TIMEOUT_SECONDS} s.") from None
    if process.returncode:
        raise _create_error(f"{KEY_COMMAND_VARIABLE} exited with {process.returncode}. Run it to see the cause.")
    if not (key := process.stdout.decode(errors="replace").strip()):
        raise _create_error(f"{KEY_COMMAND_VARIABLE} printed no key.")
    return _validate_key(key, f"The output of {KEY_COMMAND_VARIABLE}")


def _parse_headers(text: str) -> dict[str, str]:
    headers = {}
    for number, line in enumerate(text.replace("\\n", "\n").splitlines(), 1):
        if match := _HEADER_LINE.fullmatch(line.strip()):
            headers[match[1].lower()] = match[2]
        elif line.strip():
            raise _create_error(f"Line {number} of COPILOT_PROVIDER_HEADERS must be `Name: Value`, in ASCII.")
    return headers


def _read_token_limit(env: Mapping[str, str], name: str) -> int | None:
    if not (text := env.get(name, "").strip()):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise _create_error(f"{name} is {text!r}; it must be a positive number of tokens.")
    return int(text)
