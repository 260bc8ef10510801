"""Supervises one agent's actor: starts it for calls, stops it when idle, and restarts it after a crash."""

import logging
import os
import secrets
import signal
from pathlib import Path
from typing import Literal

import anyio
import anyio.to_thread

from yak.supervisor.processes.agent_files import (
    clean_up_after_crash,
    has_unmasked_logs,
    read_log_tail,
    read_saved_status,
)
from yak.supervisor.processes.context import SupervisorContext
from yak.supervisor.processes.launcher import ActorProcess, LaunchError
from yak.supervisor.processes.lifecycle import Event, LifecycleState, Phase
from yak.supervisor.processes.pending_calls import PendingCall, PendingCallTable
from yak.supervisor.processes.restart_policy import MAX_RESTART_COUNT, RESTART_PERIOD_SECONDS, RestartPolicy
from yak.supervisor.processes.sleep_timer import SleepTimer
from yak.supervisor.processes.watchdog import HangWatchdog
from yak.wire.backends.capabilities import BACKENDS
from yak.wire.errors import ErrorCode, YakError
from yak.wire.protocol import frames
from yak.wire.protocol.control import AgentState
from yak.wire.protocol.ledger_messages import CreateAssignedTask
from yak.wire.protocol.operations import CancelTask, CommitTask, ReadSummaries, SendMessage
from yak.wire.settings import ActorConfig
from yak.wire.state.disk_space import DISK_FULL_CAUSE, is_disk_full
from yak.wire.version import BUILD_ID

log = logging.getLogger(__name__)

type ShutdownMode = Literal["drain", "stop", "remove"]

STOP_TIMEOUT_SECONDS = 3.0
_KILL_RETRY_SECONDS = 0.005


class _ActorCrashError(Exception):
    """The actor process ended without being asked to. The message is the reason."""


