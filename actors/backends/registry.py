"""Maps the name of a backend, as the `backend` setting gives it, to its factory. A new backend adds one entry."""

from collections.abc import Callable

from msgspec import Struct

from yak.actors.backends.base import Backend
from yak.actors.backends.echo import EchoBackend
from yak.wire.settings import ActorConfig
lazy from yak.actors.backends.acp.generic import create_generic_backend
lazy from yak.actors.backends.claude.profile import create_claude_backend
lazy from yak.actors.backends.codex.profile import create_codex_backend
lazy from yak.actors.backends.copilot.backend import CopilotBackend
lazy from yak.actors.backends.copilot.sdk.sdk_import import import_sdk

type BackendFactory = Callable[[ActorConfig], Backend]


class _Entry(Struct, frozen=True):
    load_factory: Callable[[], BackendFactory]
    needs_runtime: bool


def _load_copilot_backend() -> BackendFactory:
    import_sdk()
    return CopilotBackend


_ENTRIES = {
    "copilot": _Entry(_load_copilot_backend, needs_runtime=True),
    "claude": _Entry(lambda: create_claude_backend, needs_runtime=True),
    "codex": _Entry(lambda: create_codex_backend, needs_runtime=True),
    "acp": _Entry(lambda: create_generic_backend, needs_runtime=True),
    "echo": _Entry(lambda: lambda _config: EchoBackend(), needs_runtime=False),
}


def load_backend_factory(name: str) -> BackendFactory:
    """Import the backend called `name` and return its factory. Raise `KeyError` if there is no such backend."""
    return _ENTRIES[name].load_factory()


def create_backend(config: ActorConfig) -> Backend:
    """Return a new instance of the backend that `config` selects. No process starts until it is used."""
    return load_backend_factory(config.settings.backend)(config)


def needs_runtime(name: str) -> bool:
    """Return `Backend.needs_runtime` of the backend called `name`, without importing that backend."""
    return _ENTRIES[name].needs_runtime
