"""Fixtures for the CLI tests."""

import pytest

from tests.support.host import HostProcess


@pytest.fixture(scope="module")
def module_host(tmp_path_factory):
    """Provide a started host without a model, shared by the tests of one module."""
    host = HostProcess(tmp_path_factory.mktemp("cli"))
    try:
        yield host.start()
    finally:
        host.close()
