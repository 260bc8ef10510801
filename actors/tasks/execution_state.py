"""The internal state of a task, which survives a restart. Clients never see it.

It is stored as one flat JSON object in the column `tasks.work`, and `field(name=...)` pins each stored key.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Struct, convert, field, json, to_builtins

from yak.actors.checks.baselines.cache import EnvironmentHashes
from yak.actors.checks.runs.results import CheckResult
from yak.actors.policy.actions import Action
from yak.actors.tasks.input_responses import AnswerRecord
from yak.actors.tasks.scheduler import READ_ONLY_QUEUE, get_write_queue_name
from yak.actors.tasks.toolchain_state import ToolchainState
from yak.wire.a2a.types import TaskState
from yak.wire.models.input_requests import InputRequest
from yak.wire.models.receipts import TaskUsage
from yak.wire.protocol.ledger_messages import Assignment, RequestRevision
from yak.wire.protocol.operations import CallerOrigin
from yak.wire.protocol.status_texts import INTERRUPTED_TEXT
from yak.wire.state.sessions import MAIN_CONVERSATION, SessionOwner


class TerminalStatus(NamedTuple):
    """The final state of a task, with the text and data of its status message."""

    state: TaskState
    text: str = ""
    data: dict[str, str] | None = None


COMPLETED = TerminalStatus(TaskState.COMPLETED)
CANCELED = TerminalStatus(TaskState.CANCELED)
INTERRUPTED = TerminalStatus(TaskState.FAILED, INTERRUPTED_TEXT)


class PendingMessage(Struct, omit_defaults=True):
    """A caller's message that no turn has consumed yet."""

    entry_index: int = field(name="entry")
    origin: CallerOrigin
    command_length: int = field(default=0, name="skip")
    """The number of leading characters that are a slash command, and so are not sent to the model."""


class TurnState(Struct, omit_defaults=True):
    """The input of the next turn, and the totals of the turns so far. `ActiveTask` starts and stops turns."""

    pending_messages: list[PendingMessage] = field(default_factory=list, name="inputs")
    pending_instructions: list[str] = field(default_factory=list, name="notes")
    """The host's text for the next turn, such as the answer to the model's question."""
    count: int = field(default=0, name="turns")
    is_running: bool = field(default=False, name="live")
    """A turn has started, and is neither ended nor suspended. After a restart, such a turn is never run again."""
    pause_notice: str = ""
    """Set while a turn is suspended, and kept if it ends unresumed: tells the next turn what was stopped."""
    usage: TaskUsage = field(default_factory=TaskUsage)
    session_owner: SessionOwner | None = None
    """The backend of the latest turn, whose session has the task's messages so far."""

    @property
    def has_pending_input(self) -> bool:
        """Whether a message or an instruction needs another turn."""
        return bool(self.pending_messages or self.pending_instructions)

    @property
    def token_count(self) -> int:
        """The input and output tokens of all turns."""
        return self.usage.input_tokens + self.usage.output_tokens

    def add_message(self, message: PendingMessage) -> None:
        """Queue `message` for the next turn."""
        self.pending_messages.append(message)

    def repeat_first_message(self, origin: CallerOrigin) -> None:
        """Send the task's first message to the model again, ahead of any pending message."""
        self.pending_messages.insert(0, PendingMessage(0, origin))

    def add_instruction(self, text: str) -> None:
        """Queue the host's `text` for the next turn."""
        self.pending_instructions.append(text)

    def start(self) -> tuple[list[PendingMessage], list[str]]:
        """Mark a turn as running, and remove and return the pending messages and instructions."""
        pending_input = (self.pending_messages, self.pending_instructions)
        self.pending_messages = []
        self.pending_instructions = []
        self.count += 1
        self.resume()
        return pending_input

    def revert_start(self, messages: list[PendingMessage], instructions: list[str]) -> None:
        """Undo `start`, which returned `messages` and `instructions`, for a turn that the model has not answered."""
        self.pending_messages[:0] = messages
        self.pending_instructions[:0] = instructions
        self.count -= 1
        self.stop()

    def repeat_start(self, messages: list[PendingMessage], instructions: list[str]) -> None:
        """Undo `revert_start`. Input that has arrived since stays pending."""
        self.pending_messages = [message for message in self.pending_messages if message not in messages]
        del self.pending_instructions[: len(instructions)]
        self.count += 1
        self.resume()

    def suspend(self, pause_notice: str) -> None:
        """Mark the turn as waiting for a person, so that a restart leaves the task waiting."""
        self.is_running = False
        self.pause_notice = pause_notice

    def resume(self) -> None:
        """Mark the turn as running."""
        self.is_running = True
        self.pause_notice = ""

    def stop(self) -> None:
        """Mark the turn as ended, so that a restart does not fail the task as interrupted."""
        self.is_running = False

    def record_tool_call(self) -> None:
        """Count one tool call."""
        self.usage.tool_calls += 1

    def record_tokens(self, input_tokens: int, output_tokens: int) -> None:
        """Add the tokens of one model call."""
        self.usage.input_tokens += input_tokens
        self.usage.output_tokens += output_tokens

    def record_duration(self, seconds: float) -> None:
        """Add `seconds` to the task's running time."""
        self.usage.seconds = round(self.usage.seconds + seconds, 3)


