"""Loads the tasks in `tasks/`, creates their repositories, and grades what a subject left in them."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from tests.support.host import build_isolated_environment, create_repository, run_git, write_files

TASK_DIRECTORY = Path(__file__).parent / "tasks"
SET_NAMES = ("tuning", "measurement")
PROJECT_NAME = "project"
GRADING_TIMEOUT_SECONDS = 60
TaskKind = Literal["question", "fix", "new-file", "repair", "approval", "request"]


class Solution(Struct, frozen=True, forbid_unknown_fields=True):
    """What a correct agent writes in the target repository, then runs there, then answers."""

    files: dict[str, str] = {}
    command: str = ""
    answer: str = "Done."


class Provider(Struct, frozen=True, forbid_unknown_fields=True):
    """The second repository of a `request` task."""

    name: str
    files: dict[str, str]


class Task(Struct, frozen=True, forbid_unknown_fields=True):
    """One task. A subject gets only `prompt`, `accept` and the repositories."""

    name: str
    set_name: str
    kind: TaskKind
    prompt: str
    files: dict[str, str]
    hidden_test: str
    """A script that runs in the target repository, with the subject's answer in the variable `ANSWER`."""
    solution: Solution
    language: Literal["python", "node"] = "python"
    accept: str = ""
    approval_rules: list[str] = []
    """The policy rules that the person approves. Every other approval is denied."""
    first_attempt: dict[str, str] = {}
    """For a `repair` task: the obvious edit, which fails the checks or `accept`."""
    provider: Provider | None = None

    @property
    def target_name(self) -> str:
        """The name of the repository that the task is graded in."""
        return self.provider.name if self.provider else PROJECT_NAME

    def is_expected_approval(self, rules: list[str] | tuple[str, ...]) -> bool:
        """Return whether an approval that displays `rules` asks for nothing but `approval_rules`."""
        return bool(rules) and set(rules) <= set(self.approval_rules)


def load_tasks(*set_names: str) -> list[Task]:
    """Return the tasks of `set_names`, each set in the order of its file names."""
    return [
        msgspec.convert(msgspec.toml.decode(path.read_bytes()) | {"name": path.stem, "set_name": set_name}, Task)
        for set_name in set_names
        for path in sorted((TASK_DIRECTORY / set_name).glob("*.toml"))
    ]


def create_repositories(task: Task, root: Path) -> None:
    """Create the repositories of `task` and a home directory under `root`."""
    write_files(root / "home", {".gitconfig": "[user]\nname = Developer\nemail = developer@example.invalid\n"})
    ignore_file = {".gitignore": "__pycache__/\n.pytest_cache/\n"}
    project = create_repository(root / PROJECT_NAME, ignore_file | task.files)
    if task.provider:
        create_repository(root / task.provider.name, ignore_file | task.provider.files)
    if task.kind == "approval":
        run_git(root, "init", "-q", "--bare", "-b", "main", "origin.git")
        run_git(project, "remote", "add", "origin", str(root / "origin.git"))
        run_git(project, "push", "-qu", "origin", "main")


def run_hidden_test(task: Task, root: Path, answer: str) -> subprocess.CompletedProcess[str]:
    """Run the hidden test of `task`. It arrives on stdin, so it is never in a repository."""
    command = ["node", "--input-type=module"] if task.language == "node" else [sys.executable, "-"]
    return run_in_target(task, root, command, stdin_text=task.hidden_test, answer=answer)


def run_own_checks(task: Task, root: Path) -> subprocess.CompletedProcess[str]:
    """Run the target repository's tests as they now are, then the acceptance command of `task`."""
    test_command = ["node", "--test"] if task.language == "node" else [sys.executable, "-m", "unittest"]
    result = run_in_target(task, root, test_command)
    if result.returncode == 0 and task.accept:
        return run_in_target(task, root, ["sh", "-c", task.accept])
    return result


def run_in_target(
    task: Task, root: Path, command: list[str], *, stdin_text: str = "", answer: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run `command` in the target repository, with stderr merged into stdout. A timeout is exit code 124."""
    # An empty bytecode cache, because an edit of the same size within one second does not invalidate a `.pyc` file.
    with tempfile.TemporaryDirectory() as cache_directory:
        variables = {"ANSWER": answer, "PYTHONPYCACHEPREFIX": cache_directory, "PYTHONDONTWRITEBYTECODE": "1"}
        try:
            return subprocess.run(
                command,
                cwd=root / task.target_name,
                env=build_isolated_environment(root / "home") | variables,
                input=stdin_text,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=GRADING_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            return subprocess.CompletedProcess(command, 124, str(error))
