"""The submodules, ignored files and instruction files that a new worktree gets."""

import shutil

import pytest

from tests.support.git_versions import isolate_git_config
from tests.support.host import create_repository, run_git, write_files
from tests.support.worktrees import WorktreeFixture
from yak.actors.execution.setup.worktree_setup import add_local_files
from yak.actors.worktrees import local_files
from yak.actors.worktrees.manager import STANDING_WORKTREE

both_kinds = pytest.mark.parametrize("base_ref", ["", "HEAD"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    isolate_git_config(monkeypatch, tmp_path)
    return WorktreeFixture(tmp_path)


def create_worktree(project, base_ref):
    """Create the worktree as a task does, and return the warnings."""
    project.manager.create_worktree(STANDING_WORKTREE, base_ref)
    warnings = add_local_files(project.workspace, project.tree, is_clean=bool(base_ref))
    project.manager.record_baseline(STANDING_WORKTREE)
    return warnings


def commit_files(directory, files):
    write_files(directory, files)
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Change")


def add_submodule(directory, source, name):
    run_git(directory, "-c", "protocol.file.allow=always", "submodule", "add", "-q", source, name)
    run_git(directory, "-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive")
    run_git(directory, "commit", "-qm", "Add a submodule")


@both_kinds
def test_worktreeinclude_copies_only_matching_ignored_files(project, tmp_path, base_ref):
    workspace = project.workspace
    commit_files(workspace, {".gitignore": ".env*\nlocal/\n.venv/\n*.log\n"})
    patterns = "\ufeff.env*\r\n!.env.production\r\nlocal/\r\n.venv/\r\ndraft.txt\r\n"
    names = [".env", ".env.production", "src/.env", "local/a b/:c", ".venv/pyvenv.cfg", "other.log", "draft.txt"]
    write_files(workspace, {".worktreeinclude": patterns} | dict.fromkeys(names, "local\n"))
    write_files(tmp_path, {"shared": "shared\n"})
    (workspace / ".env.shared").symlink_to("../shared")
    assert create_worktree(project, base_ref) == []
    expected = [".env", "src/.env", "local/a b/:c", *([] if base_ref else ["draft.txt"])]
    assert [name for name in names if (project.tree / name).exists()] == expected
    assert not (project.tree / ".env.shared").is_symlink()
    assert (project.tree / ".env.shared").read_text() == "shared\n"
    assert project.diff_worktree().files == []
    assert project.apply_worktree().kept_as == ""


def test_worktreeinclude_past_the_limit_copies_nothing(project, monkeypatch):
    monkeypatch.setattr(local_files, "MAX_INCLUDED_FILE_COUNT", 1)
    write_files(project.workspace, {".worktreeinclude": "*.log\n", "a.log": "", "b.log": ""})
    assert create_worktree(project, "") == [".worktreeinclude was not applied: it matches more than 1 files."]
    assert not list(project.tree.glob("*.log"))


@both_kinds
def test_ignored_and_linked_instructions_resolve_inside_the_worktree(project, tmp_path, base_ref):
    workspace = project.workspace
    (workspace / "AGENTS.md").symlink_to("private/agents.md")
    (workspace / "GEMINI.md").symlink_to(workspace / "b.txt")
    commit_files(workspace, {".gitignore": "private/\n.claude/\nCLAUDE.md\n.env\n"})
    files = {
        "private/agents.md": "See @private/style.md and @.env\n",
        "private/style.md": "style\n",
        "private/skill/SKILL.md": "skill\n",
        "private/skill/run.sh": "true\n",
        "src/CLAUDE.md": "nested\n",
        ".claude/agents/reviewer.md": "reviewer\n",
    }
    write_files(workspace, files | {".env": "TOKEN=1\n", "private/unrelated.md": "", "../outside.md": "outside\n"})
    (workspace / "CLAUDE.md").symlink_to(tmp_path / "outside.md")
    (workspace / ".claude/skills").mkdir()
    (workspace / ".claude/skills/deploy").symlink_to("../../private/skill")
    create_worktree(project, base_ref)
    for name in *files, "AGENTS.md", "GEMINI.md", ".claude/skills/deploy/run.sh":
        assert (project.tree / name).read_text() == (workspace / name).read_text()
        assert (project.tree / name).resolve().is_relative_to(project.tree)
    assert not any((project.tree / name).exists() for name in (".env", "private/unrelated.md", "CLAUDE.md"))
    assert run_git(project.tree, "status", "--short") == ""


def test_clean_checkout_gets_no_uncommitted_instructions(project):
    write_files(project.workspace, {"AGENTS.md": "unfinished\n"})
    create_worktree(project, "HEAD")
    assert not (project.tree / "AGENTS.md").exists()


@both_kinds
def test_submodules_come_from_the_local_copies(project, tmp_path, base_ref):
    inner = create_repository(tmp_path / "inner", {"inner.txt": "inner\n"})
    library = create_repository(tmp_path / "library", {"library.txt": "committed\n", "other.txt": "one\n"})
    add_submodule(library, inner, "inner")
    add_submodule(project.workspace, library, "my library")
    shutil.rmtree(inner)
    shutil.rmtree(library)
    source = project.workspace / "my library"
    source.joinpath("library.txt").write_text("unfinished\n")
    assert create_worktree(project, base_ref) == []
    target = project.tree / "my library"
    assert target.joinpath("library.txt").read_text() == ("committed\n" if base_ref else "unfinished\n")
    assert target.joinpath("inner/inner.txt").read_text() == "inner\n"
    assert run_git(project.tree, "status", "--short") == ("" if base_ref else ' m "my library"\n')
    assert run_git(project.tree, "submodule", "status").startswith(" ")

    commit_files(target, {"other.txt": "two\n"})
    assert run_git(source, "status", "--short") == " M library.txt\n"
    assert [file.path for file in project.diff_worktree().files] == ["my library/other.txt"]


def test_uninitialized_submodule_stays_empty_with_a_warning(project, tmp_path):
    add_submodule(project.workspace, create_repository(tmp_path / "library"), "library")
    run_git(project.workspace, "submodule", "deinit", "library")
    (warning,) = create_worktree(project, "HEAD")
    assert warning.startswith("The submodule library is empty: run `git submodule update --init`")


@pytest.mark.skipif(not shutil.which("git-crypt"), reason="git-crypt is not installed")
@both_kinds
def test_git_works_in_a_git_crypt_repository(project, base_ref):
    run_git(project.workspace, "crypt", "init")
    commit_files(
        project.workspace,
        {".gitattributes": "*.secret filter=git-crypt diff=git-crypt\n", "a.secret": "1\n"},
    )
    create_worktree(project, base_ref)
    assert (project.tree / "a.secret").read_text() == "1\n"
    assert run_git(project.tree, "status", "--short") == ""
    (project.tree / "a.secret").write_text("2\n")
    assert run_git(project.tree, "status", "--short") == " M a.secret\n"
    run_git(project.tree, "commit", "-qam", "Change")
    assert run_git(project.tree, "cat-file", "-s", "HEAD:a.secret") == "24\n"  # a 22-byte header and the ciphertext
