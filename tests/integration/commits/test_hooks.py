"""The user's hooks see the commit's content, and cannot add the user's other edits to it."""

import pytest

from tests.support.commits import build_lines
from yak.wire.errors import YakError

FORMAT_SCRIPT = "grep -q task a.txt || exit 0; tr k K < a.txt > a.tmp; mv a.tmp a.txt"


@pytest.mark.parametrize("branch", ["main", "topic"])
@pytest.mark.parametrize("user_line", ["1", "user"])
def test_hooks_see_the_branch_and_the_content_of_the_commit(repository, branch, user_line):
    log = repository.root / "log"
    repository.commit_files({".gitignore": "tools/\n"})
    repository.run_git("config", "core.hooksPath", "tools")
    script = f"(git branch --show-current; git diff --cached --name-only; cat a.txt; ls tools/post*) >> {log}"
    repository.install_hook("pre-commit", script, "tools")
    repository.install_hook("commit-msg", 'printf "\\nReviewed-by: hook\\n" >> "$1"', "tools")
    repository.install_hook("post-commit", f"git log -1 --format=%s >> {log}", "tools")
    repository.run_shell("echo staged > b.txt; git add b.txt")
    repository.write_files({"a.txt": build_lines(line1=user_line)})
    repository.commit_task(repository.run_task({"a.txt": build_lines(line1=user_line, line9="task")}), branch)
    assert log.read_text() == f"{branch}\na.txt\n{build_lines(line9='task')}tools/post-commit\nChange the files\n"
    assert repository.query_git("log", "-1", "--format=%b", branch) == "Reviewed-by: hook\n\n"


@pytest.mark.parametrize("hook", ["pre-commit", "commit-msg"])
def test_failing_hook_leaves_no_commit_and_no_branch(repository, hook):
    repository.install_hook(hook, "echo Lint failed; exit 3")
    task = repository.run_task({"a.txt": "task\n"})
    with pytest.raises(YakError, match=f"{hook} hook exited with 3.\nLint failed"):
        repository.commit_task(task, "topic")
    assert repository.query_git("branch") == "* main\n"
    assert repository.get_status() == [" M a.txt"]
    assert repository.commit_task(task, no_verify=True).commit


@pytest.mark.parametrize("ending", ["git add -A", "exit 1"])
@pytest.mark.parametrize("user_line", ["1", "user"])
def test_formatter_changes_only_the_task_files_in_the_commit(repository, ending, user_line):
    repository.install_hook("pre-commit", f"{FORMAT_SCRIPT}; {ending}")
    repository.write_files({"a.txt": build_lines(line1=user_line), "b.txt": "user\n", "draft.txt": "user\n"})
    result = repository.commit_task(repository.run_task({"a.txt": build_lines(line1=user_line, line9="task")}))
    assert result.files == ["a.txt"]
    assert repository.query_git("show", "HEAD:a.txt") == build_lines(line9="tasK")
    assert repository.read_files()["a.txt"] == build_lines(line1=user_line, line9="tasK")
    assert repository.query_git("diff", "--cached") == ""
    assert repository.journal.undo(None).task == result.task
    assert repository.read_files()["a.txt"] == build_lines(line1=user_line)


@pytest.mark.parametrize("ending", ["git add a.txt", "exit 1"])
def test_hook_that_changes_only_layout_stays_in_the_workspace(repository, ending):
    """A temporary checkout lacks the submodules and sibling directories that a hook may need."""
    format_script = f"grep -q ';' a.txt || exit 0; tr -d ';' < a.txt > a.tmp; mv a.tmp a.txt; {ending}"
    repository.install_hook("pre-commit", f"[ -d ../{repository.directory.name} ] || exit 2; {format_script}")
    repository.commit_task(repository.run_task({"a.txt": "task;\n"}))
    assert (repository.query_git("show", "HEAD:a.txt"), repository.get_status()) == ("task\n", [])


def test_hooks_get_the_author_in_their_environment(repository):
    repository.install_hook("commit-msg", 'echo "By $GIT_AUTHOR_NAME <$GIT_AUTHOR_EMAIL>" > "$1"')
    result = repository.commit_task(repository.run_task({"a.txt": "task\n"}))
    assert result.message == "By User <user@example.invalid>\n"


@pytest.mark.parametrize("ending", ["exit 1", "git add -A"])
def test_save_by_the_user_during_the_hook_is_not_committed(repository, ending):
    marker = repository.root / "saved"
    save_command = f"cd {repository.directory}; echo user | tee -a a.txt >> b.txt"
    repository.install_hook("pre-commit", f"[ -e {marker} ] && exit; touch {marker}; ({save_command}); {ending}")
    result = repository.commit_task(repository.run_task({"a.txt": build_lines(line9="task")}))
    assert (result.files, repository.query_git("show", "HEAD:a.txt")) == (["a.txt"], build_lines(line9="task"))
    assert repository.get_status() == [" M a.txt", " M b.txt"]


def test_timestamp_of_the_hook_is_the_same_in_the_commit_and_the_workspace(repository):
    runs = repository.root / "runs"
    repository.install_hook("pre-commit", f'echo >> {runs}; echo "built $(wc -l < {runs})00" >> b.txt; git add b.txt')
    result = repository.commit_task(repository.run_task({"a.txt": "task\n"}))
    assert result.notes == ["The commit includes what the pre-commit hook changed in: b.txt."]
    assert repository.get_status() == []


def test_number_that_the_user_saves_in_a_line_which_the_hook_rewrites_is_not_committed(repository):
    save_command = f'[ "$PWD" = {repository.directory} ] && echo task 2 > a.txt'
    repository.install_hook("pre-commit", f"{save_command}; {FORMAT_SCRIPT}; git add a.txt")
    repository.commit_task(repository.run_task({"a.txt": "task 1\n"}))
    assert repository.query_git("show", "HEAD:a.txt") == "tasK 1\n"