class ApprovalState(Struct, omit_defaults=True):
    """The open input request and the approvals so far. `TaskAuthorizer` makes decisions from it."""

    input_request: InputRequest | None = field(default=None, name="pause")
    pending_actions: tuple[Action, ...] = field(default=(), name="wanted")
    """The tool call that `input_request` asks to approve."""
    pending_commands: list[str] = field(default_factory=list, name="proposed")
    """The host's own commands that `input_request` asks to approve."""
    grants: list[tuple[Action, ...]] = []
    """Approved tool calls, each valid for one use."""
    grant_digests: dict[str, str] = {}
    """By a hash of a tool call: a digest of the files that it would overwrite or discard when its approval opened."""
    command_approvals: dict[str, bool] = field(default_factory=dict, name="cleared")
    """For each of the host's commands that a person was asked about, whether it was approved."""
    last_answer: AnswerRecord | None = None
    """How the previous question was answered, which decides whether the next answer needs a `requestId`."""

    def open_request(
        self, request: InputRequest, *, actions: tuple[Action, ...] = (), commands: Iterable[str] = ()
    ) -> None:
        """Make `request` the open input request. An approval request is for either `actions` or `commands`."""
        self.input_request = request
        self.pending_actions = actions
        self.pending_commands = list(commands)

    def close_request(self) -> None:
        """Remove the open input request, if there is one."""
        self.input_request = None
        self.pending_actions = ()
        self.pending_commands = []

    def record_answer(self, answer: AnswerRecord) -> None:
        """Record how the open input request was answered."""
        self.last_answer = answer

    def decide_pending_commands(self, *, is_approved: bool) -> None:
        """Approve or deny `pending_commands` for the rest of the task."""
        self.command_approvals |= dict.fromkeys(self.pending_commands, is_approved)

    def grant_pending_actions(self) -> None:
        """Allow one tool call that is identical to `pending_actions`."""
        self.grants.append(self.pending_actions)

    def bind_grant(self, call_hash: str, digest: str) -> None:
        """Record that a grant for the tool call with `call_hash` is valid only while its files have `digest`."""
        self.grant_digests[call_hash] = digest

    def consume_grant(self, actions: tuple[Action, ...]) -> None:
        """Remove one grant for `actions`, if there is one."""
        if actions in self.grants:
            self.grants.remove(actions)


class BaselineContext(Struct, omit_defaults=True):
    """The conditions under which a task's baseline was taken."""

    time_ns: int
    environment_hash: EnvironmentHashes | None = field(default=None, name="surroundings")
    reused_commands: list[str] = []
    """The checks whose baseline is an earlier task's pass."""
    deferred_commands: list[str] = []
    """The checks at the first write, if they did not run then. They are not yet authorized."""
    ignored_paths: list[str] | None = None
    """The ignored paths at the first write, if the baseline was deferred and a copy of the tree can stand in for it."""
    has_copy_run: bool = False
    """The deferred checks have run in a copy before a call that may change their environment."""