class ActorHandle:
    """Performs the I/O of one agent's lifecycle; `lifecycle.py` defines the states and transitions.

    A sleeping agent has no process and no async task.
    """

    def __init__(self, config: ActorConfig, context: SupervisorContext) -> None:
        self.config = config
        self.state = LifecycleState()
        self.error: str | None = None
        self.process: ActorProcess | None = None
        self.restart_count = 0
        self.call_count = 0
        self.activity_count = 0
        """Increases when the agent's tasks change, so that a client knows when to list them again."""
        self.summary, self.inbox_entries = read_saved_status(config)
        self._context = context
        self._restart_policy = RestartPolicy()
        self._pending_calls = PendingCallTable(config.agent, self.send_frame, self._handle_call_closed)
        self._watchdog = HangWatchdog(
            context.options.hang_timeout,
            send_ping=lambda: self.send_frame(frames.Ping()),
            is_booting=lambda: self.state.phase is Phase.BOOTING,
        )
        self._has_lost_workspace = False
        """Whether the workspace was missing at the latest failure."""
        self._has_full_disk = False
        """Whether the disk of the state directory was full at the latest failure."""
        self._identity = b""
        """The socket identity of the current process."""
        self._shutdown_request: frames.Shutdown | None = None
        self._sleep_timer = SleepTimer(context.options.idle_timeout, self._try_sleep)
        self._process_ended: anyio.Event | None = None
        """Exists while `_run_process` runs, and is set when it returns."""
        self._supervision_ended: anyio.Event | None = None
        """Exists while `_supervise_process` runs, and is set when it returns."""

    @property
    def status(self) -> AgentState:
        """The agent's public status."""
        return self.state.status

    @property
    def pid(self) -> int | None:
        """The pid of the actor, or None if it has no process."""
        return self.process.pid if self.process else None

    @property
    def idle_seconds(self) -> float:
        """The time since the process last had work. It is 0 if there is no process that could sleep."""
        return self._sleep_timer.elapsed_seconds if self._can_sleep() else 0

    def find_workspace_error(self) -> str | None:
        """Return why the agent refuses new tasks, if its workspace has moved or is missing."""
        try:
            self._context.registry.require_workspace(self.config.agent)
        except YakError as error:
            return error.message
        return None

    def reset_and_start(self) -> None:
        """Clear any failure and claim the workspace. Launch a process only if the agent needs one."""
        self._apply_event(Event.RESET)
        self.error = None
        self._restart_policy = RestartPolicy()
        try:
            self._context.registry.claim_workspace(self.config.agent)
        except YakError as error:
            self._fail_agent(error.message)
            return
        if self._needs_process():
            self._start_supervision()

    def reset_if_cause_removed(self) -> None:
        """Clear a failure if its cause has ended: a missing workspace, or a full disk."""
        if self._has_lost_workspace and self.status == "failed" and os.path.isdir(self.config.workspace):
            self.reset_and_start()
        self.reset_if_disk_has_space()

    def reset_if_disk_has_space(self) -> None:
        """Clear a failure that a full disk caused, if space has since been freed."""
        if self._has_full_disk and self.status == "failed" and not is_disk_full(Path(self.config.state_directory)):
            self.reset_and_start()

    def wake_if_logs_unmasked(self) -> None:
        """Start an actor, which masks the logs that the last one could not."""
        if has_unmasked_logs(Path(self.config.state_directory)):
            self._start_supervision()

    def update_config(self, config: ActorConfig) -> None:
        """Store `config`, and send it to the process if there is one."""
        self.config = config
        self.send_frame(frames.Configure(config))
        self._context.change_notifier.notify_waiters()

    def open_call(self, pending_call: PendingCall) -> None:
        """Send `pending_call`, or buffer it until a process is ready. Raise UNAVAILABLE or BUSY if it is refused."""
        self.reset_if_cause_removed()
        if not self.state.accepts_calls:
            raise self._build_unavailable_error()
        operation = pending_call.call.operation
        # Without a process, an assignment fails the launch instead, and the ledger then escalates its request.
        if isinstance(operation, SendMessage) or (isinstance(operation, CreateAssignedTask) and self.process):
            self._context.registry.require_workspace(self.config.agent)
        self._pending_calls.add_call(pending_call)
        if not isinstance(operation, ReadSummaries):
            self.call_count += 1
        if self.state.phase is Phase.RUNNING:
            self._pending_calls.send_call(pending_call)
        else:
            self._start_supervision()

    def close_call(self, pending_call: PendingCall) -> None:
        """Stop tracking `pending_call`, and cancel it in the actor if it is still open there. Idempotent."""
        self._pending_calls.close_call(pending_call)

    def sleep_once_idle(self) -> None:
        """Put the current process to sleep as soon as it has no work, without waiting for the idle timeout."""
        if self.process and self.config.persistent:  # Otherwise it would lose its tasks.
            self._sleep_timer.request_early_sleep()

    def send_frame(self, frame: frames.ToActor) -> None:
        """Send `frame` to the process, or drop it if no process reads frames."""
        if self.state.accepts_frames:
            self._context.transport.send_frame(self._identity, frame)

    async def stop_process(self, mode: ShutdownMode) -> None:
        """Shut down the current process and wait for its exit. Except in a drain, kill it after STOP_TIMEOUT_SECONDS.

        Another process starts if the agent needs one and is not stopping.
        """
        process_ended = self._process_ended
        if process_ended is None:
            return
        self._shutdown_request = frames.Shutdown(mode)
        # An actor cannot record a turn's changes at a workspace's old path. After a kill, the next one does.
        if not (mode == "stop" and self.summary.running and self._context.registry.find_new_path(self.config.agent)):
            self.send_frame(self._shutdown_request)
            with anyio.move_on_after(None if mode == "drain" else STOP_TIMEOUT_SECONDS):
                await process_ended.wait()
        while not process_ended.is_set():  # A launch in progress has no pid to kill yet, so retry.
            self._kill_process("it did not stop in time")
            with anyio.move_on_after(_KILL_RETRY_SECONDS):
                await process_ended.wait()

    async def stop_agent(self, mode: ShutdownMode) -> None:
        """Shut down the process, launch no other, and fail the calls that remain."""
        if mode == "remove" and (self.summary.is_busy or self.inbox_entries) and self.status != "failed":
            # Tasks with changes must get their receipts now, and not when the agent is added again.
            self._start_supervision()
            await anyio.sleep(0)
        self._apply_event(Event.STOP)
        await self.stop_process(mode)
        if self._supervision_ended:
            await self._supervision_ended.wait()
        if mode == "remove":
            self.inbox_entries = []
        self._pending_calls.fail_all_calls(self._build_unavailable_error())

    def _apply_event(self, event: Event) -> None:
        self.state = self.state.apply_event(event)
        self._context.change_notifier.notify_waiters()

    def _needs_process(self) -> bool:
        return bool(self._pending_calls) or self.summary.is_busy or not self._context.options.idle_timeout

    def _start_supervision(self) -> None:
        if not self._supervision_ended:
            self._supervision_ended = anyio.Event()
            self._context.task_group.start_soon(self._supervise_process, self._supervision_ended)

    async def _supervise_process(self, supervision_ended: anyio.Event) -> None:
        """Run one process after another for as long as the agent needs one."""
        try:
            while self.state.is_in_service:
                try:
                    await self._run_process()
                except (_ActorCrashError, LaunchError) as crash:
                    self._pending_calls.requeue_sent_calls(is_store_persistent=self.config.persistent)
                    await self._back_off(str(crash))
                else:
                    self._pending_calls.requeue_sent_calls(is_store_persistent=self.config.persistent)
                    if not self._needs_process():
                        return
        except YakError as error:
            self._fail_agent(error.message)
        except Exception as error:  # One agent's failure must not affect the others.
            log.exception("Supervising %s failed.", self.config.agent)
            self._fail_agent(f"It could not be started: {error}")
        finally:
            self._supervision_ended = None
            supervision_ended.set()

    async def _back_off(self, crash_reason: str) -> None:
        """Wait before the next launch. Raise `YakError` if the restart limit is exceeded."""
        log.warning("The actor of %s crashed: %s.", self.config.agent, crash_reason)
        if self.status == "stopping":
            return
        delay = self._restart_policy.record_crash(anyio.current_time())
        if delay is None:
            limit = f"{MAX_RESTART_COUNT} restarts in {RESTART_PERIOD_SECONDS:.0f} s"
            log_tail = read_log_tail(Path(self.config.state_directory))
            message = f"Its actor crashed again after {limit}: {crash_reason}.\n{log_tail}"
            raise YakError(ErrorCode.UNAVAILABLE, message.strip())
        self._apply_event(Event.BACK_OFF)
        self.restart_count += 1
        await anyio.sleep(delay)

    async def _run_process(self) -> None:
        """Launch one process, and return when it has exited on request.

        Raise `_ActorCrashError` or `LaunchError` if a restart may help, and `YakError` if it cannot.
        """
        context = self._context
        context.registry.claim_workspace(self.config.agent)
        process_tag = f"{context.process_tag}{self.config.agent}/{secrets.token_hex(4)}/"
        launch_config = frames.LaunchConfig(
            config=self.config,
            address=context.transport.address,
            process_tag=process_tag,
            build=BUILD_ID,
            has_runtime_slot=self._try_reserve_runtime_slot(),
        )
        process_ended = self._process_ended = anyio.Event()
        self._identity = process_tag.encode()
        self._watchdog.missed_ping_count = 0
        self._apply_event(Event.LAUNCH)
        context.transport.frame_handlers[self._identity] = self._handle_frame
        try:
            self.process = await context.launcher.launch_actor(launch_config)
            context.listener.handle_process_start()
            async with anyio.create_task_group() as monitors:
                monitors.start_soon(self._watchdog.watch_process, self.process)
                monitors.start_soon(self._sleep_timer.watch_idle_time)
                fatal_error = await self.process.wait_for_exit()
                monitors.cancel_scope.cancel()
            if fatal_error:
                raise YakError(ErrorCode.UNAVAILABLE, fatal_error)
            if self._shutdown_request:
                await self.process.wait_for_termination()
            elif self.state.phase is not Phase.EXITING:
                raise _ActorCrashError(self.process.kill_reason or "its process was killed")
        finally:
            await self._reap_process(process_tag)
            process_ended.set()

    def _try_reserve_runtime_slot(self) -> bool:
        """Let a waiting prompt's runtime start while the actor boots, since that takes most of a first answer."""
        if not (BACKENDS[self.config.settings.backend].can_prestart and self._pending_calls.starts_with_prompt):
            return False
        return self._context.listener.try_reserve_runtime_slot(self.config.agent)

    async def _reap_process(self, process_tag: str) -> None:
        del self._context.transport.frame_handlers[self._identity]
        if self.process:
            self.process.close()
        self.process = None
        self._apply_event(Event.PROCESS_EXITED)
        if self.state.phase is Phase.CLEANING_UP:
            await anyio.to_thread.run_sync(clean_up_after_crash, process_tag, Path(self.config.state_directory))
            self._apply_event(Event.CLEANUP_COMPLETED)
        self._process_ended = None
        self._shutdown_request = None
        self._sleep_timer.cancel_early_sleep()
        self._context.listener.handle_process_exit(self.config.agent)

    def _handle_frame(self, frame: frames.FromActor) -> None:
        self._watchdog.missed_ping_count = 0
        match frame:
            case frames.StreamItem() | frames.CallResult() | frames.CallError():
                self._pending_calls.handle_reply(frame)
            case frames.ActorStatus():
                self._handle_status(frame)
                self._context.listener.handle_status(self.config.agent, frame)
            case frames.InboxUpdate():
                self.inbox_entries = frame.entries
                self._record_activity()
            case frames.LedgerCall():
                self._context.listener.handle_ledger_call(self.config.agent, self._identity, frame)
            case frames.TaskEnded():
                self._context.listener.handle_task_end(self.config.agent, frame)
            case frames.ShutdownRejected():
                self._handle_ready(Event.SLEEP_REJECTED)
            case frames.ShutdownComplete():
                self._apply_event(Event.SHUTDOWN_COMPLETED)
                if self.process:
                    self.process.allow_exit()
            case frames.RuntimeStateChanged():
                self._context.listener.handle_runtime_state(self.config.agent, frame)
        self._sleep_timer.retry_early_sleep()

    def _handle_status(self, summary: frames.ActorStatus) -> None:
        if summary.is_busy or self.summary.is_busy:
            self._sleep_timer.restart_timeout()
        if summary != self.summary:
            self._record_activity()
        self.summary = summary
        if self.state.phase is Phase.BOOTING:
            self._handle_ready(Event.BOOT_COMPLETED)

    def _handle_ready(self, event: Event) -> None:
        """Apply `event`, then send what was buffered while the process accepted no calls."""
        self._apply_event(event)
        self._sleep_timer.restart_timeout()
        self.send_frame(frames.Configure(self.config))  # It may have changed since the launch.
        if self._shutdown_request:
            self.send_frame(self._shutdown_request)
        self._pending_calls.send_buffered_calls()

    def _handle_call_closed(self, call: frames.Call) -> None:
        if isinstance(call.operation, SendMessage | CancelTask | CommitTask):
            self._record_activity()  # A short task never appears in `summary`.
        if not isinstance(call.operation, ReadSummaries):  # Reading the history keeps no actor awake.
            self._sleep_timer.restart_timeout()

    def _record_activity(self) -> None:
        self.activity_count += 1
        self._context.change_notifier.notify_waiters()

    def _can_sleep(self) -> bool:
        return self.state.phase is Phase.RUNNING and not self._needs_process()

    def _try_sleep(self) -> bool:
        if not self._can_sleep():
            return False
        self.send_frame(frames.Shutdown("sleep"))
        self._apply_event(Event.REQUEST_SLEEP)
        return True

    def _kill_process(self, reason: str) -> None:
        if self.process:
            self.process.kill_reason = reason
            self.process.send_signal(signal.SIGKILL)
        elif self.state.phase is Phase.BOOTING:
            self._context.launcher.close()

    def _fail_agent(self, reason: str) -> None:
        log.error("The agent %s has failed: %s", self.config.agent, reason)
        self._apply_event(Event.FAIL)
        self.error = reason
        self._has_lost_workspace = not os.path.isdir(self.config.workspace)
        first_line = reason.partition("\n")[0]  # A log's tail may follow.
        self._has_full_disk = DISK_FULL_CAUSE in first_line or is_disk_full(Path(self.config.state_directory))
        self._pending_calls.fail_all_calls(self._build_unavailable_error())

    def _build_unavailable_error(self) -> YakError:
        agent_id = self.config.agent
        if self.status == "stopping":
            return YakError(ErrorCode.UNAVAILABLE, f"The agent {agent_id} is stopping. Its tasks stay in its store.")
        if self._has_full_disk:
            hint = "Free some space on the disk of yakd's state directory, and it restarts by itself."
            return YakError(ErrorCode.UNAVAILABLE, f"The agent {agent_id} has failed: {DISK_FULL_CAUSE}. {hint}")
        hint = f"`yakctl list` gives the cause, and `yakctl restart {agent_id}` restarts it"
        return YakError(ErrorCode.UNAVAILABLE, f"The agent {agent_id} has failed: {hint}.")
