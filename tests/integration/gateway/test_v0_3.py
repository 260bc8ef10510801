import json
import subprocess
import sys
from base64 import b64encode

import pytest

from tests.support.host import build_message
from yak.supervisor.gateway.a2a.v0_3 import LEGACY_METHODS_BY_NAME
from yak.wire.errors import YakError

NO_VERSION_HEADERS = {"A2A-Version": ""}


def call_jsonrpc(host, method, params, **headers):
    call = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    return host.http.post("/agents/echo/a2a", json=call, headers=NO_VERSION_HEADERS | headers)


def build_legacy_params(*parts, **fields):
    return {"message": {"messageId": "m", "role": "user", "parts": list(parts), **fields}}


def parse_events(response):
    assert response.headers["content-type"] == "text/event-stream"
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]


def decode_parts(*parts):
    return (
        LEGACY_METHODS_BY_NAME["message/send"]
        .decode_request(json.dumps(build_legacy_params(*parts)).encode(), None)[1]
        .message.parts
    )


def decode_rest_request(method_name, body, **url_params):
    return LEGACY_METHODS_BY_NAME[method_name].decode_request(json.dumps(body).encode(), url_params)[1]


def decode_rest_message(*parts, **fields):
    body = {"message": {"messageId": "m", "role": 1, "content": list(parts), **fields}}
    return decode_rest_request("message/send", body).message


def test_free_form_values_are_preserved(echo_host):
    metadata = {"n": 1, "f": 1.5, "id": 2**63 + 1, "none": None, "data": {"sealed": "x"}, "bytes": "!"}
    task = call_jsonrpc(
        echo_host, "message/send", build_legacy_params({"kind": "text", "text": "hi"}, metadata=metadata)
    ).json()["result"]
    assert (task["kind"], task["status"]["state"]) == ("task", "completed")
    for task_copy in (task, echo_host.get_task("echo", task["id"])):
        assert json.dumps(task_copy["history"][0]["metadata"]) == json.dumps(metadata)
    assert decode_parts({"kind": "data", "data": metadata})[0].data == metadata
    message = decode_rest_message({"data": {"data": metadata}}, metadata=metadata)
    assert json.dumps(message.parts[0].data) == json.dumps(message.metadata) == json.dumps(metadata)


def test_data_that_is_no_object_is_unwrapped():
    metadata = {"data_part_compat": True}
    (part,) = decode_parts({"kind": "data", "data": {"value": [1]}, "metadata": metadata})
    assert (part.data, part.metadata) == ([1], None)
    (part,) = decode_rest_message({"data": {"data": {"value": "a"}}, "metadata": metadata | {"n": 1}}).parts
    assert (part.data, part.metadata) == ("a", {"n": 1})


def test_push_config_is_the_body_or_a_field_of_it():
    config = {
        "name": "tasks/t/pushNotificationConfigs/c",
        "pushNotificationConfig": {"id": "c", "url": "http://a.test"},
    }
    for body in (config, {"config": config}):
        params = decode_rest_request("tasks/pushNotificationConfig/set", body, taskId="t")
        assert (params.task_id, params.id, params.url) == ("t", "c", "http://a.test")


def test_file_content_is_decoded_exactly_or_rejected():
    for encoded_content in ("+/+/+w==", "-_-_-w"):
        assert decode_parts({"kind": "file", "file": {"bytes": encoded_content}})[0].raw == b"\xfb\xff\xbf\xfb"
    with pytest.raises(YakError, match="base64"):
        decode_parts({"kind": "file", "file": {"bytes": "not base64!"}})
    for content in (b"hi", b"test\n", b"\xfb\xff"):
        for encoded_content in (b64encode(content), b64encode(b64encode(content))):  # the JavaScript and Python SDKs
            assert decode_rest_message({"file": {"fileWithBytes": encoded_content.decode()}}).parts[0].raw == content


def test_stream_of_terminal_task_ends_with_final_status(echo_host):
    params = build_legacy_params({"kind": "text", "text": "twice"})
    key_header = {"Idempotency-Key": "legacy-stream"}
    first_stream, repeated_stream = [
        [event["result"] for event in parse_events(call_jsonrpc(echo_host, "message/stream", params, **key_header))]
        for _ in range(2)
    ]
    assert first_stream[0]["id"] == repeated_stream[0]["id"]
    for stream in (first_stream, repeated_stream):
        assert stream[-1]["final"] is True
        assert not any(event.get("final") for event in stream[:-1])


@pytest.mark.parametrize(
    ("state", "is_final"), [("INPUT_REQUIRED", True), ("AUTH_REQUIRED", False), ("WORKING", False)]
)
def test_subscription_ends_only_when_input_is_required(state, is_final):
    update = {"statusUpdate": {"taskId": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}}
    legacy_events, has_final_event = LEGACY_METHODS_BY_NAME["tasks/resubscribe"].convert_batch(
        [json.dumps(update).encode()] * 2, is_rest=False
    )
    assert has_final_event == is_final
    assert [json.loads(event)["final"] for event in legacy_events] == ([True] if is_final else [False, False])


def test_slash_command_returns_message(echo_host):
    message = call_jsonrpc(echo_host, "message/send", build_legacy_params({"kind": "text", "text": "/status"})).json()[
        "result"
    ]
    assert (message["kind"], message["role"], message["parts"][1]["data"]["agent"]) == ("message", "agent", "echo")


def test_errors_use_legacy_format(echo_host):
    assert parse_events(call_jsonrpc(echo_host, "tasks/resubscribe", {"id": "absent"}))[0]["error"]["code"] == -32001
    error = call_jsonrpc(echo_host, "message/send", {"message": build_message("a 1.0 body")}).json()["error"]
    assert (error["code"], "`message.role`" in error["message"]) == (-32602, True)
    for path in ("absent", "absent:subscribe"):
        response = echo_host.http.get(f"/agents/echo/v1/tasks/{path}", headers=NO_VERSION_HEADERS)
        assert (response.status_code, response.json()["code"], response.json()["type"]) == (
            404,
            -32001,
            "TaskNotFoundError",
        )
    assert echo_host.http.get("/agents/echo/v1/message:send", headers=NO_VERSION_HEADERS).status_code == 405


def test_gateway_import_does_not_load_sdk():
    script = "import sys, yak.supervisor.gateway.app; sys.exit(bool({'a2a', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
