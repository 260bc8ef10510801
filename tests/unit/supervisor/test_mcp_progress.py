"""The retries of a long MCP call."""

import anyio
import pytest

from yak.supervisor.mcp.progress import ProgressReporter
from yak.wire.errors import ErrorCode, YakError

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("attempt_seconds", "expected_attempt_count"), [(600, 7), (5, 4)])
async def test_each_outage_has_its_own_retry_period(monkeypatch, attempt_seconds, expected_attempt_count):
    attempt_count = 0
    monkeypatch.setattr(anyio, "current_time", lambda: attempt_count * attempt_seconds)
    monkeypatch.setattr("yak.supervisor.mcp.progress._RETRY_DELAY_SECONDS", 0)

    async def fail_after_waiting():
        nonlocal attempt_count
        attempt_count += 1
        raise YakError(ErrorCode.UNAVAILABLE, "The host has stopped.")

    with pytest.raises(YakError):
        await ProgressReporter(None, timeout_seconds=4000).retry_while_unavailable(fail_after_waiting)
    assert attempt_count == expected_attempt_count
