"""Which installs may wait, and which of them a command needs first."""

import json
from unittest.mock import Mock

import pytest

from tests.support.host import create_repository, write_files
from yak.actors.dependencies import deferral
from yak.actors.dependencies.deferral import select_deferrable_installs
from yak.actors.dependencies.installs import find_installs
from yak.actors.execution.setup.install_usage import InstallUsage

IGNORE_FILE = {".gitignore": "node_modules/\n.venv/\n"}
ALL_DIRECTORIES = ["web", "libs/api", "libs/core", "tools/js/lint"]


def build_npm_files(directory, **manifest):
    return {f"{directory}/package.json": json.dumps(manifest), f"{directory}/package-lock.json": "{}"}


def build_scripted_dependency(name):
    lock = {"packages": {f"node_modules/{name}": {"hasInstallScript": True}}}
    return build_npm_files("a") | {"a/package-lock.json": json.dumps(lock)}


def build_uv_files(directory, manifest=""):
    return {f"{directory}/pyproject.toml": manifest, f"{directory}/uv.lock": ""}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (build_npm_files("a", scripts={"test": "jest"}), True),
        (build_uv_files("a", '[build-system]\nrequires = ["hatchling>=1"]'), True),
        ({"a/go.mod": "", "a/go.sum": ""}, True),
        (build_npm_files("."), False),
        (build_npm_files("a") | {".gitignore": ""}, False),
        (build_npm_files("a", scripts={"postinstall": "node generate.js"}), False),
        (build_npm_files("a") | {"a/b/package.json": '{"scripts": {"prepare": "tsc"}}'}, False),
        (build_npm_files("a", dependencies={"b": "file:../b"}) | {"b/binding.gyp": ""}, False),
        (build_scripted_dependency("@prisma/client"), False),
        (build_scripted_dependency("esbuild"), True),
        ({"a/package.json": "{}", "a/yarn.lock": ""}, False),
        ({"a/package.json": "{}", "a/pnpm-lock.yaml": ""}, True),
        ({"a/package.json": "{}", "a/pnpm-lock.yaml": "", "a/pnpm-workspace.yaml": "allowBuilds: {msw: true}"}, False),
        ({"a/package.json": "{}", "a/pnpm-lock.yaml": "resolution: {directory: ../b, type: directory}"}, False),
        ({"a/pyproject.toml": "", "a/poetry.lock": ""}, True),
        ({"a/pyproject.toml": "", "a/poetry.lock": '[package.source]\ntype = "directory"\nurl = "../b"'}, False),
        (build_uv_files("a") | {"a/setup.py": ""}, False),
        (build_uv_files("a", '[build-system]\nrequires = ["setuptools", "setuptools-scm"]'), False),
        (build_uv_files("a", "[tool.hatch.build.hooks.custom]"), False),
    ],
)
def test_only_an_install_without_side_effects_is_deferrable(tmp_path, files, expected):
    tree = create_repository(tmp_path / "tree", IGNORE_FILE | files)
    (install,) = find_installs(tree, tree)
    assert select_deferrable_installs(tree, [install]) == [install] * expected


def create_usage(tmp_path, files):
    tree = tmp_path / "tree"
    projects = build_npm_files("web") | build_npm_files("tools/js/lint") | build_uv_files("libs/core")
    projects |= build_uv_files("libs/api", '[tool.uv.sources]\ncore = {path = "../core"}')
    prose = {"README.md": "cd web/ and libs/api", "app.py": '# a web server\nNAME = "core"'}
    create_repository(tree, IGNORE_FILE | projects | prose | files)
    return InstallUsage(tree, tmp_path / "workspace", find_installs(tree, tree))


def test_tree_is_listed_once_for_all_subprojects(tmp_path, monkeypatch):
    installs = create_usage(tmp_path, {"libs/core/setup.py": ""}).installs
    list_directory = Mock(wraps=deferral.list_directory)
    monkeypatch.setattr(deferral, "list_directory", list_directory)
    selected = select_deferrable_installs(tmp_path / "tree", installs)
    assert ([install.directory for install in selected], list_directory.call_count) == (["web", "tools/js/lint"], 1)


def list_used_directories(usage, command):
    selected = usage.select_for_command(command)
    return [install.directory for install in usage.installs if install in selected]


def test_command_uses_the_projects_that_it_names_or_may_reach(tmp_path):
    makefile = "test:\n\tnpm --prefix web test\nlint:\n\tfor d in $(DIRS); do make -C $$d; done\n"
    usage = create_usage(tmp_path, {"libs/Makefile": makefile.replace("web", "../web"), "libs/x.txt": ""})
    expected = {
        "cat web/package.json": [],
        "ls web/node_modules": ["web"],
        "cd libs/api && uv run pytest": ["libs/api"],
        "cd libs/core && python generate.py": ["libs/core"],
        "sed -i s/a/b/ libs/api/pyproject.toml": ["libs/api"],
        "echo x >> app.py": [],
        "cd libs && make test": ["web", "libs/api", "libs/core"],
        "cd libs/api && uv run pytest 2>&1 && echo ok": ["libs/api"],
        "cd libs/api && uv run pytest 2>&1 | tail": ALL_DIRECTORIES,
        "pytest; echo $?": ALL_DIRECTORIES,
        "sort app.py | uniq > names.txt": [],
        "cd libs; ls": ALL_DIRECTORIES,
        "cd $TARGET && pytest": ALL_DIRECTORIES,
        "python generate.py": ALL_DIRECTORIES,
        "for d in libs/*; do pytest $d; done": ALL_DIRECTORIES,
    }
    assert {command: list_used_directories(usage, command) for command in expected} == expected


@pytest.mark.parametrize(
    ("files", "command", "expected"),
    [
        ({}, "pytest -q .", []),
        ({}, "node --test", ["web", "tools/js/lint"]),
        ({"tests/test_a.py": 'run(["npm", "test"], cwd="web")'}, "pytest", ["web"]),
        ({"tests/test_a.py": 'ROOT / "js" / "lint"'}, "pytest", ["tools/js/lint"]),
        ({"a.ini": "dir = web", "web/start.sh": "cd ../libs/api"}, "pytest", ["web", "libs/api"]),
        ({"libs/api/test_a.py": 'start("../core")'}, "cd libs/api && pytest", ["libs/api", "libs/core"]),
        ({"libs/api/test_a.py": 'NAME = "core"'}, "cd libs/api && pytest", ["libs/api"]),
        ({"libs/api/test_a.py": 'LIBS / "core"'}, "cd libs/api && pytest", ["libs/api", "libs/core"]),
        ({"a.ini": "dir = web", ".git/config": "[color]\nui = always\n"}, "pytest", ["web"]),
        ({"../workspace/web/node_modules/a": ""}, "pytest", ["web"]),
    ],
)
def test_check_uses_the_projects_that_its_code_refers_to(tmp_path, files, command, expected):
    usage = create_usage(tmp_path, {})
    write_files(tmp_path / "tree", files)
    assert list_used_directories(usage, command) == expected


@pytest.mark.parametrize(("source_type", "expected"), [("directory", True), ("editable", False)])
def test_path_dependency_is_not_installed_as_a_copy(tmp_path, source_type, expected):
    lock = f'[[package]]\nname = "core"\nsource = {{ {source_type} = "../core" }}\n'
    tree = create_repository(tmp_path / "tree", build_uv_files("app") | {"app/uv.lock": lock})
    (install,) = find_installs(tree, tree)
    assert install.command.endswith(" --editable") is expected
