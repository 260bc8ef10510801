"""The cached path of Git follows its removal and its installation."""

from yak.wire.system.git import find_git_executable


def test_a_path_is_cached_only_while_it_exists(tmp_path):
    first, second = (tmp_path / name / "git" for name in ("first", "second"))
    env = {"PATH": f"{first.parent}:{second.parent}"}
    assert find_git_executable(env) == "git"
    for path in (first, second):
        path.parent.mkdir()
        path.touch(0o755)
    assert find_git_executable(env) == str(first)

    first.unlink()

    assert [find_git_executable(env), find_git_executable(env)] == ["git", str(second)]
