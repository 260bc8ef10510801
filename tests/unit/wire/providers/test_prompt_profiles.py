import pytest

from yak.wire.providers.prompt_profiles import select_prompt_profile
from yak.wire.settings import ModelSettings

LOCAL_URL = "http://127.0.0.1:8080/v1"
HOSTED_URL = "https://models.example.com/v1"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (ModelSettings(), "full"),
        (ModelSettings("qwen3", HOSTED_URL), "full"),
        (ModelSettings("qwen3", HOSTED_URL, context_size=32_768), "compact"),
        (ModelSettings("qwen3", LOCAL_URL), "compact"),
        (ModelSettings("gpt-oss:20b", LOCAL_URL, context_size=131_072, prompt_profile="auto"), "compact"),
        (ModelSettings("team-default", LOCAL_URL, context_size=200_000), "full"),
        (ModelSettings("anthropic/claude-sonnet-4.5", LOCAL_URL), "full"),
        (ModelSettings("gpt-4o", LOCAL_URL, context_size=128_000), "full"),
        (ModelSettings("gpt-4o", LOCAL_URL, context_size=8192), "compact"),
        (ModelSettings("qwen3", LOCAL_URL, context_size=8192, prompt_profile="full"), "full"),
        (ModelSettings(prompt_profile="compact"), "compact"),
    ],
)
def test_profile_follows_the_setting_context_size_and_server(settings, expected):
    assert select_prompt_profile(settings) == expected


def test_profile_is_read_from_the_environment():
    assert ModelSettings.from_environment({"YAK_PROMPT_PROFILE": "compact"}).prompt_profile == "compact"
