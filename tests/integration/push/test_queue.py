"""The queue, with a real store and webhook, and a task whose status the test sets directly."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from yak.actors.policy.actions import ShellAction
from yak.actors.push.config_store import PushConfigStore
from yak.actors.push.queue import NotificationQueue
from yak.actors.push.service import PushService
from yak.actors.tasks.execution_state import ExecutionState
from yak.actors.tasks.input_requests import create_action_approval
from yak.actors.tasks.manager import TaskManager
from yak.actors.tasks.outbox import Outbox
from yak.actors.tasks.store import TaskStore
from yak.wire.a2a.types import Message, Part, Role, TaskPushNotificationConfig, TaskState
from yak.wire.models.input_requests import InputRequest
from yak.wire.protocol.frames import ActorStatus
from yak.wire.protocol.operations import CallerOrigin, DeletePushConfig

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def run_task_with_webhooks(directory, *webhooks):
    """Yield a working task with a config for each of `webhooks`. On exit, wait until the queue is empty."""
    with closing(TaskStore(directory / "tasks.sqlite3")) as store:
        async with asyncio.TaskGroup() as task_group:
            outbox = Outbox(
                store.database, directory, get_status=ActorStatus, requires_sync=lambda: True, send=lambda _: None
            )
            config_store = PushConfigStore(store.database)
            queue = NotificationQueue(store, config_store, outbox, task_group)
            push = PushService(store, config_store, queue)
            task_manager = TaskManager(store, outbox, on_status=push.notify_status)
            message = Message("m", Role.USER, [Part(text="go")])
            task = task_manager.create_task("t", message, ExecutionState(CallerOrigin("http")))
            task.update_status(TaskState.WORKING)
            for index, webhook in enumerate(webhooks):
                config = push.prepare_config("t", TaskPushNotificationConfig(webhook.url, id=str(index)))
                push.add_config(config, v0_3=False)
            yield SimpleNamespace(task=task, push=push)
        assert queue.undelivered_count == 0


async def test_queue_failing_webhook_gets_bounded_attempts_and_most_for_final_state(
    tmp_path, start_webhook, monkeypatch
):
    monkeypatch.setattr("yak.actors.push.queue.MAX_RETRY_DELAY_SECONDS", 0)
    webhook = start_webhook(307)
    async with run_task_with_webhooks(tmp_path, webhook) as actor:
        actor.task.update_status(TaskState.WORKING, "half way")
        actor.task.update_status(TaskState.COMPLETED)
    deliveries = [(post.path, *post.body) for post in webhook.posts.queue]
    assert deliveries == [("/hook", "statusUpdate")] * 3 + [("/hook", "task")] * 16


async def test_queue_when_full_drops_oldest_and_omits_oversized_result(tmp_path, start_webhook):
    webhook = start_webhook()
    async with run_task_with_webhooks(tmp_path, webhook) as actor:
        for step in range(100):
            actor.task.update_status(TaskState.WORKING, str(step))
        for _ in range(1100):
            actor.task.append_result("x" * 1000)
        actor.task.update_status(TaskState.COMPLETED)
    *steps, final_event = [post.body for post in webhook.posts.queue]
    assert [int(step["statusUpdate"]["status"]["message"]["parts"][0]["text"]) for step in steps] == [*range(69, 100)]
    assert (final_event["task"]["status"]["state"], final_event["task"].get("artifacts")) == (TaskState.COMPLETED, None)


async def test_queue_unresponsive_webhook_delays_no_other_and_stops_when_deleted(tmp_path, start_webhook):
    unresponsive_webhook = start_webhook(None)
    webhook = start_webhook()
    async with run_task_with_webhooks(tmp_path, unresponsive_webhook, webhook) as actor:
        actor.task.update_status(TaskState.WORKING, "half way")
        actor.task.update_status(TaskState.COMPLETED)
        await asyncio.to_thread(
            lambda: (unresponsive_webhook.wait_for_post(), webhook.wait_for_post(), webhook.wait_for_post())
        )
        actor.push.perform_operation(DeletePushConfig("t", "0"))
    assert unresponsive_webhook.posts.empty()


async def test_queue_sign_in_url_is_sent_after_commit_and_never_stored(tmp_path, start_webhook):
    webhook = start_webhook()
    async with run_task_with_webhooks(tmp_path, webhook) as actor:
        sign_in_url = "http://localhost/sign-in?state=one-time"
        request = InputRequest(
            request_id="r",
            kind="local_mcp_oauth",
            question="Sign in.",
            choices=[],
            allow_freeform=False,
            authorization_url=sign_in_url,
        )
        actor.task.execution.approval.open_request(request)
        actor.task.pause()
    assert sign_in_url in str(webhook.wait_for_post().body)
    with closing(sqlite3.connect(tmp_path / "tasks.sqlite3")) as database:  # the test itself committed nothing
        assert database.execute("SELECT count(*) FROM push_queue").fetchone() == (1,)
        assert "one-time" not in "".join(map(str, database.execute("SELECT * FROM push_queue, tasks, entries")))


async def test_queue_progress_line_has_no_argument(tmp_path, start_webhook):
    webhook = start_webhook()
    async with run_task_with_webhooks(tmp_path, webhook) as actor:
        actor.task.report_progress("Running command", argument="echo private-argument")
        actor.task.update_status(TaskState.COMPLETED)
    progress_event, final_event = [str(post.body) for post in webhook.posts.queue]
    assert "Running command" in progress_event
    assert "private-argument" not in progress_event + final_event


async def test_queue_input_requests_are_redacted_in_every_field(tmp_path, start_webhook):
    token = "ghp" + "_" + "aB3dE6gH9" * 4
    schema = {"properties": {"key": {"type": "string", "default": token}}}
    requests = [
        create_action_approval((ShellAction(f"deploy {token}"),), f"The program reads {token}."),
        InputRequest("r", "elicitation", "Which key?", [], allow_freeform=True, requested_schema=schema),
    ]
    webhook = start_webhook()
    async with run_task_with_webhooks(tmp_path, webhook) as actor:
        for request in requests:
            actor.task.execution.approval.open_request(request)
            actor.task.pause()
            actor.task.resume()
    bodies = [str(post.body) for post in webhook.posts.queue if "INPUT_REQUIRED" in str(post.body)]
    assert [("yakd-redacted" in body, token in body) for body in bodies] == [(True, False)] * 2
