import pytest

from yak.wire.errors import YakError
from yak.wire.settings import AgentSettings, ModelSettings

ENV = {
    "COPILOT_PROVIDER_BASE_URL": "https://one.example/v1",
    "COPILOT_PROVIDER_TYPE": "Anthropic",
    "COPILOT_PROVIDER_API_KEY": "secret",
    "REPOSITORY_AGENT_MODEL": "old",
}


def test_unset_model_settings_default_to_host_environment():
    settings = AgentSettings().with_defaults(ModelSettings.from_environment(ENV | {"COPILOT_MODEL": "new"}))
    assert settings == ModelSettings("new", "https://one.example/v1", "anthropic", "COPILOT_PROVIDER_API_KEY")


def test_different_provider_does_not_inherit_key():
    settings = AgentSettings(provider_url="https://two.example/v1").with_defaults(ModelSettings.from_environment(ENV))
    assert settings == ModelSettings("old", "https://two.example/v1")


def test_an_unknown_provider_type_names_the_variable():
    with pytest.raises(YakError, match="COPILOT_PROVIDER_TYPE is 'olama'"):
        ModelSettings.from_environment({"COPILOT_PROVIDER_TYPE": "olama"})


def test_settings_of_a_provider_are_inherited_only_with_its_url():
    host = ModelSettings(
        model="m",
        provider_url="https://one.example/v1",
        context_size=8192,
        provider_api="responses",
        reasoning_effort="high",
        prompt_profile="full",
    )
    assert AgentSettings().with_defaults(host) == host
    assert AgentSettings(prompt_profile="auto").with_defaults(host).prompt_profile == "auto"
    other = AgentSettings(provider_url="https://two.example/v1").with_defaults(host)
    assert other == ModelSettings("m", "https://two.example/v1", prompt_profile="full")
