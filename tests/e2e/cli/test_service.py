"""The systemd unit and the launchd plist in docs/service.md."""

import plistlib
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.host import BIN_DIRECTORY, HostProcess, wait_until, write_files

SERVICE_PAGE = (Path(__file__).parents[3] / "docs/service.md").read_text()


def extract_code_block(language):
    return re.search(f"```{language}\n(.*?)```", SERVICE_PAGE, re.DOTALL)[1]


@pytest.fixture
def service_host(tmp_path):
    """Provide a host that is not started, with the files that the page assumes in its home directory."""
    host = HostProcess(tmp_path)
    home = Path(host.env["HOME"])
    write_files(home, {".config/yakd/env": extract_code_block("ini"), "Library/Logs/yakd.log": ""})
    (home / ".local").mkdir()
    (home / ".local/bin").symlink_to(BIN_DIRECTORY)
    yield host
    host.close()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_unit_is_valid(service_host, tmp_path):
    write_files(tmp_path, {"yakd.service": extract_code_block("systemd")})
    command = ["systemd-analyze", "verify", "--user", tmp_path / "yakd.service"]
    result = subprocess.run(
        command, env=service_host.env | {"XDG_RUNTIME_DIR": str(tmp_path)}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "yakd.service" not in result.stderr, result.stderr


def test_plist_command_runs_the_host_until_sigterm(service_host):
    command = plistlib.loads(extract_code_block("xml").encode())["ProgramArguments"]
    with subprocess.Popen(command, env=service_host.env) as service:
        try:
            wait_until(lambda: service_host.run_program("yakd", "status", expect=None).returncode == 0)
            assert f'"pid": {service.pid},' in service_host.run_program("yakd", "restart", "--json").stdout
            assert psutil.Process(service.pid).environ()["COPILOT_MODEL"] == "my-model"
            service_host.run_program("yakd", "start", expect=4)
        finally:
            service.terminate()
    assert service.returncode == 0
    assert (service_host.state_directory / "host.log").read_text()
    assert not Path(service_host.env["HOME"], "Library/Logs/yakd.log").read_text()
