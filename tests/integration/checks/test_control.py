"""A control run's copy resolves what the original does, but never leads back to the original's sources."""

import subprocess
import sys
import time

import pytest

from tests.support.host import run_git
from yak.actors.checks.baselines.environment_hash import hash_environment
from yak.actors.checks.baselines.tree_copy import TreeCopy


@pytest.fixture
def create_copy(project, tmp_path_factory):
    def create_tree_copy(task_start_ns=None):
        copy = TreeCopy(project.directory, tmp_path_factory.mktemp("scratch"))
        copy.populate(task_start_ns or time.time_ns())
        copy.relocate_files()
        return copy

    run_git(project.directory, "init", "-q")
    project.write_files({".gitignore": "node_modules\ndist\n.venv\n"})
    return create_tree_copy


def test_copy_redirects_workspace_links_and_absolute_paths(project, create_copy):
    project.write_files({"lib/a.js": "", "node_modules/x/a.js": "", "node_modules/@own/.keep": ""})
    project.write_files({"check.sh": f"cat {project.directory}/lib/a.js {project.directory}-sibling/a.js"})
    (project.directory / "node_modules/@own/lib").symlink_to(project.directory / "lib")
    copy = create_copy()
    assert (copy.directory / "node_modules/@own/lib").resolve() == copy.directory / "lib"
    assert (copy.directory / "node_modules/x").resolve() == project.directory / "node_modules/x"
    assert (
        copy.directory / "check.sh"
    ).read_text() == f"cat {copy.directory}/lib/a.js {project.directory}-sibling/a.js"


def test_copy_omits_output_built_during_the_task(project, create_copy):
    project.write_files({"dist/a.js": ""})
    assert (create_copy().directory / "dist/a.js").exists()
    copy = create_copy(task_start_ns=1)
    assert not (copy.directory / "dist/a.js").exists()
    assert not copy.is_complete


@pytest.mark.parametrize(("options", "expected"), [([], ("copy", False)), (["-S"], ("original", True))])
def test_import_of_the_original_is_redirected_or_detected(project, create_copy, options, expected):
    project.write_files({"src/module.py": "print('original')"})
    copy = create_copy()
    (copy.directory / "src/module.py").write_text("print('copy')")
    _, env = copy.relocate_command("", {})
    program = f"import sys; sys.path.append({str(project.directory / 'src')!r}); import module"
    env["PYTHONPYCACHEPREFIX"] = str(copy.bytecode_directory)
    output = subprocess.check_output([sys.executable, *options, "-c", program], env=env, text=True)
    assert (output.strip(), copy.has_imported_original()) == expected


@pytest.mark.parametrize("kind", ["editable", "link", "manifest", "variable"])
def test_environment_hash_changes_with_a_sibling_project(project, create_copy, tmp_path_factory, kind):
    sibling = tmp_path_factory.mktemp("library")
    env = {"PYTHONPATH": str(sibling)} if kind == "variable" else {}
    if kind == "editable":
        project.write_files({".venv/lib/site-packages/library.pth": f"{sibling}\n"})
    elif kind == "link":
        (project.directory / "node_modules").mkdir()
        (project.directory / "node_modules/library").symlink_to(sibling)
    elif kind == "manifest":
        project.write_files({"Cargo.toml": f'[dependencies]\nlibrary = {{ path = "../{sibling.name}" }}'})
    (sibling / "src").mkdir()
    before = hash_environment(project.directory, env)
    assert hash_environment(project.directory, env) == before
    (sibling / "src/new.txt").touch()
    assert hash_environment(project.directory, env).external != before.external


def test_environment_hash_ignores_a_new_hard_link(project, create_copy, tmp_path_factory):
    project.write_files({".venv/module.py": ""})
    before = hash_environment(project.directory, {})
    (tmp_path_factory.mktemp("other") / "module.py").hardlink_to(project.directory / ".venv/module.py")
    assert hash_environment(project.directory, {}) == before
