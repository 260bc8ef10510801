"""Creates the backend, leases a runtime slot for it, and replaces it when the settings change."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal

from yak.actors.backends.base import Backend
from yak.actors.backends.registry import create_backend, needs_runtime
from yak.wire.protocol.frames import RuntimeStateChanged
from yak.wire.settings import ActorConfig

log = logging.getLogger(__name__)


class BackendManager:
    """Shares one backend among concurrent users. Sends each change of its runtime slot through `send_frame`."""

    def __init__(self, config: ActorConfig, send_frame: Callable[[RuntimeStateChanged], None]) -> None:
        self._latest_config = config
        self._backend_config = config
        self._backend = create_backend(config)
        self._send_frame = send_frame
        self._user_count = 0
        self._runtime_use_count = 0
        self._slot_state: Literal["none", "requested", "granted"] = "none"
        self._slot_granted = asyncio.Event()
        self._backend_unused = asyncio.Event()
        self._backend_unused.set()
        self._replacement_lock = asyncio.Lock()
        self._prestart_task: asyncio.Task[None] | None = None

    @property
    def is_outdated(self) -> bool:
        """Whether the backend must be replaced before another turn starts."""
        if self._backend_config is self._latest_config:
            return False
        return _get_backend_settings(self._backend_config) != _get_backend_settings(self._latest_config)

    @property
    def uses_model(self) -> bool:
        """Whether a model may run a turn: on the current backend, or on the one that the latest settings choose."""
        return self._backend.needs_runtime or needs_runtime(self._latest_config.settings.backend)

    @property
    def backend_config(self) -> ActorConfig:
        """The configuration that the current backend was created with."""
        return self._backend_config

    def apply_config(self, config: ActorConfig) -> None:
        """Use `config` from the next `acquire_backend` on."""
        self._latest_config = config

    @asynccontextmanager
    async def acquire_backend(self, *, needs_slot: bool = True, is_reentrant: bool = False) -> AsyncIterator[Backend]:
        """Yield an up-to-date backend. With `needs_slot`, first wait until the supervisor grants a runtime slot.

        A caller that may be part of a running turn sets `is_reentrant`: it shares the backend that is in use, even
        an outdated one, because waiting for the other users would deadlock.
        """
        if is_reentrant and self._user_count:
            self._add_user()
        else:
            async with self._replacement_lock:
                if self._needs_replacement(is_reentrant=is_reentrant):
                    await self._replace_backend()
                elif not (self._user_count or is_reentrant) and self._needs_new_runtime():
                    await self.close()
                self._add_user()
        try:
            if needs_slot and self._backend.needs_runtime:
                await self._wait_for_slot()
                self._runtime_use_count += 1
            yield self._backend
        finally:
            self._user_count -= 1
            self._release_slot_if_unused()

    def prestart_runtime(self) -> None:
        """Spawn the runtime before returning, in the slot that the supervisor reserved at launch. Call it first."""
        self._slot_state = "granted"
        self._slot_granted.set()
        self._prestart_task = asyncio.create_task(self._run_prestart(), eager_start=True)

    def grant_slot(self) -> None:
        """Handle the supervisor's grant of a runtime slot."""
        self._slot_state = "granted"
        self._slot_granted.set()
        self._release_slot_if_unused()

    async def evict_runtime(self) -> None:
        """Stop the runtime. The supervisor evicts only an idle one, and grants nothing until it receives `gone`."""
        await self.close()
        self._send_frame(RuntimeStateChanged("gone"))

    async def close(self) -> None:
        """End the backend's processes. The backend can be acquired again."""
        self._runtime_use_count = 0
        if self._prestart_task and self._prestart_task.cancel():
            await asyncio.wait([self._prestart_task])
        await self._backend.close()

    async def _run_prestart(self) -> None:
        async with self.acquire_backend(needs_slot=False) as backend:
            try:
                await backend.prestart_runtime()
            except Exception as error:  # The turn gets the same error, or tries again if it comes later.
                log.info("The runtime did not start ahead of its turn: %s", error)

    def _needs_new_runtime(self) -> bool:
        limit = self._backend.max_runtime_use_count
        return (limit is not None and self._runtime_use_count >= limit) or self._backend.is_runtime_deleted()

    def _needs_replacement(self, *, is_reentrant: bool) -> bool:
        if self._user_count:
            return self.is_outdated and not is_reentrant
        # `turn_timeout` only tunes a backend's own timeouts, which is no reason to make a question wait for an edit.
        has_new_timeout = self._backend_config.settings.turn_timeout != self._latest_config.settings.turn_timeout
        return self.is_outdated or has_new_timeout

    async def _replace_backend(self) -> None:
        await self._backend_unused.wait()
        await self.close()
        if self._backend.needs_runtime and not needs_runtime(self._latest_config.settings.backend):
            self._send_frame(RuntimeStateChanged("gone"))
        self._backend = create_backend(self._latest_config)
        self._backend_config = self._latest_config

    def _add_user(self) -> None:
        self._user_count += 1
        self._backend_unused.clear()

    async def _wait_for_slot(self) -> None:
        if self._slot_state == "none":
            self._slot_state = "requested"
            self._send_frame(RuntimeStateChanged("wanted"))
        await self._slot_granted.wait()

    def _release_slot_if_unused(self) -> None:
        if self._user_count:
            return
        self._backend_unused.set()
        if self._slot_state == "granted":
            self._slot_state = "none"
            self._slot_granted.clear()
            self._send_frame(RuntimeStateChanged("idle"))


def _get_backend_settings(config: ActorConfig) -> tuple[object, ...]:
    """Return the settings that a backend is created with. A change to any other needs no new runtime."""
    settings = config.settings
    return (
        config.model,
        config.credentials_revision,
        settings.backend,
        settings.agent_command,
        settings.persona,
        settings.trust,
        settings.pass_env,
        settings.sandbox,
    )
