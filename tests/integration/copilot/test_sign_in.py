"""The sign-in of a real, offline runtime. It can have no login, so the tests replace its answers."""

import pytest
from copilot import GetAuthStatusResponse, ModelInfo

from yak.actors.backends.copilot import sign_in_probe
from yak.actors.backends.copilot.sdk.sdk_compat import PatchedCopilotClient

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("variable", "has_login", "expected_token"),
    [("GITHUB_TOKEN", True, None), ("GITHUB_TOKEN", False, "made-up"), ("COPILOT_GITHUB_TOKEN", True, "made-up")],
)
async def test_shared_token_applies_only_without_a_login(agent, monkeypatch, variable, has_login, expected_token):
    async def get_auth_status(_):
        return GetAuthStatusResponse(isAuthenticated=has_login)

    monkeypatch.setattr(PatchedCopilotClient, "get_auth_status", get_auth_status)
    monkeypatch.setenv(variable, "made-up")
    await agent.restart({"provider_url": None})
    await agent.backend.warm_up()
    runtime_env = agent.runtime_process.environ()
    assert runtime_env["COPILOT_OFFLINE"] == "true"
    assert runtime_env.get("COPILOT_GITHUB_TOKEN") == expected_token
    assert "GITHUB_TOKEN" not in runtime_env


@pytest.mark.usefixtures("agent")
async def test_probe_reports_the_status_and_the_enabled_models(monkeypatch, tmp_path):
    async def get_auth_status(_):
        return GetAuthStatusResponse(isAuthenticated=True, statusMessage="ada (via gh)")

    async def list_models(_):
        capabilities = {"supports": {}, "limits": {"max_context_window_tokens": 200_000}}
        documents = [{"id": "on"}, {"id": "off", "policy": {"state": "disabled", "terms": ""}}]
        return [ModelInfo.from_dict({"name": "", "capabilities": capabilities} | document) for document in documents]

    monkeypatch.setattr(PatchedCopilotClient, "get_auth_status", get_auth_status)
    monkeypatch.setattr(PatchedCopilotClient, "list_models", list_models)
    report = await sign_in_probe.query_runtime(str(tmp_path), may_download=False)
    assert report.status == "ada (via gh)"
    assert [(model.id, model.context_size) for model in report.models] == [("on", 200_000)]