class VerificationState(Struct, omit_defaults=True):
    """The options, baseline and repairs of a task's checks. `TaskVerifier` drives it."""

    acceptance_command: str = field(default="", name="accept")
    """A command that must exit with 0 when the model has finished."""
    skips_checks: bool = False
    has_test_goal: bool = False
    """The request asks for a test to pass, so the checks run even if no file changes."""
    is_checks_only: bool = field(default=False, name="is_verification")
    """The task only runs the checks, so nothing is reviewed or repaired."""
    requires_consumers: bool = False
    """The task is `/verify --consumers`."""
    library_baseline: str = ""
    """An export of the library with which its consumers compare the task's tree; empty to revert the task's changes."""
    baseline: list[CheckResult] | None = None
    """The checks' results without the task's changes, as far as measured. Once it is set, changes are tracked."""
    baseline_context: BaselineContext | None = None
    has_program_before_baseline: bool = False
    """A program with unknown effects ran while the baseline was deferred, and may have made the baseline fail."""
    has_run_checks: bool = False
    """A check has started, so the journal may hold what it wrote."""
    protected_paths: list[str] = []
    """Files that others changed, which a repair must not write."""
    repair_count: int = field(default=0, name="repairs")
    confirmed_failures: dict[str, dict[str, list[str]]] = {}
    """By check and test, the message hashes of the new failures that recurred in each of the latest reruns."""
    pending_notes: list[str] = field(default_factory=list, name="lessons")
    """Lines to append to the project's notes if the verdict is `verified`."""
    setup_warnings: list[str] = []
    """What the task's worktree lacks, and why. The model and the receipt get them."""

    @property
    def pending_baseline_commands(self) -> list[str]:
        """The checks whose baseline was deferred, and has not been taken since."""
        measured_commands = {result.command for result in self.baseline or ()}
        deferred_commands = self.baseline_context.deferred_commands if self.baseline_context else []
        return [command for command in deferred_commands if command not in measured_commands]

    def add_setup_warnings(self, warnings: list[str]) -> list[str]:
        """Store those of `warnings` that are new, and return them."""
        new_warnings = [warning for warning in warnings if warning not in self.setup_warnings]
        self.setup_warnings += new_warnings
        return new_warnings

    def set_options(self, *, acceptance_command: str, skips_checks: bool) -> None:
        """Set the options from the metadata of the task's first message."""
        self.acceptance_command = acceptance_command
        self.skips_checks = skips_checks

    def record_request(self, *, has_test_goal: bool) -> None:
        """Record a caller's message. It may ask for changes to any file, so no path stays protected."""
        self.has_test_goal |= has_test_goal
        self.protected_paths = []

    def mark_checks_only(self) -> None:
        """Record that the task runs the checks without a model."""
        self.is_checks_only = True

    def require_consumers(self) -> None:
        """Make a task that only runs the checks also have the consumers checked."""
        self.requires_consumers = True

    def mark_checks_started(self) -> None:
        """Record that a check is about to run."""
        self.has_run_checks = True

    def set_baseline(self, baseline: list[CheckResult] | None, context: BaselineContext | None) -> None:
        """Set the results with which the checks after the task's changes are compared."""
        self.baseline = baseline
        self.baseline_context = context

    def set_confirmed_failures(self, command: str, failures: dict[str, list[str]]) -> None:
        """Replace the `confirmed_failures` of the check `command`."""
        self.confirmed_failures.pop(command, None)
        if failures:
            self.confirmed_failures[command] = failures

    def start_repair(self, foreign_paths: set[str]) -> None:
        """Count a repair, and add `foreign_paths` to the protected paths."""
        self.protected_paths = sorted(foreign_paths.union(self.protected_paths))
        self.repair_count += 1

    def add_note(self, note: str) -> None:
        """Add `note` to `pending_notes`."""
        self.pending_notes.append(note)


