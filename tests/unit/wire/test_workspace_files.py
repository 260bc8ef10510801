import pytest

from tests.support.host import create_repository, run_git, write_files
from yak.wire.errors import YakError
from yak.wire.system.workspace_files import list_files, list_skill_files


def test_a_repository_lists_what_is_tracked_or_new_but_not_ignored_or_built(tmp_path):
    tracked = [".gitignore", "a\tb é.py", "src/build/real.py", "dist/app.js", "web/node_modules/x.js"]
    directory = create_repository(tmp_path / "r", dict.fromkeys(tracked, "*.log\n"))
    write_files(directory, dict.fromkeys(["new.py", "debug.log", "web/dist/app.js", ".venv/lib.py"], ""))
    create_repository(directory / "submodule")
    run_git(directory, "add", "submodule")
    create_repository(directory / "nested")
    assert list_files(directory) == [".gitignore", "a\tb é.py", "new.py", "src/build/real.py"]


def test_list_files_applies_ignore_rules_in_worktree_and_subdirectory(tmp_path):
    directory = create_repository(tmp_path / "r", {".gitignore": "*.log\nnotes/\n", "src/a.py": ""})
    run_git(directory, "worktree", "add", "--detach", tmp_path / "w")
    write_files(tmp_path, dict.fromkeys(["w/x.log", "r/src/x.log", "r/notes/today.md"], ""))
    assert list_files(tmp_path / "w") == [".gitignore", "src/a.py"]
    assert list_files(directory / "src") == ["a.py"]
    assert list_files(directory / "notes") == ["today.md"]


def test_list_files_outside_git_skips_symlinked_directories(tmp_path):
    write_files(tmp_path, dict.fromkeys(["p/a.md", "p/d/b.md", "p/node_modules/x.js", "p/build/o", "out/secret"], ""))
    (tmp_path / "p/link").symlink_to(tmp_path / "out")
    assert list_files(tmp_path / "p") == ["a.md", "d/b.md"]


@pytest.mark.parametrize("make", [create_repository, write_files])
def test_skills_are_found_anywhere_but_in_dependencies_or_outside(tmp_path, make):
    directory = tmp_path / "r"
    make(directory, dict.fromkeys(["SKILL.md", ".github/skills/a/SKILL.md", "x/NOT-SKILL.md"], ""))
    write_files(tmp_path, dict.fromkeys(["r/skills/build/SKILL.md", "r/node_modules/d/SKILL.md", "out/SKILL.md"], ""))
    (directory / "x/SKILL.md").symlink_to(tmp_path / "out/SKILL.md")
    (directory / "linked").symlink_to(tmp_path / "out")
    expected = [".github/skills/a/SKILL.md", "SKILL.md", "skills/build/SKILL.md"]
    assert list_skill_files(directory) == [directory / name for name in expected]


def test_a_broken_repository_is_an_error_rather_than_a_list_with_ignored_files(tmp_path):
    directory = create_repository(tmp_path / "r")
    (directory / ".git/index").write_text("broken")
    with pytest.raises(YakError, match=r"Git failed in .*index"):
        list_files(directory)
