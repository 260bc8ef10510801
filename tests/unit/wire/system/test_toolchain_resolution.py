import shutil

import pytest
from msgspec import json
from msgspec.structs import replace

from tests.support.host import write_files
from yak.wire.system.toolchain import Toolchain, capture_toolchain
from yak.wire.system.toolchain_resolution import relocate_to_worktree, resolve_toolchain

VENV_FILES = {"pyvenv.cfg": "", "bin/python": ""}
CONDA_FILES = {"conda-meta/history": "", "bin/python": ""}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Return a home directory with the projects `a` and `b`. It and two version managers are checkouts too."""
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {f"{name}/.git/HEAD": "" for name in (".", "a", "b", ".nvm", ".pyenv")})
    write_files(tmp_path, {".nvm/v1/bin/node": "", ".nvm/v2/bin/node": ""})
    return tmp_path


def capture_prefixes(directory, *prefixes, **variables):
    path = ":".join([*(f"{prefix}/bin" for prefix in prefixes), "/usr/bin"])
    env = {"PATH": path} | {name: str(value) for name, value in variables.items()}
    return replace(capture_toolchain(env, str(directory)), yakd_environment="")


def test_capture_keeps_only_allowed_values_that_can_be_stored():
    allowed = {"PATH": "bin:/usr/bin", "PYENV_VERSION": "3.12", "ASDF_NODEJS_VERSION": "20", "MISE_GO_VERSION": "1"}
    omitted = {"MISE_GITHUB_TOKEN": "x", "GOTOOLCHAIN": "https://me:x@a", "JAVA_HOME": "/missing", "CC": "\udcff"}
    omitted |= {"GIT_SSH_COMMAND": "sshpass -p x ssh", "PATH": "bin:/missing:/usr/bin:/usr/bin"}
    toolchain = capture_toolchain(allowed | omitted | {"SSH_AUTH_SOCK": "/socket"}, "/\udcff")
    assert (toolchain.variables, toolchain.git_variables) == (allowed, {"SSH_AUTH_SOCK": "/socket"})
    assert json.decode(json.encode(toolchain), type=Toolchain) == toolchain


def test_capture_resolves_the_session_link_of_fnm(home):
    (home / "fnm_multishells").mkdir()
    (home / "fnm_multishells/12_34").symlink_to(home / ".nvm/v1")
    assert capture_prefixes(home, home / "fnm_multishells/12_34").variables["PATH"] == f"{home}/.nvm/v1/bin:/usr/bin"


@pytest.mark.parametrize(
    ("location", "files", "directory", "expected_users"),
    [
        ("a/.venv", VENV_FILES, "a", "a"),
        ("a/.venv", VENV_FILES, "b", "a"),
        ("a/env", VENV_FILES, ".", "a"),
        ("plain/.venv", VENV_FILES, ".", ""),
        (".venv", VENV_FILES, ".", "ab"),
        (".pyenv/versions/tools", VENV_FILES, "b/src", "b"),
        ("conda/envs/one", CONDA_FILES, "a", "a"),
        ("conda/envs/one", CONDA_FILES, ".", "ab"),
        ("conda/envs/one", CONDA_FILES | {"lib/python3.15/site-packages/b.pth": "{home}/b/src\n"}, ".", "b"),
        ("conda", CONDA_FILES | {"condabin/conda": ""}, "a", "ab"),
    ],
)
def test_python_environment_applies_only_to_its_project(home, location, files, directory, expected_users):
    prefix = home / location
    write_files(prefix, {name: text.format(home=home) for name, text in files.items()})
    variable = "VIRTUAL_ENV" if "pyvenv.cfg" in files else "CONDA_PREFIX"
    toolchain = capture_prefixes(home / directory, prefix, home / ".nvm/v1", **{variable: prefix})
    for project in "ab":
        resolved = resolve_toolchain(toolchain, home / project)
        if project in expected_users:
            assert (resolved.variables, resolved.warnings) == (toolchain.variables, [])
        else:
            assert resolved.variables == {"PATH": f"{home}/.nvm/v1/bin:/usr/bin"}
            assert resolved.warnings[0].startswith(f"Not using {prefix}, which belongs to {home}/")


def test_another_projects_programs_are_replaced_by_the_registered_environment(home):
    write_files(home, {"a/bin/rails": ""})
    for project in "ab":
        write_files(home / project / ".venv", VENV_FILES)
    toolchain = capture_prefixes(
        home / "a", home / "a/.venv", home / "a", home / ".nvm/v1", GEM_HOME=home / "a/.venv/gems"
    )
    registered = capture_prefixes(home / "b", home / "b/.venv", home / ".nvm/v2")
    assert resolve_toolchain(toolchain, home / "b", [registered]).variables == {
        "PATH": f"{home}/b/.venv/bin:{home}/.nvm/v1/bin:/usr/bin",
        "VIRTUAL_ENV": f"{home}/b/.venv",
    }


def test_yakds_environment_is_used_only_by_the_project_that_contains_it(home):
    for project in "ab":
        write_files(home / project / ".venv", VENV_FILES)
    toolchain = capture_prefixes(home / "b", home / "a/.venv", home / "b/.venv", VIRTUAL_ENV=home / "a/.venv")
    toolchain = replace(toolchain, yakd_environment=str(home / "a/.venv"))
    resolved = resolve_toolchain(toolchain, home / "b")
    assert resolved.variables == {"PATH": f"{home}/b/.venv/bin:/usr/bin", "VIRTUAL_ENV": f"{home}/b/.venv"}
    assert resolved.warnings == []
    assert resolve_toolchain(toolchain, home / "a").variables["PATH"] == f"{home}/a/.venv/bin:/usr/bin"


def test_deleted_installation_is_reported_once_and_the_fallback_supplies_its_programs(home):
    toolchain = capture_prefixes(home / "a", home / ".nvm/v1", JAVA_HOME=home / ".nvm/v1")
    shutil.rmtree(home / ".nvm/v1")
    resolved = resolve_toolchain(toolchain, home / "a", [toolchain, capture_prefixes(home, home / ".nvm/v2")])
    assert resolved.variables == {"PATH": f"/usr/bin:{home}/.nvm/v2/bin"}
    assert resolved.warnings == [f"Not using {home}/.nvm/v1, which no longer exists"]


def test_worktree_prefers_its_own_environment_and_sources(home):
    finder = f"MAPPING: dict[str, str] = {{'tool': '{home}/a/tools/tool', 'b': '{home}/b/b'}}\n"
    packages = "lib/python3.15/site-packages"
    write_files(home / "a/.venv", VENV_FILES | {f"{packages}/a.pth": f"{home}/a/src\r\n"})
    write_files(home / "a/.venv", {f"{packages}/__editable___tool_finder.py": finder})
    variables = resolve_toolchain(capture_prefixes(home / "a", home / "a/.venv"), home / "a").variables
    assert relocate_to_worktree(variables, home / "a", home / "copy") == {
        "PATH": f"{home}/copy/.venv/bin:{home}/a/.venv/bin:/usr/bin",
        "VIRTUAL_ENV": f"{home}/copy/.venv",
        "PYTHONPATH": f"{home}/copy/src:{home}/copy/tools",
    }


@pytest.mark.parametrize(
    ("names", "has_variable"), [([], False), (["poetry.lock"], True), (["poetry.lock", ".venv/pyvenv.cfg"], False)]
)
def test_worktree_gets_an_external_environment_as_a_variable_only_if_its_tool_needs_that(home, names, has_variable):
    write_files(home / "copy", dict.fromkeys(names, ""))
    variables = {"PATH": f"{home}/envs/a/bin", "VIRTUAL_ENV": f"{home}/envs/a"}
    relocated = relocate_to_worktree(variables, home / "a", home / "copy")
    assert relocated == (variables if has_variable else {"PATH": variables["PATH"]})
