import pytest

from tests.support.host import HostProcess


@pytest.fixture(scope="session")
def echo_host(tmp_path_factory):
    """Yield a shared host with the agent `echo`. Tests must not change that agent's settings."""
    host = HostProcess(tmp_path_factory.mktemp("gateway")).start()
    skill = "---\nname: release\ndescription: Cuts a release.\n---\nTag it.\n"
    files = {"README.md": "# Echo Chamber\n\nSays it back.\n", "skills/release/SKILL.md": skill}
    try:
        host.add_agent("echo", "--backend", "echo", "--persona", "hidden-persona", files=files)
        yield host
    finally:
        host.close()
