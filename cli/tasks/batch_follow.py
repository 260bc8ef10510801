"""Follows a batch until nothing in it runs, across restarts of the host. A signal only detaches from it."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from yak.cli.app.errors import select_exit_code
from yak.cli.app.group import GlobalOptions
from yak.cli.client.connection import ControlClient, HostUnavailableError
from yak.cli.client.ledger import fetch_inbox
from yak.cli.client.reconnection import RECONNECT_TIMEOUT_SECONDS, call_with_reconnection
from yak.cli.output import terminal
from yak.cli.output.batch_progress import BatchProgress, open_batch_progress
from yak.cli.output.batches import format_batch_command, print_batch_status
from yak.wire.errors import ExitCode
from yak.wire.models.batches import BatchStatus, EntryStatus
from yak.wire.protocol.batch_commands import MAX_WAIT_SECONDS, WaitForBatch

_DETACH_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
_SIGNAL_EXIT_CODE_OFFSET = 128
_RESUME_TIMEOUT_SECONDS = 3
"""How long an entry may still be `waiting` after its task has left the inbox."""
_MIN_POLL_INTERVAL_SECONDS = 0.05
_POLL_INTERVAL_SECONDS_PER_ENTRY = 0.003
"""Limits the host's work for one follower, since each reply holds the whole status."""


class _DetachSignal(BaseException):
    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


def follow_batch(options: GlobalOptions, status: BatchStatus, timeout: float | None = None) -> int:
    """Show the progress from `status` on, print the final status, and return the exit code.

    Stop once no entry is queued or working, after `timeout` seconds, or at a signal; the batch continues in the last
    two cases. Raise `YakError` if the batch is discarded or the host stays unavailable.
    """
    follower = _BatchFollower(options, status, timeout)
    wait_command = format_batch_command(options, "wait", status.name)
    try:
        with _raise_on_signals():
            if status.is_running:  # a closed terminal cannot be told afterwards
                terminal.print_stderr(f"The host runs the batch. Ctrl+C detaches; to return: {wait_command}")
            follower.wait_until_stopped()
    except _DetachSignal as detach_signal:
        with suppress(OSError):  # after SIGHUP the terminal is gone
            if options.json:
                terminal.print_json(follower.status)
            cancel_command = format_batch_command(options, "cancel", status.name)
            terminal.print_stderr(f"Detached. The batch continues.\nnext: {wait_command}\nTo stop it: {cancel_command}")
        return _SIGNAL_EXIT_CODE_OFFSET + detach_signal.signal_number
    except HostUnavailableError as error:
        raise HostUnavailableError(f"The host has stopped. To start it and resume the batch: {wait_command}") from error
    print_batch_status(options, follower.status)
    return get_batch_exit_code(follower.status)


def get_batch_exit_code(status: BatchStatus) -> ExitCode:
    """Return the exit code of a fan-out with the results of `status`, or `TIMED_OUT` if it is still running."""
    if status.is_running:
        return ExitCode.TIMED_OUT
    return select_exit_code([_get_entry_exit_code(entry) for entry in status.agents])


def _get_entry_exit_code(entry: EntryStatus) -> ExitCode:
    if entry.state == "waiting":
        return ExitCode.WAITING
    return ExitCode.FAILED if entry.state == "failed" else ExitCode.DONE


@contextmanager
def _raise_on_signals() -> Iterator[None]:
    def raise_detach_signal(signal_number: int, _frame: object) -> None:
        raise _DetachSignal(signal_number)

    previous_handlers = {
        number: signal.signal(number, raise_detach_signal)
        for number in _DETACH_SIGNALS
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


class _BatchFollower:
    """Polls one batch. `status` is the latest that it received."""

    def __init__(self, options: GlobalOptions, status: BatchStatus, timeout: float | None) -> None:
        self.status = status
        self._options = options
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def wait_until_stopped(self) -> None:
        with open_batch_progress() as progress:
            notice = f"The host is unavailable. Waiting up to {RECONNECT_TIMEOUT_SECONDS} s for it to restart."
            poll_status = partial(self._poll_status, progress)
            on_disconnect = partial(progress.show_notice, notice)
            call_with_reconnection(self._options.paths, poll_status, self._deadline, on_disconnect)

    def _poll_status(self, progress: BatchProgress, client: ControlClient) -> None:
        while self._get_remaining_seconds() > 0:
            if self.status.is_running:
                progress.show_status(self.status)
                self._wait_for_change(client, MAX_WAIT_SECONDS)
                progress.show_status(self.status)  # It may be the last.
            elif not (self._has_answered_entry(client) and self._wait_for_change(client, _RESUME_TIMEOUT_SECONDS)):
                return

    def _wait_for_change(self, client: ControlClient, timeout: float) -> bool:
        revision = self.status.revision
        interval = max(_MIN_POLL_INTERVAL_SECONDS, _POLL_INTERVAL_SECONDS_PER_ENTRY * len(self.status.agents))
        command = WaitForBatch(self.status.name, revision, min(timeout, self._get_remaining_seconds()), interval)
        self.status = client.call(command, BatchStatus)
        return self.status.revision != revision

    def _has_answered_entry(self, client: ControlClient) -> bool:
        """Return whether a waiting entry's task has left the inbox, as just after `yakctl reply`."""
        task_ids = {entry.task for entry in self.status.agents if entry.state == "waiting"}
        return bool(task_ids and task_ids - {entry.id for entry in fetch_inbox(client)})

    def _get_remaining_seconds(self) -> float:
        return MAX_WAIT_SECONDS if self._deadline is None else max(0, self._deadline - time.monotonic())
