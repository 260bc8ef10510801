"""A runtime that never answers costs its callers one timeout."""

import asyncio

import pytest

from yak.actors.backends.copilot import backend, process
from yak.wire.errors import YakError

pytestmark = pytest.mark.anyio


async def test_turn_shares_the_failure_of_a_hung_prestart_and_the_next_one_tries_again(agent, monkeypatch):
    executable = agent.root / "runtime"
    executable.write_text("#!/bin/sh\nexec sleep 543\n")
    executable.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(backend, "find_cached_runtime", lambda: executable)
        patch.setattr(process, "_START_TIMEOUT_SECONDS", 0.2)
        errors = await asyncio.gather(agent.backend.prestart_runtime(), agent.backend.warm_up(), return_exceptions=True)
    assert isinstance(errors[0], YakError)
    assert "it did not answer" in errors[0].message
    assert errors[1] is errors[0]
    await agent.backend.warm_up()
    assert await agent.backend.runtime.check_health()
