"""Runs the script of one job in its checkout, and commits the result."""

import asyncio
import subprocess
import time
from functools import cached_property
from pathlib import Path

from yak.actors.commits.message import build_script_message
from yak.actors.commits.repository import format_output
from yak.actors.commits.transaction import explain_commit_failure
from yak.actors.execution.directory_environment import build_directory_environment
from yak.actors.execution.script_commands import build_script_variables, require_script_success
from yak.actors.script_worker import checkout, eligibility
from yak.actors.script_worker.receipts import (
    build_receipt,
    describe_committed_files,
    list_omission_notes,
    list_omitted_paths,
)
from yak.actors.script_worker.secrets import JobRedactor
from yak.actors.shell.command_environment import CommandEnvironment
from yak.actors.shell.git_credentials import mentions_git
from yak.actors.shell.runner import CommandResult, run_command
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol.script_worker import CommitScript, RunScript, ScriptJob, WorkerReply
from yak.wire.state.script_checkouts import CheckoutPaths
from yak.wire.system import git_branches
from yak.wire.system.git_settings import GitSetting
from yak.wire.system.processes import PROCESS_TAG_VARIABLE
from yak.wire.system.user_git import run_user_git


class JobRunner:
    """The steps of `job`. A later step may run in a new instance, since the checkout holds all state."""

    def __init__(self, job: ScriptJob) -> None:
        self.job = job
        self._workspace = Path(job.config.workspace)
        self._paths = CheckoutPaths.locate_checkout(self._workspace, Path(job.config.state_directory), job.id)
        self._script_task: asyncio.Task[CommandResult] | None = None
        self._is_canceled = False
        self._settings_listing: bytes | None = None

    async def run_operation(self, operation: RunScript | CommitScript) -> WorkerReply:
        """Return the redacted reply to `operation`, which has an error if it failed."""
        try:
            if isinstance(operation, RunScript):
                self._settings_listing = operation.settings_listing
                return await self._run_script()
            return await asyncio.to_thread(self._commit_changes, operation)
        except YakError as error:
            reply = WorkerReply(error=error.message, error_code=error.error_code.name)
        except (OSError, subprocess.TimeoutExpired) as error:
            reply = WorkerReply(error=f"The script's checkout failed: {error}")
        return await asyncio.to_thread(lambda: self._redactor.redact_data(reply))

    def cancel_script(self) -> None:
        """Kill the script, or keep it from starting."""
        self._is_canceled = True
        if self._script_task:
            self._script_task.cancel()

    @cached_property
    def _git_settings(self) -> list[GitSetting]:
        return eligibility.read_workspace_settings(self._workspace, self._settings_listing)

    @cached_property
    def _redactor(self) -> JobRedactor:
        return JobRedactor(self._workspace, self._git_settings)

    @cached_property
    def _environment(self) -> CommandEnvironment:
        return build_directory_environment(ToolchainState(self.job.toolchain), self.job.config, self._paths.tree)[0]

    async def _run_script(self) -> WorkerReply:
        start_time = time.monotonic()
        if not await asyncio.to_thread(self._create_checkout):
            return WorkerReply(needs_actor=True)
        job = self.job
        environment = self._environment
        prelude = environment.build_prelude(environment.changed_names, with_git_functions=mentions_git(job.script))
        env = (
            environment.variables | build_script_variables(job.config, job.id) | {PROCESS_TAG_VARIABLE: job.process_tag}
        )
        if not self._is_canceled:
            command = run_command(prelude + job.script, self._paths.tree, env, job.config.settings.check_timeout)
            self._script_task = asyncio.create_task(command)
            await asyncio.wait([self._script_task])
        if self._is_canceled or not self._script_task:
            return WorkerReply(error="The script was canceled.")
        return await asyncio.to_thread(self._collect_result, self._script_task.result(), start_time)

    def _create_checkout(self) -> bool:
        """Return False, with no checkout left, if the repository needs an actor."""
        if eligibility.needs_actor(self._workspace, self._git_settings):
            return False
        checkout.create_checkout(self._paths, self.job.start_commit)
        if eligibility.has_unsupported_files(self._paths.tree):
            self._paths.delete_checkout()
            return False
        # Loaded off the event loop, and before the script can delete a credential file.
        _ = self._redactor, self._environment
        return True

    def _collect_result(self, result: CommandResult, start_time: float) -> WorkerReply:
        self._redactor.load_secrets(self._paths.tree)
        output = require_script_success(self._redactor.redact_data(result), self.job.config.settings)
        changes = checkout.stage_changes(self._paths, self.job.start_commit)
        if not changes:
            return WorkerReply(output=output)
        receipt = build_receipt(self._paths, changes, self.job.start_commit, time.monotonic() - start_time)
        return WorkerReply(output=output, receipt=self._redactor.redact_data(receipt))

    def _commit_changes(self, operation: CommitScript) -> WorkerReply:
        """Return the commit, which an interrupted call may have made already; none if nothing is staged."""
        if not self._paths.git_directory.exists():
            raise YakError(ErrorCode.NOT_FOUND, "The script's checkout was removed. Run the batch again.")
        files = describe_committed_files(operation.receipt)
        if not files:
            return WorkerReply(notes=list_omission_notes(operation.receipt))
        message = operation.message or self._build_message(files, operation)
        if checkout.read_head(self._paths) == self.job.start_commit:
            self._write_commit(message)
        commit = checkout.read_head(self._paths)
        self._move_branch(operation, commit, reason=f"commit: {message.partition('\n')[0]}")
        secret_paths = self._redactor.list_secret_paths(commit)
        return WorkerReply(
            commit=commit, secret_paths=secret_paths, omitted_paths=list_omitted_paths(operation.receipt)
        )

    def _move_branch(self, operation: CommitScript, commit: str, *, reason: str) -> None:
        git_branches.require_not_checked_out(self._workspace, operation.branch)
        if not git_branches.update_branch(
            self._workspace,
            operation.branch,
            commit,
            expected_tip=operation.expected_tip,
            reason=reason,
            may_have_hooks=any(key.startswith("hook.") for _, key, _ in self._git_settings),
        ):
            raise YakError(ErrorCode.CONFLICT, f"The branch {operation.branch} moved while the script ran.")

    def _build_message(self, files: list[str], operation: CommitScript) -> str:
        script = self._redactor.redact_data(self.job.script)
        return self._redactor.redact_data(build_script_message(script, operation.branch, files, operation.receipt))

    def _write_commit(self, message: str) -> None:
        for name in ("index.lock", "HEAD.lock"):  # left by a process that was killed
            (self._paths.git_directory / name).unlink(missing_ok=True)
        environment = self._environment
        env = environment.variables | environment.git_variables | {PROCESS_TAG_VARIABLE: self.job.process_tag}
        arguments = ("-c", "core.logAllRefUpdates=false", "commit", "--quiet", "--cleanup=whitespace", "--file=-")
        process = run_user_git(self._paths.tree, *arguments, env=env, stdin=message.encode(errors="replace"))
        if process.returncode:
            error = YakError(ErrorCode.WORK_FAILED, f"git commit failed: {format_output(process)}")
            setting = checkout.run_checkout_git(self._paths, "config", "--bool", "--default=false", "commit.gpgSign")
            raise explain_commit_failure(error, is_signed=setting == b"true\n")