class DelegationState(Struct, omit_defaults=True):
    """A task's part in work requests between agents. `execution/delegation.py` reports it to the ledger."""

    assignment: Assignment | None = None
    """The work request that the task serves."""
    is_acceptance_passed: bool | None = field(default=None, name="passed")
    """Whether the assignment's acceptance command exited with 0; None if it has not run."""
    is_delivery_exported: bool = field(default=False, name="frozen")
    """The tree has been copied to the delivery directory, and the copy may be in use."""
    has_opened_requests: bool = field(default=False, name="delegates")
    """Set before a request is sent to the ledger, so also if the ledger refused it."""
    awaited_requests: dict[str, bool] = field(default_factory=dict, name="waits")
    """For each request that the task has opened, whether the task still waits for it."""
    pending_revisions: list[RequestRevision] = field(default_factory=list, name="moves")
    """The request revisions on which the task must submit a step."""
    provider_workspaces: list[str] = []
    """The workspaces of the agents whose deliveries the task may use. Their secrets are masked too."""
    earlier_task_ids: list[str] = []
    """The tasks that changed files in the earlier rounds of the assignment's request, newest first."""

    @property
    def must_report(self) -> bool:
        """Whether the ledger must be told when the task ends."""
        return self.has_opened_requests or self.assignment is not None

    @property
    def is_later_round(self) -> bool:
        """Whether the task continues from an earlier task of the same request."""
        return bool(self.assignment and self.assignment.follows)

    def list_open_requests(self) -> list[str]:
        """Return the ids of the requests that the task still waits for."""
        return [request_id for request_id, is_open in self.awaited_requests.items() if is_open]

    def mark_request_sent(self) -> None:
        """Record that the task is about to ask the ledger to open a request."""
        self.has_opened_requests = True

    def await_request(self, request_id: str) -> None:
        """Wait for `request_id`, unless the notification of its end arrived first."""
        self.awaited_requests.setdefault(request_id, True)

    def mark_request_ended(self, request_id: str) -> None:
        """Stop waiting for `request_id`."""
        self.awaited_requests[request_id] = False

    def add_provider_workspace(self, workspace: str) -> None:
        """Record that the task may use a delivery from `workspace`, unless that is empty."""
        if workspace and workspace not in self.provider_workspaces:
            self.provider_workspaces.append(workspace)

    def add_revision(self, revision: RequestRevision) -> None:
        """Record that the task must submit a step on `revision`."""
        self.pending_revisions.append(revision)

    def remove_reported_revisions(self, count: int) -> None:
        """Remove the oldest `count` pending revisions. Newer ones may have arrived during the report."""
        del self.pending_revisions[:count]

    def record_acceptance(self, *, is_passed: bool) -> None:
        """Record the result of the assignment's acceptance command."""
        self.is_acceptance_passed = is_passed

    def mark_delivery_exported(self) -> None:
        """Record that the delivery directory is complete, so that it is never written again."""
        self.is_delivery_exported = True


class ExecutionState(Struct, omit_defaults=True):
    """A task's options and its state groups. Change a group only through its methods."""

    origin: CallerOrigin
    conversation: str = MAIN_CONVERSATION
    read_only: bool = False
    worktree: str = ""
    """The name of the task's worktree; empty for the workspace."""
    base_ref: str = ""
    """The ref of which the worktree is a clean checkout; empty if it is a copy of the workspace."""
    script: str = ""
    """The shell command that makes the task's changes in place of a model."""
    is_batch_task: bool = False
    """Whether a batch sent it. Its changes then reach the repository only through the host's commit."""
    stage: Literal["work", "plan", "verify", "measure", "accept", "script"] = "work"
    max_file_count: int | None = field(default=None, name="file_limit")
    """The number of files that a mission may change."""
    terminal_status: TerminalStatus | None = field(default=None, name="ending")
    """The status that the task ends with, once its receipt is built and the ledger has its report."""

    turn: TurnState = field(default_factory=TurnState)
    approval: ApprovalState = field(default_factory=ApprovalState)
    verification: VerificationState = field(default_factory=VerificationState)
    delegation: DelegationState = field(default_factory=DelegationState)
    toolchain: ToolchainState = field(default_factory=ToolchainState)

    @property
    def queue_name(self) -> str:
        """The scheduler queue in which the task runs."""
        return READ_ONLY_QUEUE if self.read_only else get_write_queue_name(self.worktree)


STATE_GROUPS = ("turn", "approval", "verification", "delegation", "toolchain")
"""The fields of `ExecutionState` whose own fields are stored at the top level."""


def encode_execution_state(execution: ExecutionState) -> bytes:
    """Return `execution` as a flat JSON object."""
    fields: dict[str, Any] = to_builtins(execution)
    for group in STATE_GROUPS:
        fields |= fields.pop(group)
    return json.encode(fields)


def decode_execution_state(content: bytes) -> ExecutionState:
    """Parse the output of `encode_execution_state`. Each group reads its own keys and ignores the others."""
    fields = json.decode(content)
    return convert(fields | dict.fromkeys(STATE_GROUPS, fields), ExecutionState)
