import httpx

from yak.actors.backends.copilot.provider.failures import describe_rejection
from yak.wire.providers.credentials import store_key
from yak.wire.providers.provider import resolve_provider
from yak.wire.settings import ModelSettings
from yak.wire.state.paths import CREDENTIALS_FILE_VARIABLE


def test_refused_stored_key_is_not_reported_as_missing(tmp_path):
    settings = ModelSettings("scripted", "http://127.0.0.1:1/v1")
    env = {CREDENTIALS_FILE_VARIABLE: str(tmp_path / "keys")}
    assert "without a key" in describe_rejection(httpx.Response(401), resolve_provider(settings, env))
    store_key(settings.provider_url, "made-up", env)
    assert "refuses the stored key" in describe_rejection(httpx.Response(401), resolve_provider(settings, env))
