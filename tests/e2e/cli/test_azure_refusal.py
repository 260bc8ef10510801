"""Azure without a key is refused. `COPILOT_CLI_PATH` names a stand-in, so that no test here can start a runtime."""

import pytest

from tests.support.host import create_repository, find_free_port

pytestmark = pytest.mark.usefixtures("disable_fork_server")

REFUSAL = "An Azure provider needs a key"


@pytest.fixture
def guarded_host(unstarted_host, tmp_path):
    """Yield an unstarted host whose runtime only creates a marker file. Afterwards, assert that it never ran."""
    stand_in = tmp_path / "runtime"
    stand_in.write_text('#!/bin/sh\ntouch "$0.started"\n')
    stand_in.chmod(0o755)
    unstarted_host.env |= {"COPILOT_CLI_PATH": str(stand_in), "EMPTY_KEY": "", "REAL_KEY": "key"}
    yield unstarted_host
    assert not stand_in.with_suffix(".started").exists()


def assert_refused(host, program, *arguments):
    result = host.run_program(program, *arguments, expect=None)
    assert result.returncode != 0
    assert REFUSAL in result.stdout + result.stderr


def test_environment_is_refused_by_start_and_doctor(guarded_host):
    guarded_host.env |= {
        "COPILOT_PROVIDER_TYPE": "azure",
        "COPILOT_PROVIDER_BASE_URL": f"http://127.0.0.1:{find_free_port()}",
        "COPILOT_PROVIDER_API_KEY": "",
        "COPILOT_MODEL": "m",
    }
    assert_refused(guarded_host, "yakd", "start", "--background")
    assert_refused(guarded_host, "yakctl", "doctor")
    del guarded_host.env["COPILOT_PROVIDER_BASE_URL"]
    assert_refused(guarded_host, "yakctl", "doctor")


def test_flags_and_inherited_settings_are_refused_and_not_saved(guarded_host, tmp_path):
    flags = ("--provider-url", f"http://127.0.0.1:{find_free_port()}", "--provider-type", "azure", "--model", "m")
    assert_refused(guarded_host, "yakd", "start", "--background", *flags)
    guarded_host.start(*flags, "--provider-key-env", "REAL_KEY")
    workspace = str(create_repository(tmp_path / "shop"))
    assert_refused(guarded_host, "yakctl", "add", workspace, "--provider-key-env", "ABSENT_KEY")
    assert guarded_host.run_yakctl_json("list") == []
    guarded_host.run_program("yakctl", "add", workspace, "--backend", "echo", "--provider-key-env", "EMPTY_KEY")
    assert_refused(guarded_host, "yakctl", "set", "shop", "--backend", "copilot")
    assert guarded_host.run_yakctl_json("list")[0]["settings"]["backend"] == "echo"
