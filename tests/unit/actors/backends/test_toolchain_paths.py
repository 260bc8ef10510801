"""The paths outside the workspace that a sandboxed command may read."""

import pytest

from tests.support.host import write_files
from yak.actors.backends.copilot.sandbox.toolchain_paths import list_toolchain_paths
from yak.actors.shell.sandbox_writes import WritableDirectories

INTERPRETER = "pythons/3.15.1/bin/python3.15"
INSTALLATION = ["pythons/3.15.1/bin", "pythons/3.15.1/lib"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {"pythons/3.15.1/lib/python3.15/os.py": "", ".ssh/key": ""})
    create_executable(tmp_path, INTERPRETER)
    return tmp_path


def create_link(home, name, target):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).symlink_to(home / target)


def create_executable(home, name, content="#!/bin/sh\n"):
    write_files(home, {name: content})
    (home / name).chmod(0o755)


def create_environment(home, prefix, interpreter=INTERPRETER):
    write_files(home / prefix, {"pyvenv.cfg": "", "bin/tool": ""})
    create_link(home, f"{prefix}/bin/python", interpreter)


def list_relative_paths(home, host_entries=("bin", "app/bin"), directory="app", **variables):
    writable = WritableDirectories(mounted=[home / directory], caches=[home / "cache"], others=[home / "app"])
    variables = {name: str(home / value) for name, value in variables.items()}
    entries = [*(str(home / entry) for entry in host_entries), "."]
    return [
        str(path.relative_to(home)) for path in list_toolchain_paths(variables, entries, home / directory, writable)
    ]


@pytest.mark.parametrize("location", [".venv", "services/api/venv"])
def test_interpreter_of_an_inactive_project_environment_is_readable_through_its_alias(home, location):
    create_link(home, "pythons/3.15", "pythons/3.15.1")
    create_environment(home, f"app/{location}", "pythons/3.15/bin/python3.15")
    assert list_relative_paths(home) == ["pythons/3.15/bin", "pythons/3.15/lib", *INSTALLATION]


def test_interpreter_for_a_new_environment_is_readable(home):
    assert list_relative_paths(home, UV_PYTHON=INTERPRETER) == INSTALLATION


def test_shims_and_tool_environments_on_the_path_of_the_host_are_readable(home):
    create_environment(home, "tools/linter")
    write_files(home, {".asdf/shims/node": "", "bin/own": "", "dotfiles/bin/script": ""})
    create_link(home, "bin/linter", "tools/linter/bin/tool")
    create_link(home, "bin/script", "dotfiles/bin/script")
    assert list_relative_paths(home, [".asdf/shims", "bin"]) == [".asdf", ".asdf/shims", *INSTALLATION, "tools/linter"]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("dotfiles/bin/tool", ["dotfiles/bin/tool"]),
        ("dotfiles/bin/python3", ["dotfiles/bin/python3"]),
        (INTERPRETER, INSTALLATION),
        ("prefix/lib/node_modules/@scope/tool/bin/cli.js", ["prefix/lib/node_modules/@scope/tool"]),
    ],
)
def test_program_is_readable_without_the_files_beside_it(home, target, expected):
    write_files(home, {"dotfiles/lib/tokens.sh": ""})
    create_executable(home, target)
    create_link(home, "bin/tool", target)
    assert list_relative_paths(home) == expected


@pytest.mark.parametrize("target", ["private", "private/notes", ".ssh/agent", "missing", "bin/tool"])
def test_link_to_anything_but_a_program_grants_nothing(home, target):
    create_executable(home, "private/notes", "text")
    create_executable(home, ".ssh/agent")
    create_link(home, "bin/tool", target)
    assert list_relative_paths(home) == []


@pytest.mark.parametrize(("root", "directory"), [("app", "app"), ("app", "worktree"), ("cache", "app")])
def test_link_that_a_command_can_write_grants_nothing(home, root, directory):
    create_executable(home, "private/bin/deploy")
    write_files(home, {"private/pyvenv.cfg": "", "private/lib/notes": ""})
    create_link(home, "private/bin/other", INTERPRETER)
    create_link(home, f"{root}/bin/deploy", "private/bin/deploy")
    create_link(home, "bin/through-file", f"{root}/bin/deploy")
    create_link(home, f"{root}/.venv", "private")
    create_link(home, "bin/through-directory", f"{root}/.venv/bin/deploy")
    create_link(home, "jdk", f"{root}/.venv")
    variables = {"PATH": f"{root}/.venv/bin", "VIRTUAL_ENV": f"{root}/.venv", "JAVA_HOME": "jdk"}
    assert list_relative_paths(home, ["bin", f"{root}/bin"], directory, **variables) == []


def test_link_to_anything_but_a_python_installation_grants_no_other_directory(home):
    create_environment(home, "app/.venv", ".ssh/key")
    create_link(home, "app/.venv/lib", ".ssh")
    assert list_relative_paths(home, PATH="app/.venv/bin") == []
    assert list_relative_paths(home, UV_PYTHON=".ssh/key") == []


def test_no_mount_point_can_be_replaced_by_a_command_of_the_same_sandbox(home):
    create_environment(home, "cache/environments/app")
    create_environment(home, "app/.venv")
    assert list_relative_paths(home, PATH="cache/environments/app/bin") == ["cache", *INSTALLATION]
    assert list_relative_paths(home, VIRTUAL_ENV="app/.venv") == INSTALLATION
    assert list_relative_paths(home, directory="worktree", VIRTUAL_ENV="app/.venv") == ["app/.venv", *INSTALLATION]
