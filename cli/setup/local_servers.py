"""Finds the model servers that run on this machine."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from yak.wire.errors import YakError
from yak.wire.providers.model_list import ProviderModel, list_models
from yak.wire.settings import ModelSettings

_SERVER_NAMES = {
    "http://127.0.0.1:11434/v1": "Ollama",
    "http://127.0.0.1:1234/v1": "LM Studio",
    "http://127.0.0.1:8080/v1": "llama.cpp",
}
_TIMEOUT_SECONDS = 2


class LocalServer(NamedTuple):
    """A server that answered with a list of models."""

    name: str
    url: str
    models: list[ProviderModel]


def list_candidate_urls(env: Mapping[str, str]) -> list[str]:
    """Return the URLs in `YAK_LOCAL_MODEL_URLS` if it is set, and else the default ones of the known servers."""
    if (urls := env.get("YAK_LOCAL_MODEL_URLS")) is None:
        return list(_SERVER_NAMES)
    return urls.replace(";", " ").split()


def find_local_servers(urls: list[str]) -> list[LocalServer]:
    """Return the servers at `urls` that list their models without a key. Blocks."""
    with ThreadPoolExecutor() as threads:
        return [server for server in threads.map(_probe_server, urls) if server]


def _probe_server(url: str) -> LocalServer | None:
    try:
        models = list_models(ModelSettings(provider_url=url), {}, _TIMEOUT_SECONDS)
    except YakError:
        return None
    return LocalServer(_SERVER_NAMES.get(url, "Local server"), url, models)
