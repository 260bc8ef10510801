"""The choice of install commands, and what is reused from the user's tree."""

import json
import os
import shutil
import subprocess
import time

import pytest

from tests.support.host import create_repository, write_files
from yak.actors.dependencies.cargo_targets import create_target_directory, isolate_target_variables
from yak.actors.dependencies.installs import find_installs
from yak.actors.dependencies.isolation import begin_install, end_install, read_files, restore_files
from yak.actors.dependencies.npm_reuse import reuse_node_modules
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions

PACKAGE = {"package.json": "{}"}
UV_WORKSPACE = {
    "uv.lock": "",
    "pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]\n[dependency-groups]\ndev = ["ruff"]\nlint = ["ruff"]',
    "libs/a/pyproject.toml": '\ufeff[project.optional-dependencies]\r\ntest = ["pytest>=8"]\r\ndocs = ["sphinx"]',
}
UV_EXCLUSION = '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/a"]'
NPM_FILES = ("package.json", "package-lock.json")
POETRY = "[tool.poetry.group.test]\noptional = true\n[tool.poetry.group.test.dependencies]\npytest = '*'"
CREATE_VENV = "python3 -m venv --without-pip .venv"
LOCKED = {"node_modules/a": {"version": "1.0.0", "integrity": "sha512-a"}}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (PACKAGE, []),
        (UV_WORKSPACE, [".: uv sync --frozen --all-packages --extra=test"]),
        (UV_WORKSPACE | {"libs/a/uv.lock": ""}, [".: uv sync --frozen --all-packages --extra=test"]),
        (
            UV_WORKSPACE | {"libs/a/uv.lock": "", "pyproject.toml": UV_EXCLUSION},
            [".: uv sync --frozen", "libs/a: uv sync --frozen --extra=test"],
        ),
        (
            {f"{path}/{name}": "{}" for path in (".", "a/in", "a/out", "a/in/b") for name in NPM_FILES}
            | {"./package.json": '{"workspaces": ["./a/*/", "!a/out"]}'},
            [".: npm ci", "a/out: npm ci", "a/in/b: npm ci"],
        ),
        (
            {"poetry.lock": "", "pyproject.toml": POETRY},
            [f".: {CREATE_VENV} && poetry install --no-interaction --with=test"],
        ),
        (PACKAGE | {"npm-shrinkwrap.json": ""}, [".: npm ci"]),
        (PACKAGE | {"pnpm-lock.yaml": "", "package-lock.json": ""}, [".: pnpm install --frozen-lockfile"]),
        (PACKAGE | {"yarn.lock": "# yarn lockfile v1\n"}, [".: yarn install --frozen-lockfile"]),
        (PACKAGE | {"yarn.lock": "# Yarn\r\n__metadata:\r\n"}, [".: yarn install --immutable"]),
        (PACKAGE | {"bun.lockb": ""}, [".: bun install --frozen-lockfile"]),
        (
            {"a/b/go.mod": "", "a/b/go.sum": "", "z/Cargo.toml": "", "z/Cargo.lock": ""},
            ["z: cargo fetch --locked", "a/b: go mod download"],
        ),
        ({"go.mod": "", "go.sum": "", "vendor/modules.txt": ""}, []),
        ({f"{path}/a/{name}": "" for path in ("examples", "fixtures") for name in ("go.mod", "go.sum")}, []),
    ],
)
def test_install_commands(tmp_path, files, expected):
    tree = create_repository(tmp_path / "tree", files)
    installs = find_installs(tree, tree)
    assert [f"{install.directory}: {install.command.partition(' --prefer')[0]}" for install in installs] == expected


def test_default_policy_allows_the_poetry_install(tmp_path, monkeypatch):
    monkeypatch.setattr("yak.actors.policy.python_environments.is_in_state_directory", lambda path: True)
    tree = create_repository(tmp_path / "tree", {"poetry.lock": "", "pyproject.toml": POETRY})
    (install,) = find_installs(tree, tree)
    for command, expected in (install.command, PolicyDecision.ALLOW), ("poetry install", PolicyDecision.ASK):
        assert evaluate_actions((ShellAction(command),), "guarded", tree, ()).decision is expected


def test_rewritten_and_deleted_input_files_are_restored(tmp_path):
    write_files(tmp_path, {"a": "a\r\n", "b": "b", "c": "c"})
    contents = read_files(tmp_path / name for name in "abcd")
    (tmp_path / "a").write_text("a\n")
    (tmp_path / "b").unlink()
    assert restore_files(contents) == [tmp_path / "a", tmp_path / "b"]
    assert read_files(tmp_path / name for name in "abcd") == contents


