"""Which changes alter what a command would discard. The commands are analysed, and never run."""

import pytest

from tests.support.host import create_repository, run_git, write_files
from yak.actors.execution.turns.discarded_work import find_discarded_work
from yak.actors.policy.actions import ShellAction

EXPECTED_CHANGES = {
    "git reset --hard": {"edit"},
    "git reset --hard origin/main": {"edit", "untracked", "commit"},
    "git reset --soft HEAD~1": {"commit"},
    "git checkout .": {"edit"},
    "git checkout -- src": {"edit"},
    "git restore other.py": set(),
    "git -C src restore code.py": {"edit"},
    "cd src && git restore code.py": {"edit"},
    "git switch -f topic": {"edit", "untracked"},
    "git switch topic": set(),
    "git clean -fd": {"untracked"},
    "git clean -fdx": {"untracked", "ignored"},
    "git clean -n": set(),
    "git merge --abort": {"edit", "commit"},
    "git branch -D main": {"commit"},
    "git stash drop": {"stash"},
    "sh reset.sh": {"edit"},
    "git ls-files | xargs rm": {"edit", "untracked"},
    "find . -name '*.py' -delete": {"edit", "untracked"},
    "git push origin main": set(),
}


@pytest.mark.parametrize("change", ["edit", "untracked", "ignored", "commit", "stash"])
def test_change_alters_only_the_commands_that_would_discard_it(tmp_path, change):
    files = {".gitignore": "*.log\n", "src/code.py": "1", "other.py": "1", "reset.sh": "git reset --hard\n"}
    repository = create_repository(tmp_path / "app", files)
    write_files(repository, {"src/code.py": "22"})

    def find_work_by_command():
        return {command: find_discarded_work([ShellAction(command)], repository) for command in EXPECTED_CHANGES}

    before = find_work_by_command()
    if change == "commit":
        run_git(repository, "commit", "--allow-empty", "-m", "Later")
    elif change == "stash":
        run_git(repository, "stash", "store", run_git(repository, "stash", "create").strip())
    else:
        write_files(repository, {{"edit": "src/code.py", "untracked": "new.py", "ignored": "run.log"}[change]: "333"})
    altered_commands = {command for command, work in find_work_by_command().items() if work != before[command]}
    assert altered_commands == {command for command, changes in EXPECTED_CHANGES.items() if change in changes}
