"""The provider check of `yakctl doctor`, and the model list."""

import os

import pytest

from tests.support.host import find_free_port
from tests.support.model_server import Barrier, HttpError
from tests.support.proxy_server import serve_proxy
from yak.wire.errors import YakError
from yak.wire.providers import diagnosis
from yak.wire.providers.diagnosis import check_provider
from yak.wire.providers.model_list import list_models
from yak.wire.settings import ModelSettings

KEY = "made" + "Up7Key42xq"


def run_check(url, model_name="scripted", key=KEY, **fields):
    return check_provider(ModelSettings(model_name, url, provider_key_env="KEY", **fields), {"KEY": key})


@pytest.mark.parametrize(
    ("url_path", "fields", "expected_path"),
    [
        ("/", {}, "/v1/chat/completions"),
        ("/v1", {"provider_api": "responses"}, "/v1/responses"),
        ("/v1", {"provider_type": "anthropic"}, "/v1/messages"),
        ("", {"provider_type": "azure"}, "/openai/v1/chat/completions"),
    ],
)
def test_check_passes_only_with_the_right_path_key_and_model(model, url_path, fields, expected_path):
    model.api_key = KEY
    model.checks_model = True
    url = model.origin + url_path
    assert "the model is scripted." in run_check(url, **fields)
    assert model.get_last_request().path == expected_path
    with pytest.raises(YakError, match=r"/wrong/.* answers with HTTP 404"):
        run_check(f"{model.origin}/wrong", **fields)
    with pytest.raises(YakError, match="The model typo does not exist"):
        run_check(url, "typo", **fields)
    with pytest.raises(YakError, match=r"wants a valid key \(HTTP 401: The key (Bearer )?\*\*\* is"):
        run_check(url, key="refused-key", **fields)


@pytest.mark.parametrize("status", [400, 401, 402, 404, 429, 500])
def test_listed_model_that_refuses_requests_fails(model, status):
    model.default = HttpError(status, "The reason")
    with pytest.raises(YakError, match=f"HTTP {status}: The reason"):
        run_check(model.url)


def test_model_that_refuses_tools_fails(model):
    with pytest.raises(YakError, match="Tools need /v1/responses"):
        run_check(model.origin, "gpt-5.6", provider_type="azure", provider_api="completions")


def test_model_that_reasons_past_the_output_limit_passes(model):
    model.default = HttpError(400, "No message, since max_tokens or model output limit was reached.")
    assert "the model is scripted." in run_check(model.url)


def test_unlisted_model_is_reported_with_the_listed_ones(model):
    assert run_check(model.url, "alias").endswith("It does not list alias, only scripted.")
    model.checks_model = True
    with pytest.raises(YakError, match="It does not list alias, only scripted"):
        run_check(model.url, "alias")


def test_busy_server_passes_only_if_it_lists_the_model(model, monkeypatch):
    monkeypatch.setattr(diagnosis, "_TIMEOUT_SECONDS", 1)
    model.default = Barrier()
    assert "did not answer a test request" in run_check(model.url)
    with pytest.raises(YakError, match="did not answer within"):
        run_check(model.url, "typo")


def test_minimum_context_depends_on_the_prompt_profile(model):
    model.models = [{"id": "m.gguf", "meta": {"n_ctx": 8192}}]
    assert "the model is scripted." in run_check(model.url)
    with pytest.raises(YakError, match="8,192 tokens"):
        run_check(model.url, prompt_profile="full")
    model.models[0]["meta"]["n_ctx"] = 4096
    with pytest.raises(YakError, match="4,096 tokens"):
        run_check(model.url)


def test_model_list_has_the_context_sizes_that_are_reported(model):
    model.models = [
        {"id": "vllm", "max_model_len": 1},
        {"id": "openrouter", "context_length": 2},
        {"id": "anthropic", "max_input_tokens": 3},
        {"id": "untrained", "meta": {"n_ctx_train": 4}, "context_length": "long"},
        "malformed",
    ]
    sizes = {entry.id: entry.context_size for entry in list_models(ModelSettings(provider_url=model.url), {})}
    assert sizes == {"vllm": 1, "openrouter": 2, "anthropic": 3, "untrained": None}


def test_proxy_is_used_only_for_a_remote_provider_and_is_blamed_for_its_failures(model, monkeypatch):
    with serve_proxy(model.origin) as proxy:
        monkeypatch.setattr(os, "environ", {"ALL_PROXY": proxy.url.replace("//", "//ada:secret@")})
        run_check(model.url)
        assert proxy.targets == []
        assert "the model is scripted." in run_check("http://provider.invalid/v1")
        proxy.failure_status = 407
        for scheme in ("http", "https"):
            with pytest.raises(YakError, match=rf"the proxy at {proxy.url} failed \(.*407"):
                run_check(f"{scheme}://provider.invalid/v1")
    os.environ["ALL_PROXY"] = f"127.0.0.1:{find_free_port()}"
    with pytest.raises(YakError, match=r"the proxy at .* failed \(Connection refused\)"):
        run_check("https://provider.invalid/v1")
