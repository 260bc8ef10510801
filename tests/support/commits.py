"""A repository with a journal, whose tasks can be committed with no host."""

import os
import tempfile
from pathlib import Path

from tests.support.journal import JournalFixture
from yak.actors.commits.intents import IntentFile
from yak.actors.commits.repository import UserRepository
from yak.actors.commits.transaction import CommitTransaction
from yak.actors.commits.tree import TaskChanges
from yak.actors.commits.working_tree import WorkingTreeUpdater
from yak.wire.protocol.operations import CommitTask


def build_lines(**replacements):
    """Return twenty numbered lines. `line3="x"` replaces the third."""
    return "".join(f"{replacements.get(f'line{number}', number)}\n" for number in range(1, 21))


class CommitFixture(JournalFixture):
    """A repository on the branch `main`, with an identity and no commit."""

    def __init__(self, root):
        super().__init__(root)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "GIT_CONFIG_NOSYSTEM": "1"}
        self.intent_file = IntentFile(root / "intent", self.directory)
        self.run_git("symbolic-ref", "HEAD", "refs/heads/main")
        self.run_git("config", "user.name", "User")
        self.run_git("config", "user.email", "user@example.invalid")

    def query_git(self, *arguments):
        return self.run_git(*arguments).decode()

    def get_status(self):
        return self.query_git("status", "--short").splitlines()

    def install_hook(self, name, script, directory=".git/hooks"):
        self.write_files({f"{directory}/{name}": f"#!/bin/sh\n{script}\n"})
        (self.directory / directory / name).chmod(0o755)

    def commit_task(self, task, branch="main", **options):
        with tempfile.TemporaryDirectory(dir=self.root) as temporary_directory:
            repository = UserRepository(self.directory, self.env, Path(temporary_directory))
            snapshots = self.journal.open_snapshots(self.directory)
            source = TaskChanges(self.journal.get_record(task), snapshots, repository.root)
            return CommitTransaction(
                repository,
                source,
                CommitTask(task, branch, **options),
                base="",
                working_tree=WorkingTreeUpdater(repository, source, self.journal, snapshots),
                intent_file=self.intent_file,
                build_message=lambda files, omitted_paths: "Change the files",
            ).run_commit()
