"""The saved default model, and the stored keys."""

import pytest

from yak.wire.errors import YakError
from yak.wire.providers.credentials import store_key
from yak.wire.providers.default_model import select_default_model
from yak.wire.providers.provider import require_azure_key, resolve_provider
from yak.wire.settings import ModelSettings
from yak.wire.state.paths import CREDENTIALS_FILE_VARIABLE

SAVED = ModelSettings(model="saved", provider_url="https://a.test/v1")


@pytest.fixture
def env(tmp_path):
    return {CREDENTIALS_FILE_VARIABLE: str(tmp_path / "credentials.json")}


def test_model_name_never_moves_to_another_provider():
    assert select_default_model(ModelSettings(model="copilot-model"), SAVED) == SAVED
    other = ModelSettings(provider_url="https://b.test")
    assert select_default_model(other, SAVED) == other
    assert select_default_model(ModelSettings(model="m", provider_url=SAVED.provider_url), SAVED).model == "m"
    assert select_default_model(ModelSettings(model="m"), ModelSettings(model="saved")).model == "m"


@pytest.mark.parametrize(
    ("url", "expected_key"),
    [
        ("https://a.test/v1/", "typed"),
        ("https://a.test", "typed"),
        ("http://a.test/v1", None),
        ("https://a.test:8443/v1", None),
        ("https://a.test.b.test/v1", None),
        ("https://a.test/tenant/v1", None),
    ],
)
def test_stored_key_is_bound_to_its_url(env, url, expected_key):
    store_key("https://a.test/v1", "typed", env)
    assert resolve_provider(ModelSettings(provider_url=url), env).credential == expected_key


def test_key_variable_overrides_the_stored_key(env):
    store_key(SAVED.provider_url, "typed", env)
    settings = ModelSettings(provider_url=SAVED.provider_url, provider_key_env="KEY")
    assert resolve_provider(settings, env | {"KEY": "exported"}).credential == "exported"


def test_azure_is_refused_once_its_stored_key_is_removed(env):
    settings = ModelSettings(provider_url="https://a.test", provider_type="azure")
    store_key(settings.provider_url, "typed", env)
    assert resolve_provider(settings, env).credential == "typed"
    store_key(settings.provider_url, None, env)
    with pytest.raises(YakError, match="needs a key"):
        require_azure_key(settings, env)


def test_malformed_key_file_is_named_and_not_overwritten(env, tmp_path):
    (tmp_path / "credentials.json").write_text('{"https://a.test": "hush')
    with pytest.raises(YakError, match=r"credentials\.json cannot be read") as error:
        store_key("https://b.test", "typed", env)
    assert "hush" not in error.value.message
    assert (tmp_path / "credentials.json").read_text().endswith("hush")
