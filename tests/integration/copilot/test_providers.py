"""Each provider's API, URL forms, variables and proxies, through the real runtime."""

import json
import os

import pytest
from msgspec import structs

from tests.support.host import write_files
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, HttpError, ReasoningReply, TextReply, call_shell
from tests.support.proxy_server import serve_proxy
from yak.actors.backends.copilot import process
from yak.wire.errors import YakError
from yak.wire.settings import ModelSettings

pytestmark = pytest.mark.anyio

KEY = "made" + "Up7Key42xq"
PASSWORD = "made" + "Up7Value42xq"


async def restart_with_variables(agent, monkeypatch, variables, *, effort=None, **settings):
    """Restart `agent` with the model settings of the `COPILOT_PROVIDER_*` `variables`, named without that prefix."""
    for name, value in ({"MODEL_ID": "scripted"} | variables).items():
        monkeypatch.setenv(f"COPILOT_PROVIDER_{name}", value)
    overrides = structs.asdict(ModelSettings.from_environment(os.environ))
    await agent.restart(overrides | {"reasoning_effort": effort}, **settings)


@pytest.mark.parametrize(
    ("provider_type", "url_path", "model_name", "expected_path", "key_header"),
    [
        ("openai", "/v1/chat/completions", "scripted", "/v1/chat/completions", "authorization"),
        ("openai", "", "gpt-5.6", "/v1/responses", "authorization"),
        ("anthropic", "/v1/", "claude-sonnet-4-6", "/v1/messages", "x-api-key"),
        ("azure", "/openai/v1/", "gpt-5.4", "/openai/v1/responses", "api-key"),
    ],
)
async def test_tool_calling_turn_counts_tokens_and_masks_secrets(
    agent, model, monkeypatch, provider_type, url_path, model_name, expected_path, key_header
):
    model.api_key = KEY
    write_files(agent.workspace, {".env": f"DB_PASS={PASSWORD}\n", "AGENTS.md": PASSWORD, "a.py": f"f('{PASSWORD}')"})
    variables = {"TYPE": provider_type, "BASE_URL": model.origin + url_path, "MODEL_ID": model_name, "API_KEY": KEY}
    await restart_with_variables(agent, monkeypatch, variables)
    prompt = model.add_script(
        "read it", [ReasoningReply("thought"), call_shell("cat a.py")], TextReply("All ", "done.")
    )
    listener = await agent.run_turn(prompt)
    assert listener.response_text == "All done."
    assert listener.usage == [(INPUT_TOKENS, OUTPUT_TOKENS)] * 2
    assert [request.path for request in model.requests] == [expected_path] * 2
    request = model.get_last_request()
    assert KEY in request.headers[key_header]
    assert f"f('{agent.redact(PASSWORD)}')" in request.results[0]
    assert agent.redact(PASSWORD) in request.system
    assert PASSWORD not in json.dumps([request.body for request in model.requests])


@pytest.mark.parametrize(
    ("variables", "effort", "get_effort"),
    [
        ({}, "high", lambda body: body["reasoning_effort"]),
        ({"MODEL_ID": "gpt-5.6"}, "none", lambda body: body["reasoning"]["effort"]),
        ({"TYPE": "anthropic", "MODEL_ID": "claude-sonnet-4-6"}, "high", lambda body: body["output_config"]["effort"]),
    ],
)
async def test_reasoning_effort_applies_to_a_new_and_a_resumed_session(
    agent, model, monkeypatch, variables, effort, get_effort
):
    for level in (effort, "low"):
        await restart_with_variables(agent, monkeypatch, variables | {"BASE_URL": model.url}, effort=level)
        await agent.run_turn(f"think {level}")
        assert get_effort(model.get_last_request().body) == level
    assert f"think {effort}" in model.get_last_request().text
    await restart_with_variables(agent, monkeypatch, variables)
    await agent.run_turn("think as usual")
    assert '"low"' not in json.dumps(model.get_last_request().body | {"tools": None})


