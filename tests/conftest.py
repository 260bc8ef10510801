import os
import signal
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.agent import AgentClient
from tests.support.fork_server import ForkServer
from tests.support.host import BIN_DIRECTORY, HostProcess
from tests.support.model_server import FakeModelServer
from tests.support.python_checks import create_bare_interpreter
from tests.support.zygote_launcher import patch_launcher
from yak.actors.backends.copilot.sdk.download import ensure_runtime
from yak.actors.redaction.redactor import Redactor, install_redactor

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # a2a-sdk warns on import otherwise
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# `pytest &` in a script and `nohup pytest` ignore these signals, and so would every process that a test sends them to.
for signal_number, default_handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
    if signal.getsignal(signal_number) is signal.SIG_IGN:
        signal.signal(signal_number, default_handler)


@pytest.fixture(scope="session")
def bytecode_directory(tmp_path_factory):
    """Return this worker's cache for Python checks. Each agent would otherwise compile the libraries again."""
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture(scope="session", autouse=True)
def share_startup_costs(bytecode_directory):
    """Give every host of this worker the same fork servers and bytecode cache."""
    HostProcess.bytecode_directory = bytecode_directory
    with closing(ForkServer()) as HostProcess.fork_server, patch_launcher(HostProcess.fork_server.zygote_socket):
        yield


@pytest.fixture(scope="session", autouse=True)
def use_bare_interpreter(tmp_path_factory):
    """Make `python3` on `PATH` an interpreter without packages, so that no test depends on the machine's own.

    A project's checks then use unittest, which starts five times as fast as pytest, and no version manager's shim.
    """
    bin_directory = create_bare_interpreter(tmp_path_factory.mktemp("interpreter"))
    own_directory = str(BIN_DIRECTORY)  # the host removes it from the `PATH` of a project's commands
    directories = [own_directory, str(bin_directory), *os.get_exec_path()]
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys(directories))


@pytest.fixture
def disable_fork_server(monkeypatch):
    """Start a new interpreter for each command and host, for a test of how they start."""
    monkeypatch.setattr(HostProcess, "fork_server", None)


@pytest.fixture(autouse=True)
def reset_redactor():
    """Replace the process-wide redactor, which would keep the secrets of the previous test."""
    install_redactor(Redactor())


@pytest.fixture
def anyio_backend():
    """Return the event loop of an async test that has no `event_loops` marker."""
    return "asyncio"


@pytest.fixture
def unstarted_host(tmp_path):
    """Yield a host that the test starts itself."""
    host = HostProcess(tmp_path)
    yield host
    host.close()


@pytest.fixture
def host(unstarted_host):
    return unstarted_host.start()


@pytest.fixture(scope="session")
def copilot_runtime_path():
    """Return the path of the real Copilot runtime, downloaded if necessary."""
    return ensure_runtime()


@pytest.fixture
def model():
    with FakeModelServer() as scripted:
        yield scripted


@pytest.fixture
def copilot_host(tmp_path, copilot_runtime_path, model):
    """Yield a started host whose agents run the real runtime against `model`."""
    host = HostProcess(tmp_path, COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
    try:
        yield host.start()
    finally:
        host.close()


@pytest.fixture(scope="session")
def shared_host(tmp_path_factory, copilot_runtime_path):
    with FakeModelServer() as model:
        host = HostProcess(tmp_path_factory.mktemp("shared"), COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
        try:
            yield host.start("--max-awake", "3", "--idle-timeout", "30"), model
        finally:
            host.close()


@pytest.fixture
def create_agent(shared_host):
    """Return a function that adds an agent to the shared host, from the flags of `yakctl add` and `files`."""
    return partial(AgentClient, *shared_host)


def pytest_generate_tests(metafunc):
    """Run an async test once on each event loop that its `event_loops` marker names."""
    marker = metafunc.definition.get_closest_marker("event_loops")
    if marker and "anyio_backend" in metafunc.fixturenames:
        metafunc.parametrize("anyio_backend", marker.args)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test with the name of its top-level directory, so that `-m unit` selects it."""
    for item in items:
        item.add_marker(item.path.relative_to(Path(__file__).parent).parts[0])
