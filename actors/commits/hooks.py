"""Runs the user's commit hooks on a planned tree, as `git commit` would."""

import os
import re
import subprocess
from codecs import BOM_UTF8
from pathlib import Path
from typing import NamedTuple

from yak.actors.changes.authorship.content_edits import ContentEdit
from yak.actors.changes.authorship.layout import is_layout_change
from yak.actors.changes.diffs.patches import format_path_note
from yak.actors.commits.repository import Entries, UserRepository, format_output, join_paths
from yak.actors.commits.tree import TreePlan
from yak.wire.errors import ErrorCode, YakError
from yak.wire.system.git import run_git
from yak.wire.system.git_branches import BRANCH_PREFIX, get_branch_tip, get_current_branch
from yak.wire.system.user_git import run_user_git

_COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
_LINKED_GIT_ENTRIES = ("git-crypt", "hooks")
_NUMBER = re.compile(rb"\d+")
_IDENTITY = re.compile(r"(.*) <(.*)> (.*)")


class HookResult(NamedTuple):
    """What the hooks made of a commit."""

    message: str
    updates: Entries
    """The entries that the hooks changed in the planned tree."""
    notes: list[str]


def has_commit_hooks(repository: UserRepository) -> bool:
    """Return whether a commit hook is installed, or the configuration defines any hook, and hooks may run."""
    if not repository.runs_hooks:
        return False
    if any(os.access(repository.hooks_directory / name, os.X_OK) for name in _COMMIT_HOOKS):
        return True
    return run_git(repository.root, "config", "--get-regexp", r"^hook\..*\.event$").returncode == 0


