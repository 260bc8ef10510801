"""The lookup of programs, and the installation of their adapters. A script replaces npm, except in one test."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest

from tests.support.agent_programs import build_agent_environment, require_npm
from tests.support.host import build_isolated_environment, wait_until
from yak.wire.backends import adapters
from yak.wire.backends.capabilities import BACKENDS
from yak.wire.backends.diagnosis import check_program, suggest_installed_backends
from yak.wire.backends.launch import prepare_launch
from yak.wire.backends.programs import PROGRAMS, format_version
from yak.wire.errors import YakError
from yak.wire.settings import BackendName

CLAUDE = PROGRAMS["claude"]
ENTRY_DIRECTORY = f"node_modules/{CLAUDE.adapter_package}/dist"
INSTALL_SCRIPT = f"mkdir -p {ENTRY_DIRECTORY}; echo complete > {ENTRY_DIRECTORY}/index.js"


def write_program(directory, name, script):
    (directory / name).write_text(f"#!/bin/sh\nPATH=/bin:/usr/bin\n{script}\n")
    (directory / name).chmod(0o755)


@pytest.fixture
def env(tmp_path, monkeypatch):
    """Return an environment with an empty cache, whose PATH has only a current `claude` and `node`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_program(tmp_path, "claude", f"echo '{format_version(CLAUDE.minimum_version)} (Claude Code)'")
    write_program(tmp_path, "node", "echo v26.0.0")
    return build_isolated_environment(tmp_path / "home") | {"PATH": str(tmp_path)}


def test_every_backend_is_declared():
    assert tuple(BACKENDS) == get_args(BackendName)


@pytest.mark.parametrize("backend", PROGRAMS)
def test_lock_file_pins_the_declared_adapter(backend):
    program = PROGRAMS[backend]
    packages = json.loads((adapters.LOCKS_DIRECTORY / backend / "package-lock.json").read_text())["packages"]
    assert packages.pop("")["dependencies"] == {program.adapter_package: program.adapter_version}
    assert all("integrity" in package and "resolved" not in package for package in packages.values())


@pytest.mark.parametrize("backend", PROGRAMS)
def test_real_adapter_is_installed_without_its_bundled_program(backend, tmp_path, monkeypatch):
    require_npm()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = PROGRAMS[backend]
    env = {name: value for name, value in os.environ.items() if name != program.adapter_variable}
    script = adapters.ensure_adapter(program, env, lambda _: None)
    manifest = json.loads((script.parents[1] / "package.json").read_text())
    minimum_version = manifest.get("minimumClaudeCodeVersion") or manifest["minimumCodexVersion"]
    assert (manifest["version"], minimum_version) == (program.adapter_version, format_version(program.minimum_version))
    assert max(path.stat().st_size for path in tmp_path.rglob("*")) < 30_000_000


@pytest.mark.parametrize("backend", PROGRAMS)
def test_real_program_is_described(backend, tmp_path):
    env = build_agent_environment(backend, tmp_path, "http://127.0.0.1:1")
    program = PROGRAMS[backend]
    assert f" at {env[program.path_variable]}." in check_program(program, env)
    assert prepare_launch(backend, env).env == {program.path_variable: env[program.path_variable]}


def test_concurrent_callers_install_once_without_scripts(env, tmp_path):
    write_program(tmp_path, "npm", f'echo "$@" >> {tmp_path}/calls; {INSTALL_SCRIPT}')
    lines = []
    with ThreadPoolExecutor(4) as threads:
        launches = list(threads.map(lambda _: prepare_launch("claude", env, lines.append), range(4)))
    expected_command = [str(tmp_path / "node"), str(adapters.find_adapter(CLAUDE, env))]
    assert [launch.command for launch in launches] == [expected_command] * 4
    [arguments] = (tmp_path / "calls").read_text().splitlines()
    assert arguments.startswith("ci --ignore-scripts")
    assert CLAUDE.adapter_version in lines[0]
    prepare_launch("claude", env, pytest.fail)


def test_installation_of_a_killed_process_is_awaited_and_not_used(env, tmp_path):
    wait_script = f"touch {tmp_path}/started; until [ -e {tmp_path}/resume ]; do sleep 0.02; done"
    partial_script = INSTALL_SCRIPT.replace("complete", "partial")
    write_program(tmp_path, "npm", f"{partial_script}; {wait_script}; echo orphan >> {tmp_path}/calls")
    code = "import os; from yak.wire.backends.launch import prepare_launch; prepare_launch('claude', os.environ)"
    with subprocess.Popen([sys.executable, "-c", code], env=env | {"XDG_CACHE_HOME": f"{tmp_path}/cache"}) as process:
        wait_until((tmp_path / "started").exists)
        process.kill()
    assert adapters.find_adapter(CLAUDE, env) is None
    (tmp_path / "npm").unlink()  # the orphan still reads it
    write_program(tmp_path, "npm", f"{INSTALL_SCRIPT}; echo second >> {tmp_path}/calls")
    script = adapters.ensure_adapter(CLAUDE, env, lambda _: (tmp_path / "resume").touch())
    assert script.read_text() == "complete\n"
    assert (tmp_path / "calls").read_text().split() == ["orphan", "second"]


@pytest.mark.parametrize(
    ("name", "script", "expected_message"),
    [
        ("claude", None, "Claude Code is not installed.*CLAUDE_CODE_EXECUTABLE"),
        ("claude", "echo 2.1.99", "is Claude Code 2.1.99, and yakd needs"),
        ("claude", "echo damaged >&2; exit 3", "printed no version .exit code 3, output 'damaged'"),
        ("node", None, "needs Node.js 22 or later, and `node` is not"),
        ("node", "echo v20.1.0", "node is 20.1.0"),
        ("npm", None, "npm is not on the host's PATH.*YAK_CLAUDE_ADAPTER"),
        (
            "npm",
            "printf 'npm error code ENOTFOUND\\nnpm error   at f' >&2; exit 1",
            ": code ENOTFOUND. Check the network",
        ),
        ("npm", "exit 0", "npm installed no entry script"),
    ],
)
def test_missing_prerequisite_is_named(env, tmp_path, name, script, expected_message):
    (tmp_path / name).unlink(missing_ok=True)
    if script:
        write_program(tmp_path, name, script)
    with pytest.raises(YakError, match=expected_message):
        prepare_launch("claude", env)
    assert adapters.find_adapter(CLAUDE, env) is None


@pytest.mark.parametrize("variable", [CLAUDE.path_variable, CLAUDE.adapter_variable])
def test_invalid_variable_is_refused(env, variable):
    with pytest.raises(YakError, match=f"{variable} is '/no/such'"):
        prepare_launch("claude", env | {variable: "/no/such"})


def test_program_in_the_current_directory_is_not_selected(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "`yakctl set app --backend claude`" in suggest_installed_backends("app", env)
    assert suggest_installed_backends("app", env | {"PATH": ".::/no/such"}) == ""


def test_partly_deleted_adapter_is_installed_again(env, tmp_path):
    write_program(tmp_path, "npm", f"{INSTALL_SCRIPT}; echo complete > {ENTRY_DIRECTORY}/library.js")
    library_path = adapters.ensure_adapter(CLAUDE, env, lambda _: None).with_name("library.js")
    library_path.unlink()
    assert adapters.find_adapter(CLAUDE, env) is None
    adapters.ensure_adapter(CLAUDE, env, lambda _: None)
    assert library_path.read_text() == "complete\n"
