"""When `BackendManager` starts a runtime ahead of its turn, and when it restarts one."""

import asyncio

import pytest

from yak.actors.backends import manager
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.frames import RuntimeStateChanged
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings

pytestmark = pytest.mark.anyio


class RecordingBackend:
    needs_runtime = True
    max_runtime_use_count = None

    def __init__(self):
        self.calls = []
        self.start_result = asyncio.Future()

    def is_runtime_deleted(self):
        return False

    async def prestart_runtime(self):
        self.calls.append("prestart")
        await self.start_result

    async def close(self):
        self.calls.append("close")


@pytest.fixture
async def backend(monkeypatch):
    instance = RecordingBackend()
    monkeypatch.setattr(manager, "create_backend", lambda _: instance)
    return instance


@pytest.fixture
def sent_states():
    return []


@pytest.fixture
def backend_manager(tmp_path, backend, sent_states):
    def grant_requested_slot(frame):
        sent_states.append(frame.state)
        if frame == RuntimeStateChanged("wanted"):
            instance.grant_slot()

    config = ActorConfig("app", str(tmp_path), str(tmp_path), AgentSettings(), ModelSettings())
    instance = manager.BackendManager(config, grant_requested_slot)
    return instance


@pytest.mark.parametrize(("use_limit", "expected_calls"), [(3, ["close"]), (None, [])])
async def test_runtime_is_restarted_at_the_limit_of_its_backend(backend_manager, backend, use_limit, expected_calls):
    backend.max_runtime_use_count = use_limit
    for _ in range(4):
        async with backend_manager.acquire_backend():
            pass
    assert backend.calls == expected_calls


async def test_turn_shares_the_reserved_slot_and_outlasts_a_failed_prestart(backend_manager, backend, sent_states):
    backend_manager.prestart_runtime()
    assert backend.calls == ["prestart"]
    async with backend_manager.acquire_backend():
        backend.start_result.set_exception(YakError(ErrorCode.UNAVAILABLE, "It did not start."))
        await asyncio.sleep(0)
        assert sent_states == []
    assert sent_states == ["idle"]


async def test_close_cancels_a_prestart(backend_manager, backend, sent_states):
    backend_manager.prestart_runtime()
    await backend_manager.close()
    assert backend.start_result.cancelled()
    assert (backend.calls, sent_states) == (["prestart", "close"], ["idle"])