class CommitHooks:
    """The hooks of one commit on `branch`. They run in `directory`, a top level, and see `index` as staged."""

    def __init__(self, repository: UserRepository, directory: Path, index: Path, branch: str) -> None:
        self._repository = repository
        self._directory = directory
        self._index = index
        self._branch = branch
        self._env: dict[str, str] = {}
        self._author_variables = _read_author_variables(repository)

    def run_before_commit(self, plan: TreePlan, message: str, *, no_verify: bool) -> HookResult:
        """Run the hooks that precede the commit, which may change `index`. Raise `YakError` if one fails.

        If a file of the commit has other content in `directory`, they run in a temporary checkout.
        """
        repository = self._repository
        if self._is_exact_in_directory(plan):
            self._select_head(plan.parent, repository.allocate_path())
        else:
            self._create_checkout(plan.parent)
        updates: Entries = {}
        notes: list[str] = []
        if not no_verify:
            updates, notes = self._run_pre_commit(plan)
        planned_index = self._index.copy(repository.allocate_path())
        message_file = repository.allocate_path()
        message_file.write_text(message.rstrip("\n") + "\n", errors="replace")
        self._require_success("prepare-commit-msg", self._run_hook("prepare-commit-msg", str(message_file), "message"))
        if not no_verify:
            self._require_success("commit-msg", self._run_hook("commit-msg", str(message_file)))
        planned_index.replace(self._index)  # as in Git, only `pre-commit` can change the tree
        return HookResult(message_file.read_text(errors="replace"), updates, notes)

    def run_after_commit(self, commit: str) -> list[str]:
        """Run `post-commit`, and return a note if it fails."""
        self._select_head(commit, self._repository.allocate_path())
        process = self._run_hook("post-commit")
        return [f"The post-commit hook failed: {format_output(process)}"] if process.returncode else []

    def _is_exact_in_directory(self, plan: TreePlan) -> bool:
        return self._repository.hash_files(self._directory, plan.updates, self._index) == plan.updates

    def _select_head(self, commit: str, git_directory: Path) -> None:
        """Make HEAD `commit` for the hooks, through the branch if that is its tip, in a private `git_directory`."""
        repository = self._repository
        is_at_tip = get_branch_tip(repository.root, self._branch) == commit
        if self._directory == repository.root and is_at_tip and get_current_branch(repository.root) == self._branch:
            return
        (git_directory / "reftable").mkdir(parents=True)
        (git_directory / "commondir").write_bytes(os.fsencode(repository.common_directory) + b"\n")
        (git_directory / "HEAD").write_text(f"ref: {BRANCH_PREFIX}{self._branch}\n")  # reftable ignores its content
        for name in _LINKED_GIT_ENTRIES:
            if (repository.common_directory / name).exists():
                (git_directory / name).symlink_to(repository.common_directory / name)
        self._env["GIT_DIR"] = str(git_directory)
        if is_at_tip:
            self._run_git("symbolic-ref", "HEAD", BRANCH_PREFIX + self._branch)
        elif commit:
            self._run_git("update-ref", "--no-deref", "HEAD", commit)

    def _create_checkout(self, parent: str) -> None:
        """Check out the index in a new directory, with links to the ignored files, such as installed dependencies."""
        original = self._directory
        self._directory = self._repository.allocate_path()
        self._directory.mkdir()
        self._repository.run_git("checkout-index", "--all", "--index", index=self._index, work_tree=self._directory)
        self._select_head(parent, self._directory / ".git")
        self._env["UV_NO_SYNC"] = "1"  # `uv run` would point the linked environment at this directory
        options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
        for name in os.fsdecode(run_git(original, "ls-files", *options).stdout).split("\0")[:-1]:
            # The pattern `node_modules/` matches a directory, and no link to one.
            for target in (original / name).iterdir() if name.endswith("/") else [original / name]:
                link = self._directory / target.relative_to(original)
                if link.parent.resolve().is_relative_to(self._directory.resolve()) and not os.path.lexists(link):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(target)

    def _run_pre_commit(self, plan: TreePlan) -> tuple[Entries, list[str]]:
        """Run `pre-commit`, and return what it changed in the index, without the files that hold others' edits.

        A change in the workspace may be a save by the user. Unless it is only to the layout, the hook then runs again
        in a temporary checkout.
        """
        repository = self._repository
        planned_index = self._index.copy(repository.allocate_path())
        planned_entries = repository.read_index(self._index)
        self._run_git("update-index", "-q", "--refresh")
        output = self._run_git("ls-files", "-z", "--modified", "--others", "--exclude-standard")
        edited_paths = set(output.split(b"\0")[:-1])
        for is_retry in (False, True):
            process = self._run_hook("pre-commit")
            # A formatter commonly fails after it has rewritten a file, and passes on its own output.
            if process.returncode and not is_retry and not self._is_exact_in_directory(plan):
                self._run_git("update-index", "--add", "--remove", "-z", "--stdin", stdin=join_paths(plan.updates))
            else:
                self._require_success("pre-commit", process)
            entries = repository.read_index(self._index)
            changed_paths = {path for path, _ in entries.items() ^ planned_entries.items()}
            foreign_paths = {path for path in changed_paths if {path, path + b"/"} & edited_paths} - plan.updates.keys()
            updates = {path: entries.get(path) for path in changed_paths - foreign_paths}
            if self._directory == repository.root and not self._changes_only_layout(planned_entries, updates):
                planned_index.replace(self._index)
                return self._repeat_pre_commit(plan, planned_entries, updates)
            if not process.returncode:
                break
        repository.update_index(self._index, {path: planned_entries.get(path) for path in foreign_paths})
        return updates, [
            *format_path_note("The commit includes what the pre-commit hook changed in", updates),
            *format_path_note("The pre-commit hook staged other edits, which are not committed", foreign_paths),
        ]

    def _repeat_pre_commit(
        self, plan: TreePlan, planned_entries: Entries, first_updates: Entries
    ) -> tuple[Entries, list[str]]:
        """Run `pre-commit` in a temporary checkout. A timestamp keeps its first value, which the workspace has."""
        repository = self._repository
        self._create_checkout(plan.parent)
        updates, notes = self._run_pre_commit(plan)
        for path, second in updates.items():
            first = first_updates.get(path)
            if first and second and first != second and first.mode == second.mode and first.is_regular_file:
                planned = planned_entries.get(path)
                edit = ContentEdit(repository.read_blob(planned) if planned else b"", repository.read_blob(second))
                if _differs_only_in_new_numbers(edit, repository.read_blob(first)):
                    updates[path] = first
        repository.update_index(self._index, updates)
        return updates, notes

    def _changes_only_layout(self, entries: Entries, updates: Entries) -> bool:
        read_blob = self._repository.read_blob
        for path, after in updates.items():
            before = entries.get(path)
            if not (before and after and before.is_regular_file and before.mode == after.mode):
                return False
            if not is_layout_change(path, read_blob(before), read_blob(after)):
                return False
        return True

    def _run_hook(self, name: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        # A relative `core.hooksPath` may name ignored files, which only the workspace has.
        options = ("-c", f"core.hooksPath={self._repository.hooks_directory}") if self._env else ()
        return self._start_git(*options, "hook", "run", "--ignore-missing", name, "--", *arguments)

    def _run_git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        process = self._start_git(*arguments, stdin=stdin)
        if process.returncode:
            raise YakError(ErrorCode.WORK_FAILED, f"git {arguments[0]} failed: {format_output(process)}")
        return process.stdout

    def _start_git(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        env = {**self._repository.env, **self._author_variables, **self._env}
        env |= {"GIT_INDEX_FILE": str(self._index), "GIT_EDITOR": ":"}
        return run_user_git(self._directory, *arguments, env=env, stdin=stdin)

    @staticmethod
    def _require_success(name: str, process: subprocess.CompletedProcess[bytes]) -> None:
        if process.returncode:
            message = f"Nothing was committed. The {name} hook exited with {process.returncode}."
            raise YakError(ErrorCode.WORK_FAILED, f"{message}\n{format_output(process)}".strip())


def _differs_only_in_new_numbers(edit: ContentEdit, content: bytes) -> bool:
    """Return whether `content` is the result of `edit`, except for numbers in the lines to which it adds a number."""
    content = content.removeprefix(BOM_UTF8)
    if _NUMBER.split(content) != _NUMBER.split(edit.new_content):
        return False
    numbered_lines = {line for line in edit.added_lines if not edit.added_tokens.isdisjoint(_NUMBER.findall(line))}
    line_pairs = zip(edit.new_content.splitlines(), content.splitlines(), strict=True)
    return all(line == other_line or line in numbered_lines for line, other_line in line_pairs)


def _read_author_variables(repository: UserRepository) -> dict[str, str]:
    """Return the variables that `git commit` exports to its hooks; none if Git has no identity."""
    output = run_user_git(repository.root, "var", "GIT_AUTHOR_IDENT", env=repository.env).stdout
    if match := _IDENTITY.match(os.fsdecode(output)):
        return {"GIT_AUTHOR_NAME": match[1], "GIT_AUTHOR_EMAIL": match[2], "GIT_AUTHOR_DATE": f"@{match[3]}"}
    return {}
