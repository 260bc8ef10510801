"""Push notifications as an A2A 0.3 client sets them up, on both bindings."""

import pytest
from a2a.compat.v0_3 import types as v0_3_types

from tests.support.host import HostProcess


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = HostProcess(tmp_path_factory.mktemp("legacy-push")).start()
    del host.http.headers["A2A-Version"]
    try:
        host.register_agents(["echo"], backend="echo")
        yield host
    finally:
        host.close()


def call_jsonrpc(host, method, **params):
    return host.http.post(
        "/agents/echo/a2a", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    ).json()


def test_v0_3_configs_over_jsonrpc_are_set_read_and_deleted(host, start_webhook):
    def call_config_method(verb, **params):
        return call_jsonrpc(host, f"tasks/pushNotificationConfig/{verb}", **params)

    webhook = start_webhook()
    second_webhook = start_webhook()
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
    response = call_jsonrpc(
        host, "message/send", message=message, configuration={"pushNotificationConfig": {"url": webhook.url}}
    )
    task_id = response["result"]["id"]
    assert v0_3_types.Task.model_validate(webhook.wait_for_post().body).id == task_id
    first = call_config_method("get", id=task_id)["result"]
    assert first["pushNotificationConfig"]["url"] == webhook.url

    second = {"taskId": task_id, "pushNotificationConfig": {"id": "z", "url": second_webhook.url, "token": "mine"}}
    assert (
        call_config_method("set", **second)["result"]
        == call_config_method("get", id=task_id, pushNotificationConfigId="z")["result"]
        == second
    )
    assert (
        v0_3_types.Task.model_validate(second_webhook.wait_for_post().body).status.state
        is v0_3_types.TaskState.completed
    )
    assert call_config_method("list", id=task_id)["result"] == [first, second]
    for config in (first, second):
        assert (
            call_config_method("delete", id=task_id, pushNotificationConfigId=config["pushNotificationConfig"]["id"])[
                "result"
            ]
            is None
        )
    assert call_config_method("get", id=task_id)["error"]["code"] == -32001


def test_v0_3_configs_over_http_json_are_set_read_and_deleted(host, start_webhook):
    webhook = start_webhook()
    task_id = host.send("echo", "hi")["id"]
    name = f"tasks/{task_id}/pushNotificationConfigs"
    path = f"/agents/echo/v1/{name}"
    created_config = host.http.post(
        path, json={"configId": "p", "config": {"pushNotificationConfig": {"url": webhook.url}}}
    ).json()
    assert created_config == {"name": f"{name}/p", "pushNotificationConfig": {"id": "p", "url": webhook.url}}
    assert v0_3_types.Task.model_validate(webhook.wait_for_post().body).id == task_id
    assert (host.http.get(f"{path}/p").json(), host.http.get(path).json()) == (
        created_config,
        {"configs": [created_config]},
    )
    assert [host.http.request(verb, f"{path}/p").status_code for verb in ("DELETE", "GET")] == [200, 404]
