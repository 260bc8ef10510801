"""Learns the context size from the provider's model list and from overflow errors."""

import asyncio
import logging
import os
import time
from contextlib import suppress

from msgspec.structs import replace

from yak.actors.backends.context_window.size_store import (
    SizeRecord,
    get_context_size,
    read_size_record,
    write_size_record,
)
from yak.wire.errors import YakError
from yak.wire.providers.client import ProviderClient
from yak.wire.providers.model_list import ProviderModel, fetch_models, find_model
from yak.wire.providers.provider import Provider, resolve_provider
from yak.wire.providers.urls import is_local_url
from yak.wire.settings import KEY_COMMAND_VARIABLE, ActorConfig

log = logging.getLogger(__name__)

_MAX_WAIT_SECONDS = 0.25
_PROBE_TIMEOUT_SECONDS = 3
_PROBE_INTERVAL_SECONDS = 600
_ON_DEMAND_OWNERS = ("library", "organization_owner")
"""Ollama and LM Studio, which list a size only after a request has loaded the model."""


class ContextSizeTracker:
    """Keeps the stored context size of one agent up to date. A failed probe is only logged."""

    def __init__(self, config: ActorConfig) -> None:
        self.config = config
        self._probe_task: asyncio.Task[None] | None = None
        self._next_probe_time = 0.0
        self._lists_size = False

    def get_size(self) -> int | None:
        """Return the context size in tokens, or None if it is unknown."""
        return get_context_size(self.config)

    def record_overflow(self, context_size: int) -> None:
        """Store the `context_size` that an overflow error states or implies."""
        record = read_size_record(self.config)
        write_size_record(self.config, replace(record, overflow_size=context_size, overflow_time=time.time()))

    def clear_overflow(self) -> None:
        """Forget the size from an overflow error, because the provider has accepted a larger request."""
        write_size_record(self.config, replace(read_size_record(self.config), overflow_size=None))

    async def refresh_size(self) -> None:
        """Start a probe if one is due. Wait briefly for it if the server is local: a hosted one reports an overflow."""
        model = self.config.model
        is_running = self._probe_task and not self._probe_task.done()
        if not model.provider_url or model.context_size or is_running or time.monotonic() < self._next_probe_time:
            return
        is_local = is_local_url(model.provider_url)
        self._probe_task = asyncio.create_task(self._probe_provider(is_local=is_local))
        if is_local:
            await asyncio.wait([self._probe_task], timeout=_MAX_WAIT_SECONDS)

    async def _probe_provider(self, *, is_local: bool) -> None:
        try:
            model = await asyncio.to_thread(self._fetch_model)
            self._lists_size |= bool(model and (model.context_size or model.owner in _ON_DEMAND_OWNERS))
            record = read_size_record(self.config)
            if model and model.context_size and model.context_size != record.listed_size:
                write_size_record(self.config, SizeRecord(record.settings_digest, model.context_size))
        except (YakError, OSError) as error:
            log.debug("The provider listed no context size: %s", error)
        # A local server can be restarted with another size at any time.
        if not (is_local and self._lists_size) or self.config.model.provider_key_env == KEY_COMMAND_VARIABLE:
            self._next_probe_time = time.monotonic() + _PROBE_INTERVAL_SECONDS

    def _fetch_model(self) -> ProviderModel | None:
        provider = resolve_provider(self.config.model, os.environ)
        if not provider or provider.type == "azure":  # Azure lists no sizes
            return None
        with ProviderClient(provider, _PROBE_TIMEOUT_SECONDS) as client:
            model = None
            with suppress(YakError):
                model = find_model(fetch_models(client), provider.wire_model or "")
            if model and (model.context_size or model.owner in _ON_DEMAND_OWNERS):
                return model
            return _fetch_llama_properties(client, provider) if is_local_url(provider.base_url) else None


def _fetch_llama_properties(client: ProviderClient, provider: Provider) -> ProviderModel | None:
    """Return the size of one slot of a llama.cpp server, whose older releases omit it from the model list."""
    match client.fetch_json(f"{provider.base_url.removesuffix('/v1')}/props"):
        case {"default_generation_settings": {"n_ctx": int(context_size)}} if context_size > 0:
            return ProviderModel(provider.wire_model or "", context_size)
    return None