@pytest.mark.parametrize(
    ("locked", "link_target", "is_reused"),
    [
        (LOCKED, "a", True),
        (LOCKED | {"node_modules/b": {"optional": True}}, "a", True),
        (LOCKED | {"node_modules/b": {}}, "a", False),
        ({"node_modules/a": {"version": "1.0.0", "integrity": "sha512-b"}}, "a", False),
        ({}, "a", False),
        (LOCKED, "../../library", False),
    ],
)
def test_node_modules_is_reused_only_if_it_matches_the_lock_file(tmp_path, locked, link_target, is_reused):
    source = tmp_path / "source"
    target = tmp_path / "target"
    write_files(source, {"node_modules/a/index.js": "a"})
    (source / "node_modules/link").symlink_to(link_target)
    write_files(source, {"node_modules/.package-lock.json": json.dumps({"packages": LOCKED})})
    write_files(target, {"package-lock.json": json.dumps({"packages": locked})})
    assert bool(reuse_node_modules(source, target, "package-lock.json")) == is_reused
    assert (target / "node_modules").exists() == is_reused


def test_shared_cargo_target_directory_is_overridden(tmp_path):
    tree = tmp_path / "tree"
    variables = {"HOME": str(tmp_path / "home")}
    write_files(tree, {".cargo/config.toml": '[build]\ntarget-dir = "output"'})
    assert isolate_target_variables(tree, variables) == {}
    assert (
        isolate_target_variables(tree, variables | {"CARGO_TARGET_DIR": "/x"})["CARGO_TARGET_DIR"] == f"{tree}/target"
    )
    write_files(tmp_path, {"home/.cargo/config.toml": '[build]\ntarget-dir = "shared"'})
    assert isolate_target_variables(tree, variables)["CARGO_TARGET_DIR"] == f"{tree}/target"


@pytest.mark.skipif(not shutil.which("cargo"), reason="cargo is not installed")
def test_cargo_reuses_dependencies_and_never_the_projects_own_build(tmp_path):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    library = create_repository(
        tmp_path / "library", {"Cargo.toml": manifest.format("library"), "src/lib.rs": "pub const VALUE: u8 = 1;"}
    )
    source = tmp_path / "source"
    target = tmp_path / "target"
    dependencies = f'[dependencies]\nlibrary = {{ git = "file://{library}" }}\n'
    main = 'fn main() {{ print!("{} {{}}", library::VALUE) }}'
    write_files(source, {"Cargo.toml": manifest.format("app") + dependencies, "src/main.rs": main.format("user")})

    def run_cargo(directory):
        env = os.environ | {"CARGO_HOME": str(tmp_path / "cargo")}
        return subprocess.run(["cargo", "run"], cwd=directory, env=env, capture_output=True, text=True, check=True)

    assert run_cargo(source).stdout == "user 1"
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("target"))
    write_files(target, {"src/main.rs": main.format("task")})
    os.utime(target / "src/main.rs", (1, 1))  # older than the user's build
    create_target_directory(source, target)
    result = run_cargo(target)
    assert result.stdout == "task 1"
    assert "Compiling library" not in result.stderr


def test_killed_install_is_undone_except_for_edits_after_its_deadline(tmp_path):
    tree = tmp_path / "tree"
    write_files(tmp_path, {".git/hooks/pre-push": "", ".git/yakd/task/HEAD": "", ".git/worktrees/task/HEAD": ""})
    write_files(tmp_path, {".git/worktrees/task/commondir": "../../yakd/task"})
    write_files(tree, {".git": "gitdir: ../.git/worktrees/task", "lock": "old", "deleted": "old", "manifest": "old"})
    begin_install(tree, ["./lock", "./deleted", "./manifest"], timeout_seconds=600)
    write_files(tmp_path, {"tree/lock": "rewritten", "tree/manifest": "edited", ".git/yakd/task/hooks/pre-commit": ""})
    (tree / "deleted").unlink()
    os.utime(tree / "manifest", (0, time.time() + 700))
    end_install(tree, was_killed=True)
    assert [(tree / name).read_text() for name in ("lock", "deleted", "manifest")] == ["old", "old", "edited"]
    assert os.listdir(tmp_path / ".git/yakd/task/hooks") == ["pre-push"]
    write_files(tree, {"lock": "edited"})
    assert end_install(tree, was_killed=True) == []
