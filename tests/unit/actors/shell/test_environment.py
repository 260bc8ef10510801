import os
import sys

import pytest

from yak.actors.shell.environment import build_shell_environment
from yak.wire.settings import ActorConfig, AgentSettings, ModelSettings
from yak.wire.system.processes import PROCESS_TAG_VARIABLE


@pytest.fixture
def build_environment(monkeypatch):
    def build(host_env, *pass_env, key=None):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {"PATH": "/usr/bin"} | host_env)
            settings = AgentSettings(pass_env=pass_env)
            config = ActorConfig("a", "/w", "/s", settings, ModelSettings(provider_key_env=key))
            return build_shell_environment(config)

    return build


def test_environment_contains_only_allowed_variables(build_environment):
    allowed = {
        "PATH": "/bin",
        "HOME": "/h",
        "LC_ALL": "C",
        PROCESS_TAG_VARIABLE: "h/a/1/",
        "YAK_PORT": "1",
        "https_proxy": "http://p:1",
    }
    disallowed = {"GH_TOKEN": "x", "SSH_AUTH_SOCK": "x", "VIRTUAL_ENV": "x", "HTTP_PROXY": "http://me:secret@p:1"}
    assert build_environment(allowed | disallowed) == allowed


def test_pass_env_adds_variables_except_the_provider_key(build_environment):
    env = build_environment({"DATABASE_URL": "d", "KEY": "k"}, "DATABASE_URL", "UNSET", "KEY", key="KEY")
    assert env == {"PATH": "/usr/bin", "DATABASE_URL": "d"}


def test_path_omits_yakds_venv_but_not_a_system_python(build_environment, monkeypatch, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "venv")
    path = f"{tmp_path}/venv/bin/:/usr/bin:{tmp_path}/link/bin"
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    assert build_environment({"PATH": path})["PATH"] == "/usr/bin"
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    assert build_environment({"PATH": path})["PATH"] == path