async def test_provider_variables_reach_the_provider_and_no_shell(agent, model, monkeypatch):
    model.api_key = KEY
    variables = {
        "TYPE": "azure",
        "BASE_URL": model.origin,
        "API_KEY": "unused-key",
        "BEARER_TOKEN": KEY,
        "AZURE_API_VERSION": "2024-10-21",
        "HEADERS": f"X-Gateway-Key: {PASSWORD}\\nX-Tenant: shop",
        "MODEL_ID": "gpt-4o",
        "WIRE_MODEL": "deployment",
        "TRANSPORT": "websockets",
    }
    passed_variables = tuple(f"COPILOT_PROVIDER_{name}" for name in variables)
    await restart_with_variables(agent, monkeypatch, variables, pass_env=passed_variables)
    await agent.run_turn(model.add_script("list them", call_shell("env"), TextReply("Done.")))
    request = model.get_last_request()
    assert request.path == "/openai/deployments/deployment/chat/completions?api-version=2024-10-21"
    assert (request.headers["x-gateway-key"], request.headers["x-tenant"]) == (PASSWORD, "shop")
    assert (request.headers["authorization"], request.headers.get("api-key")) == (f"Bearer {KEY}", None)
    assert "HOME=" in request.results[0]
    assert "COPILOT_PROVIDER" not in request.results[0]
    assert KEY not in agent.redact(KEY) and PASSWORD not in agent.redact(PASSWORD)


async def test_key_command_runs_for_each_request_and_its_failure_is_named(agent, model, monkeypatch):
    key_file = agent.root / "key"
    variables = {"TYPE": "anthropic", "BASE_URL": model.url, "API_KEY_COMMAND": f"cat {key_file}"}
    await restart_with_variables(agent, monkeypatch, variables | {"MAX_OUTPUT_TOKENS": "1234"})
    for key in (KEY, PASSWORD):
        key_file.write_text(f"{key}\n")
        await agent.run_turn("hello")
        assert model.get_last_request().headers["x-api-key"] == key
    assert model.get_last_request().body["max_tokens"] == 1234
    key_file.unlink()
    with pytest.raises(YakError, match="COPILOT_PROVIDER_API_KEY_COMMAND exited with 1"):
        await agent.run_turn("hello")


async def test_only_a_remote_provider_is_sent_to_the_proxy_whose_failure_is_named(agent, model, monkeypatch):
    with serve_proxy(model.origin) as proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        assert (await agent.run_turn("hello")).response_text == "OK"
        assert proxy.targets == []
        await agent.restart({"provider_url": "http://provider.invalid/v1"})
        assert (await agent.run_turn("hello")).response_text == "OK"
        assert proxy.targets[-1] == "http://provider.invalid/v1/chat/completions"
        proxy.failure_status = 403
        with pytest.raises(YakError, match=rf"the proxy at {proxy.url} failed \(HTTP 403"):
            await agent.run_turn("hello")


@pytest.mark.parametrize("key", [None, "", " "])
@pytest.mark.parametrize("key_variable", [None, "AZURE_KEY"])
async def test_azure_without_a_key_is_refused_before_a_runtime_exists(agent, monkeypatch, key_variable, key):
    monkeypatch.setattr(process, "PatchedCopilotClient", lambda **_: pytest.fail("A runtime was about to start."))
    if key is not None:
        monkeypatch.setenv("AZURE_KEY", key)
    await agent.restart({"provider_type": "azure", "provider_key_env": key_variable})
    operations = [
        agent.backend.warm_up,
        lambda: agent.run_turn("hello"),
        lambda: agent.backend.run_sandboxed(agent.workspace, "true", {}),
    ]
    for operation in operations:
        with pytest.raises(YakError, match="An Azure provider needs a key"):
            await operation()


async def test_retry_after_an_outage_adds_the_missing_version_path_once(agent, model):
    await agent.restart({"provider_url": model.origin})
    replies = iter([HttpError(503), TextReply("Done.")])
    assert (await agent.run_turn(model.add_script("try twice", lambda _: next(replies)))).response_text == "Done."
    assert [request.path for request in model.requests] == ["/v1/chat/completions"] * 2
