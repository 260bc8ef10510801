"""`ControlClient` against a host that has another build, is suspended, or has stopped."""

import pytest

from yak.cli.client import connection
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.control import GetStatus, HostStatus, ListAgents
from yak.wire.state.paths import HostPaths


@pytest.fixture
def client(module_host):
    with connection.ControlClient(HostPaths.locate(None, None, module_host.env)) as client:
        yield client


def test_client_of_another_build_gets_the_status_but_other_calls_require_a_restart(module_host, client, monkeypatch):
    monkeypatch.setattr(connection, "BUILD_ID", "0.0.0+another")
    assert client.call(GetStatus(), HostStatus).pid == module_host.process.pid
    with pytest.raises(YakError, match="host is up to date, so start this program again"):
        client.call(ListAgents(), list)


def test_call_to_a_suspended_host_times_out(module_host, client, monkeypatch):
    client.call(GetStatus(), HostStatus)
    monkeypatch.setattr(connection, "_PING_INTERVAL_MS", 10)
    module_host.process.suspend()
    try:
        with pytest.raises(YakError, match="does not answer") as exception_info:
            client.call(GetStatus(), HostStatus)
    finally:
        module_host.process.resume()
    assert exception_info.value.error_code is ErrorCode.UNAVAILABLE


def test_call_to_a_host_that_stopped_after_connecting_fails_immediately(host, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_MISSED_PINGS", 1000)
    with connection.ControlClient(HostPaths.locate(None, None, host.env)) as client:
        host.run_program("yakd", "stop")
        with pytest.raises(connection.HostUnavailableError, match="stopped before it had answered"):
            client.call(GetStatus(), HostStatus)
