"""Each official A2A client runs one scenario on each binding in its own process, and prints what it observes."""

import json
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.host import HostProcess
from tests.support.model_server import Barrier, FakeModelServer, TextReply, call_shell
from tests.support.packages import install_node_package, install_python_package, run_command

SCRIPT_DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def python_1():
    return [sys.executable, SCRIPT_DIRECTORY / "python_1.py"]


@pytest.fixture(scope="module")
def python_0_3():
    return [install_python_package("a2a-sdk==0.3.26") / "python", SCRIPT_DIRECTORY / "python_0_3.py"]


@pytest.fixture(scope="module")
def javascript(tmp_path_factory):
    script = tmp_path_factory.mktemp("javascript") / "client.mjs"  # Node looks for packages beside the script.
    script.write_bytes((SCRIPT_DIRECTORY / "javascript.mjs").read_bytes())
    script.with_name("node_modules").symlink_to(install_node_package("@a2a-js/sdk@1.3.0"))
    return ["node", script]


@pytest.fixture(scope="module")
def host_with_ask_policy(tmp_path_factory, copilot_runtime_path):
    with FakeModelServer() as model:
        model.add_script("greet me", TextReply("Hello, ", "wörld."))
        model.add_script("take your time", Barrier())
        host = HostProcess(tmp_path_factory.mktemp("clients"), COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
        try:
            yield host, model, host.start().add_agent("shop", "--policy", "ask")
        finally:
            host.close()


@pytest.mark.parametrize("binding", ["HTTP+JSON", "JSONRPC"])
@pytest.mark.parametrize("client", ["python_1", "python_0_3", "javascript"])
def test_official_client_completes_scenario(request, host_with_ask_policy, client, binding):
    host, model, workspace = host_with_ask_policy
    approval_prompt = f"file-{uuid.uuid4().hex}"
    model.add_script(approval_prompt, call_shell(f"echo ran >> {approval_prompt}"), TextReply("Done."))
    observations = json.loads(
        run_command(
            *request.getfixturevalue(client), f"{host.url}/agents/shop/", binding, approval_prompt, env=host.env
        )
    )
    assert observations.pop("card") == ["shop", "ask"]
    assert {
        step: (state.removeprefix("TASK_STATE_").lower().replace("_", "-"), detail)
        for step, (state, detail) in observations.items()
    } == {
        "send": ("completed", "Hello, wörld."),
        "stream": ("completed", "Hello, wörld."),
        "get": ("completed", "Hello, wörld."),
        "pause": ("input-required", "approval"),
        "cancel": ("canceled", "not found"),
        "answer": ("completed", "Done."),
    }
    assert (workspace / approval_prompt).read_text() == "ran\n"
