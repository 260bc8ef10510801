"""Schedules, ends and cancels tasks, and owns their executors."""

from collections.abc import Callable
from functools import partial

from yak.actors.backends.base import InputResult
from yak.actors.execution.executor import TaskExecutor
from yak.actors.execution.finalizer import RunResult
from yak.actors.execution.workspace import MAX_CONCURRENT_WORKTREES, WorkspaceResources
from yak.actors.tasks.active_task import ActiveTask
from yak.actors.tasks.execution_state import CANCELED, INTERRUPTED, TerminalStatus
from yak.actors.tasks.scheduler import Job, JobScheduler
from yak.wire.a2a.types import TaskState


class TaskRunner:
    """Runs each task as a job of `scheduler`.

    A task that waits for a person or another agent has no job, except while its turn is suspended and blocks nothing.
    """

    def __init__(
        self, resources: WorkspaceResources, scheduler: JobScheduler, *, on_status_change: Callable[[], None]
    ) -> None:
        self._on_status_change = on_status_change
        self._queued_tasks: dict[str, ActiveTask] = {}
        self._notified_task_ids: set[str] = set()
        """The queued tasks whose status names an outage."""
        self._resources = resources
        self._scheduler = scheduler
        self._queued_jobs: dict[str, Job] = {}
        self._running_executors: dict[str, TaskExecutor] = {}
        scheduler.add_enqueue_listener(self.pause_blocking_turns)

    @property
    def running_turn_count(self) -> int:
        """The number of tasks that are in a turn."""
        return sum(
            executor.task.execution.turn.is_running and not executor.provider_waiter.is_holding_turn
            for executor in self._running_executors.values()
        )

    @property
    def outage_reason(self) -> str:
        """Why a task waits for the provider; empty if none does."""
        return next(
            filter(None, (executor.provider_waiter.reason for executor in self._running_executors.values())), ""
        )

    @property
    def suspended_turn_count(self) -> int:
        """The number of tasks that wait for a person and still have a job."""
        return sum(executor.is_suspended for executor in self._running_executors.values())

    @property
    def held_turn_count(self) -> int:
        """The number of live turns that wait for the provider."""
        return sum(executor.provider_waiter.is_holding_turn for executor in self._running_executors.values())

    def queue_task(self, task: ActiveTask) -> None:
        """Add `task` to the end of its queue, unless it is already queued or running."""
        if task.id not in self._queued_jobs and task.id not in self._running_executors:
            self._enqueue_executor(self._create_executor(task), task.execution.queue_name, is_urgent=False)
            self._queued_tasks[task.id] = task
            self._report_outage()

    def end_task(self, task: ActiveTask, status: TerminalStatus, *, queue_name: str = "") -> None:
        """End `task`, which is not running, with `status`.

        If it needs a receipt or a report, that is done at the front of `queue_name`, or without waiting for any job.
        """
        if job := self._queued_jobs.pop(task.id, None):
            self._scheduler.remove(job)
            self._queued_tasks.pop(task.id, None)
        executor = self._create_executor(task)
        if executor.finalizer.begin_ending(status) is RunResult.REQUEUE:
            self._enqueue_executor(executor, queue_name or f"ending/{task.id}", is_urgent=True)

    def cancel_task(self, task: ActiveTask) -> None:
        """Cancel `task`, unless it already has a terminal status."""
        if executor := self._running_executors.get(task.id):
            executor.stop(CANCELED)
        elif not task.execution.terminal_status:
            self.end_task(task, CANCELED)

    def interrupt_tasks(self, *, finish_turns: bool) -> None:
        """Stop the running tasks for a shutdown. With `finish_turns`, those that are in a turn continue."""
        for executor in self._running_executors.values():
            if finish_turns and executor.is_suspended:
                executor.pause_turn()
            elif not (finish_turns and executor.task.execution.turn.is_running):
                executor.stop(INTERRUPTED)
            executor.provider_waiter.release_turn()

    def resume_turn(self, task_id: str, result: InputResult) -> bool:
        """Pass `result` to the suspended turn of `task_id`, and return whether it has one."""
        executor = self._running_executors.get(task_id)
        return executor is not None and executor.resume_turn(result)

    def pause_suspended_turns(self) -> None:
        """End every suspended turn. Its task keeps waiting."""
        for executor in self._running_executors.values():
            executor.pause_turn()
            executor.provider_waiter.release_turn()

    def pause_blocking_turns(self) -> None:
        """End each suspended turn that has outdated settings, or whose queue or worktree slot something else needs."""
        if not self._running_executors:
            return
        executors = list(self._running_executors.values())
        for executor in executors:
            executor.provider_waiter.check_settings()
            if self._scheduler.is_awaited(executor.task.execution.queue_name) or executor.has_outdated_settings:
                executor.pause_turn()
        worktree_executors = [executor for executor in executors if executor.task.execution.worktree]
        excess_count = max(0, len(worktree_executors) - MAX_CONCURRENT_WORKTREES)
        for executor in [executor for executor in worktree_executors if executor.is_suspended][:excess_count]:
            executor.pause_turn()

    def _create_executor(self, task: ActiveTask) -> TaskExecutor:
        return TaskExecutor(
            task, self._resources, on_suspended=self.pause_blocking_turns, on_outage_change=self._handle_outage_change
        )

    def _handle_outage_change(self) -> None:
        if self._scheduler.is_closed:  # a shutdown does not wait for an outage to end
            for executor in self._running_executors.values():
                executor.provider_waiter.release_turn()
                if executor.provider_waiter.reason and not executor.task.execution.turn.is_running:
                    executor.stop(INTERRUPTED)
        self._report_outage()
        self._on_status_change()

    def _report_outage(self) -> None:
        """Name the outage, once, in the status of each queued task that has not started."""
        if self._running_executors and (reason := self.outage_reason):
            for task in self._queued_tasks.values():
                if task.id not in self._notified_task_ids and task.state is TaskState.SUBMITTED:
                    task.update_status(TaskState.SUBMITTED, f"Queued during an outage. {reason}")
            self._notified_task_ids = set(self._queued_tasks)

    def _clear_outage(self) -> None:
        """Remove the outage from the status of the queued tasks, if it has ended."""
        if self._notified_task_ids and not self.outage_reason:
            for task in self._queued_tasks.values():
                if task.id in self._notified_task_ids and task.state is TaskState.SUBMITTED:
                    task.update_status(TaskState.SUBMITTED)
            self._notified_task_ids = set()

    def _enqueue_executor(self, executor: TaskExecutor, queue_name: str, *, is_urgent: bool) -> None:
        job = partial(self._run_executor, executor)
        self._queued_jobs[executor.task.id] = job
        self._scheduler.enqueue(queue_name, job, is_urgent=is_urgent)

    async def _run_executor(self, executor: TaskExecutor) -> None:
        task = executor.task
        del self._queued_jobs[task.id]
        self._queued_tasks.pop(task.id, None)
        self._running_executors[task.id] = executor
        self.pause_blocking_turns()
        result = await executor.run()
        del self._running_executors[task.id]
        self._clear_outage()
        if result is RunResult.REQUEUE:
            self.queue_task(task)
