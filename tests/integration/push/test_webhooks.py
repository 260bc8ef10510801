"""Push notifications as a client of a real host sees them."""

import pytest
from a2a import types
from a2a.compat.v0_3.types import Task as LegacyTask
from google.protobuf.json_format import ParseDict

from tests.support.host import (
    HostProcess,
    build_message,
    find_free_port,
    get_result_text,
    get_task_state,
    is_process_alive,
    wait_until,
)
from yak.wire.a2a.types import TaskPushNotificationConfig
from yak.wire.protocol import control
from yak.wire.protocol.operations import CreatePushConfig


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    unreachable_proxy = f"http://127.0.0.1:{find_free_port()}"
    host = HostProcess(
        tmp_path_factory.mktemp("push"), HTTP_PROXY=unreachable_proxy, ALL_PROXY=unreachable_proxy
    ).start()
    try:
        host.register_agents(["echo"], backend="echo")
        yield host
    finally:
        host.close()


def send_with_config(host, config, **fields):
    body = {"message": build_message("hello", **fields), "configuration": {"taskPushNotificationConfig": config}}
    return host.http.post("/agents/echo/message:send", json=body)


def test_webhook_gets_each_status_then_task_with_result(host, start_webhook):
    webhook = start_webhook()
    authentication = {"scheme": "Bearer", "credentials": "key"}
    url = webhook.url.replace("127.0.0.1", "localhost")
    task = send_with_config(host, {"url": url, "token": "mine", "authentication": authentication}).json()["task"]
    working_post = webhook.wait_for_post()
    final_event = webhook.wait_for_post()
    assert ParseDict(working_post.body, types.StreamResponse()).status_update.task_id == task["id"]
    assert (get_task_state(final_event.body["task"]), get_result_text(final_event.body["task"])) == (
        "COMPLETED",
        get_result_text(task),
    )
    headers = [final_event.headers[name] for name in ("Authorization", "X-A2A-Notification-Token", "Host")]
    assert headers == ["Bearer key", "mine", f"localhost:{webhook.server_port}"]


def test_send_with_invalid_config_creates_no_task(host):
    assert send_with_config(host, {"url": "nonsense"}, contextId="refused").status_code == 400
    assert host.http.get("/agents/echo/tasks?contextId=refused").json()["totalSize"] == 0


def test_configs_are_created_read_and_deleted_up_to_limit(host, start_webhook):
    webhook = start_webhook()
    task = host.send("echo", "hello")["id"]
    path = f"/agents/echo/tasks/{task}/pushNotificationConfigs"
    config = {"url": webhook.url, "authentication": {"scheme": "Bearer", "credentials": "key"}}
    created_config = host.http.post(path, json=config).json()
    assert created_config == {"url": webhook.url, "id": task, "taskId": task, "authentication": {"scheme": "Bearer"}}
    assert get_task_state(webhook.wait_for_post().body["task"]) == "COMPLETED"
    assert host.http.post(path, json=config).json() == host.http.get(f"{path}/{task}").json() == created_config
    assert host.http.get(path).json()["configs"] == [created_config]
    assert [host.http.request(verb, f"{path}/{task}").status_code for verb in ("DELETE", "DELETE", "GET")] == [
        200,
        200,
        404,
    ]
    assert [host.http.post(path, json=config | {"id": str(index)}).status_code for index in range(9)] == [200] * 8 + [
        400
    ]
    wait_until(lambda: webhook.posts.qsize() == 8)


def test_webhook_with_v0_3_config_gets_v0_3_task(host, start_webhook):
    webhook = start_webhook()
    task = host.send("echo", "hello")
    host.call_control(
        control.CallAgent(
            "echo", CreatePushConfig(TaskPushNotificationConfig(webhook.url, task_id=task["id"]), v0_3=True)
        )
    )
    legacy_task = LegacyTask.model_validate(webhook.wait_for_post().body)
    assert (legacy_task.status.state.value, legacy_task.artifacts[0].parts[0].root.text) == (
        "completed",
        get_result_text(task),
    )


@pytest.mark.parametrize("stop_method", ["kill", "stop"])
def test_failed_notification_after_restart_is_sent_without_a_request(host, start_webhook, stop_method):
    webhook = start_webhook(503 if stop_method == "kill" else None)
    task = send_with_config(host, {"url": f"{webhook.url}?secret", "token": "secret"}).json()["task"]
    webhook.wait_for_post()
    (actor,) = [agent.pid for agent in host.list_agents()]
    if stop_method == "kill":
        wait_until(lambda: "HTTP 503" in next(host.state_directory.rglob("actor.log")).read_text())
        host.process.kill()
    else:
        host.run_program("yakd", "stop")
        log_text = next(host.state_directory.rglob("actor.log")).read_text()
        assert log_text.endswith("Stopped.\n")  # it did not have to be killed
    wait_until(lambda: not is_process_alive(actor))
    webhook.status = 200
    host.start()
    final_event = wait_until(lambda: (post := webhook.wait_for_post()).status == 200 and post.body.get("task"))
    assert (final_event["id"], get_result_text(final_event)) == (task["id"], get_result_text(task))
    assert not any("secret" in log.read_text() for log in host.state_directory.rglob("*.log"))
