"""A directory and its journal, with no host."""

import itertools
import os
import shutil
import subprocess
from contextlib import contextmanager

from yak.actors.changes.journal import ChangeJournal
from yak.actors.writers.analysis import analyse_command


def read_tree(directory):
    """Return the mode and the content or link target of each file in `directory`, outside `.git`."""
    files = {}
    for path in directory.rglob("*"):
        relative_path = path.relative_to(directory)
        if ".git" not in relative_path.parts and (path.is_symlink() or path.is_file()):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes()
            files[str(relative_path)] = path.lstat().st_mode, content
    return files


class JournalFixture:
    """A working `directory` under `root`, and its `journal`."""

    def __init__(self, root, is_repository=True):
        self.root = root
        self.directory = root / "work"
        self.state_directory = root / "state"
        self.directory.mkdir()
        self.journal = ChangeJournal(self.state_directory, self.directory)
        self._task_counter = itertools.count()
        if is_repository:
            self.run_git("init", "-q")

    def run_git(self, *arguments, **options):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-C", self.directory]
        return subprocess.run([*command, *arguments], check=True, stdout=subprocess.PIPE, **options).stdout

    def write_files(self, files):
        """Write `files`, deleting those whose content is None and whatever obstructs a path."""
        for name, content in files.items():
            path = self.directory / name
            for component in (*reversed(path.parents), path):
                if component.is_relative_to(self.directory) and (
                    component.is_symlink() or (component != path and component.is_file())
                ):
                    component.unlink()
            if path.is_dir():
                shutil.rmtree(path)
            if content is None:
                path.unlink(missing_ok=True)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit_files(self, files):
        self.write_files(files)
        self.run_git("add", "-Af")
        self.run_git("commit", "-qm", "Start")

    def read_tree(self, directory=None):
        return read_tree(directory or self.directory)

    @contextmanager
    def track_writes(self, task, paths=None):
        self.journal.begin_write(task, paths)
        yield
        self.journal.flush_changes(task)

    def run_shell(self, script, user_script=""):
        """Run `script` in the directory. A call of `pytest` in it stands for a test run, during which the user acts."""
        identity = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        env = {"PATH": f"{self.root}/bin:{os.environ['PATH']}", "USER_SCRIPT": user_script, **identity}
        prelude = 'pytest() { (eval "$USER_SCRIPT"); }; export -f pytest\n'
        subprocess.run(
            ["bash", "-ec", prelude + script], cwd=self.directory, env=env, check=True, stdout=subprocess.PIPE
        )

    def run_command(self, task, command, user_script="", *, is_check=False):
        """Run `command` as a tool call or a check of `task`."""
        evidence = analyse_command(command, self.directory)
        self.journal.begin_write(task, None, evidence, check_command=command if is_check else "")
        self.run_shell(command, user_script)
        self.journal.flush_changes(task)

    def install_program(self, name, script):
        """Put a shell `script` on the PATH of `run_shell`, where the command analysis cannot read it."""
        program = self.root / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def read_files(self):
        return {name: content.decode() for name, (_, content) in self.read_tree().items()}

    def run_task(self, files):
        task = f"task-{next(self._task_counter)}"
        with self.track_writes(task):
            self.write_files(files)
        self.journal.finish_task(task, "A task")
        return task

    def get_changes(self, task):
        change_set = self.journal.get_change_set(task)
        return {file.path: file.change for file in change_set.files} if change_set else {}

    def copy_tree(self):
        return shutil.copytree(
            self.directory, self.root / "copy", symlinks=True, ignore=shutil.ignore_patterns(".git*")
        )

    def apply_patch(self, patch, directory):
        subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd=directory, input=patch.encode(), check=True)
        return self.read_tree(directory)
