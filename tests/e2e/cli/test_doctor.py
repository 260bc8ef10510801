"""`yakctl doctor`."""

import json
import socket

from tests.support.host import find_free_port


def run_doctor(host, *, expect):
    """Assert that `yakctl doctor` exits with `expect`, and return its diagnostics by name."""
    return {check["name"]: check for check in host.run_yakctl_json("doctor", expect=expect)["checks"]}


def test_doctor_validates_the_api_key_and_sends_it_to_no_other_provider(unstarted_host, model):
    model.api_key = "right"
    unstarted_host.env |= model.env | {"COPILOT_PROVIDER_API_KEY": "wrong"}
    assert "valid key" in run_doctor(unstarted_host, expect=1)["model"]["detail"]
    unstarted_host.env["COPILOT_PROVIDER_API_KEY"] = "right"
    assert list(run_doctor(unstarted_host, expect=0)) == ["runtime", "model", "git", "port"]

    unstarted_host.start()
    model.api_key = None
    unstarted_host.env |= {
        "COPILOT_PROVIDER_BASE_URL": f"http://127.0.0.1:{find_free_port()}",
        "COPILOT_PROVIDER_API_KEY": "new",
    }
    assert "differ" in run_doctor(unstarted_host, expect=1)["host"]["detail"]
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer right"}


def test_doctor_reports_each_missing_dependency_with_a_hint(unstarted_host):
    unstarted_host.env |= {
        "PATH": str(unstarted_host.root),
        "COPILOT_CLI_PATH": "/no/runtime",
        "COPILOT_PROVIDER_BASE_URL": f"http://127.0.0.1:{find_free_port()}",
        "COPILOT_MODEL": "m",
    }
    with socket.create_server(("127.0.0.1", unstarted_host.port)):
        results_by_name = run_doctor(unstarted_host, expect=1)
    expected_hints = {"runtime": "COPILOT_CLI_PATH", "model": "Start that", "git": "Install", "port": "--port"}
    for name, hint in expected_hints.items():
        assert not results_by_name[name]["ok"]
        assert hint in results_by_name[name]["detail"]


def test_doctor_reports_no_model_without_a_login_or_provider(unstarted_host, copilot_runtime_path):
    unstarted_host.env["COPILOT_CLI_PATH"] = str(copilot_runtime_path)
    assert run_doctor(unstarted_host, expect=1)["model"]["detail"].startswith("No model is set up.")


def test_doctor_names_the_config_keys_that_have_no_effect(unstarted_host):
    config = unstarted_host.root / "host.json"
    agent = {"id": "app", "workspacePath": "/work/app", "backend": "echo", "readOnly": True}
    config.write_text(json.dumps({"policy": "ask", "agents": [agent]}))
    checks = unstarted_host.run_yakctl_json("doctor", "--config", config, expect=None)["checks"]
    (detail,) = [check["detail"] for check in checks if check["name"] == "config"]
    assert "policy" in detail
    assert "readOnly of app" in detail
