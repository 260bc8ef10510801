"""How settings and variables resolve to a provider. Nothing here sends a request."""

import os

import httpx
import pytest

from yak.wire.errors import YakError
from yak.wire.providers.network import create_ssl_context, find_proxy
from yak.wire.providers.provider import resolve_provider
from yak.wire.providers.urls import is_local_url, is_loopback_url
from yak.wire.settings import ModelSettings

AZURE = "https://shop.openai.azure.com"


def resolve_url(url, provider_type=None, model="m", **fields):
    return resolve_provider(ModelSettings(model, url, provider_type, "KEY", **fields), {"KEY": "key"})


@pytest.mark.parametrize(
    ("provider_type", "url", "expected_url"),
    [
        (None, "https://api.openai.com", "https://api.openai.com/v1"),
        (None, "https://api.openai.com/v1/responses/", "https://api.openai.com/v1"),
        (None, "http://localhost:11434/", "http://localhost:11434/v1"),
        (None, "http://localhost:11434/api/chat", "http://localhost:11434/v1"),
        (None, "http://[::1]:1234/v1/models", "http://[::1]:1234/v1"),
        (None, "https://models.example/chat/completions", "https://models.example"),
        (None, "https://models.example/models", "https://models.example/models"),
        (None, "https://api.anthropic.com/v1", "https://api.anthropic.com"),
        (None, AZURE, f"{AZURE}/openai/v1"),
        ("anthropic", "https://gateway.example/anthropic/v1/messages", "https://gateway.example/anthropic"),
        ("azure", f"{AZURE}/api/projects/shop/openai/v1/", f"{AZURE}/api/projects/shop"),
    ],
)
def test_url_is_reduced_to_the_base_url(provider_type, url, expected_url):
    assert resolve_url(url, provider_type).base_url == expected_url


@pytest.mark.parametrize("provider_type", ["azure", None])
def test_azure_target_uri_gives_the_deployment_and_the_api_version(provider_type):
    provider = resolve_url(
        f"{AZURE}/openai/deployments/main/chat/completions?api-version=2024-10-21", provider_type, "gpt-5"
    )
    assert (provider.type, provider.base_url, provider.model_id, provider.wire_model) == (
        "azure",
        AZURE,
        "gpt-5",
        "main",
    )
    assert (provider.azure_api_version, provider.api) == ("2024-10-21", "completions")


@pytest.mark.parametrize(
    ("model", "expected_api"),
    [(model, "responses") for model in ("gpt-5", "GPT-5.6-terra", "gpt-6", "o3", "o4-mini", "codex-mini-latest")]
    + [(model, "completions") for model in ("gpt-4o", "gpt-35-turbo", "gpt-oss:20b", "openai/gpt-5", "olmo2")],
)
def test_api_follows_the_model(model, expected_api):
    assert resolve_url("https://gateway.example/v1", model=model).api == expected_api


def test_api_follows_the_setting_then_the_url_and_the_effort():
    assert resolve_url(AZURE, "azure", "gpt-5", provider_api="completions").api == "completions"
    assert resolve_url("https://gateway.example/v1/responses").api == "responses"
    assert resolve_url(AZURE, "azure", reasoning_effort="low").api == "responses"
    assert resolve_url("http://localhost:11434/v1", reasoning_effort="low").api == "completions"


def test_variables_apply_only_to_their_url_and_their_model():
    env = {
        "COPILOT_MODEL": "m",
        "COPILOT_PROVIDER_BASE_URL": "https://one.example/v1",
        "COPILOT_PROVIDER_HEADERS": "X-Key: secret\nX-Tenant: shop",
        "COPILOT_PROVIDER_WIRE_MODEL": "tuned",
        "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": "9000",
    }
    provider = resolve_provider(ModelSettings.from_environment(env), env)
    assert (provider.wire_model, provider.max_prompt_tokens) == ("tuned", 9000)
    assert "secret" not in repr(provider)
    other_model = resolve_provider(ModelSettings("other", "https://one.example/v1"), env)
    assert (other_model.wire_model, other_model.headers) == ("other", {"x-key": "secret", "x-tenant": "shop"})
    other_url = resolve_provider(ModelSettings("m", "https://two.example/v1"), env)
    assert (other_url.wire_model, other_url.headers) == ("m", {})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("BASE_URL", "localhost:11434", "must start with http"),
        ("BASE_URL", "http://ada:secret@one.example", "no user or password"),
        ("BASE_URL", "http://one.example:port", "valid host and port"),
        ("BASE_URL", AZURE, "An Azure provider needs a key"),
        ("TYPE", "azure", "An Azure provider needs a key"),
        ("WIRE_API", "chat", "completions, responses"),
        ("HEADERS", "A: b\nsecret", "Line 2 of COPILOT_PROVIDER_HEADERS"),
        ("API_KEY", "secret\u200b", "holds a character"),
        ("MAX_OUTPUT_TOKENS", "4k", "positive number"),
    ],
)
def test_invalid_variable_is_refused_without_showing_a_secret(name, value, message):
    env = {"COPILOT_PROVIDER_BASE_URL": "https://one.example/v1", f"COPILOT_PROVIDER_{name}": value}
    with pytest.raises(YakError, match=message) as raised:
        resolve_provider(ModelSettings.from_environment(env), env)
    assert "secret" not in raised.value.message


@pytest.mark.parametrize(
    ("host", "is_loopback", "is_local"),
    [(host, True, True) for host in ("localhost", "A.LOCALHOST.", "127.8.0.1", "[::1]", "0.0.0.0")]
    + [(host, False, True) for host in ("192.168.1.5", "gpu", "gpu.local", "host.docker.internal")]
    + [(host, False, False) for host in ("api.openai.com", "localhost.example.com", "127.0.0.1.example.com")],
)
def test_url_is_classified(host, is_loopback, is_local):
    assert (is_loopback_url(f"http://{host}:1/v1"), is_local_url(f"http://{host}:1/v1")) == (is_loopback, is_local)


@pytest.mark.parametrize(
    ("url", "expected_port"),
    [
        ("http://localhost:1", None),
        ("https://one.example", 1),
        ("http://one.example", 2),
        ("https://api.corp.example", None),
        ("https://othercorp.example", 1),
        ("http://10.1.2.3:8000", None),
        ("https://two.example", None),
        ("http://two.example", 2),
    ],
)
def test_proxy_follows_the_scheme_and_no_proxy(monkeypatch, url, expected_port):
    env = {"HTTPS_PROXY": "proxy.example:1", "all_proxy": "socks5://proxy.example:2"}
    monkeypatch.setattr(os, "environ", env | {"NO_PROXY": ".corp.example, 10.0.0.0/8,two.example:443"})
    proxy = find_proxy(httpx.URL(url))
    assert (proxy and proxy.url.port) == expected_port


def test_malformed_extra_certificates_are_ignored(monkeypatch, tmp_path):
    (tmp_path / "extra.pem").write_text("not a certificate")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "extra.pem"))
    assert create_ssl_context().check_hostname
