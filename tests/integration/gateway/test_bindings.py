import json
import uuid

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils import errors
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.host import build_message, get_result_text, get_task_state
from yak.wire.a2a.protojson import MAX_DEPTH
from yak.wire.protocol.operations import MAX_REQUEST_BYTES

JSON_HEADERS = {"content-type": "application/json"}
SEND_PATH = "/agents/echo/message:send"
JSONRPC_PATH = "/agents/echo/a2a"


@pytest.fixture(params=["HTTP+JSON", "JSONRPC"])
async def connect_client(request, echo_host):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:

        async def connect_client(streaming=False):
            config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=[request.param])
            return await create_client(f"{echo_host.url}/agents/echo/", config)

        yield connect_client


async def send_text(client, text, **fields):
    message = types.Message(message_id="reused", role=types.Role.ROLE_USER, parts=[types.Part(text=text)], **fields)
    return [event async for event in client.send_message(types.SendMessageRequest(message=message))]


def call_jsonrpc(host, method, params, **options):
    return host.http.post(
        JSONRPC_PATH, json={"jsonrpc": "2.0", "id": 7, "method": method, "params": params}, **options
    ).json()


def get_status_and_reason(response):
    return response.status_code, response.json()["error"]["details"][0]["reason"]


@pytest.mark.anyio
async def test_sdk_client_sends_gets_and_lists_tasks(connect_client):
    client = await connect_client()
    context_id = str(uuid.uuid4())
    first = (await send_text(client, "one\né", context_id=context_id))[0].task
    second = (await send_text(client, "two", context_id=context_id))[0].task
    assert first.status.state == types.TaskState.TASK_STATE_COMPLETED
    assert first.artifacts[0].parts[0].text == "one\né"
    assert (await client.get_task(types.GetTaskRequest(id=first.id))).history
    assert not (await client.get_task(types.GetTaskRequest(id=first.id, history_length=0))).history

    list_request = types.ListTasksRequest(
        context_id=context_id, page_size=1, include_artifacts=True, status=first.status.state
    )
    list_request.status_timestamp_after.FromSeconds(1)
    page = await client.list_tasks(list_request)
    assert (page.total_size, [task.artifacts[0].parts[0].text for task in page.tasks]) == (2, ["two"])
    list_request.page_token = page.next_page_token
    assert [task.id for task in (await client.list_tasks(list_request)).tasks] == [first.id] != [second.id]


@pytest.mark.anyio
async def test_sdk_client_streams_events(connect_client):
    events = await send_text(await connect_client(streaming=True), "a\nb")
    assert events[0].HasField("task")
    assert "".join(part.text for event in events for part in event.artifact_update.artifact.parts) == "a\nb"
    assert events[-1].status_update.status.state == types.TaskState.TASK_STATE_COMPLETED


@pytest.mark.anyio
async def test_sdk_client_raises_protocol_errors(connect_client):
    client = await connect_client(streaming=True)
    completed_task_id = (await send_text(client, "hello"))[0].task.id
    with pytest.raises(errors.TaskNotFoundError):
        await client.get_task(types.GetTaskRequest(id="absent"))
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=completed_task_id))
    with pytest.raises(errors.UnsupportedOperationError):
        await anext(client.subscribe(types.SubscribeToTaskRequest(id=completed_task_id)))
    with pytest.raises(errors.UnsupportedOperationError):
        await send_text(client, "more", task_id=completed_task_id)
    with pytest.raises(errors.TaskNotFoundError):
        await client.list_task_push_notification_configs(types.ListTaskPushNotificationConfigsRequest(task_id="none"))
    with pytest.raises(errors.InvalidParamsError):
        await client.list_tasks(types.ListTasksRequest(page_size=101))


@pytest.mark.anyio
async def test_message_at_max_depth_round_trips_and_deeper_is_rejected(connect_client, echo_host):
    nested_metadata = {"n": 10**307}
    context_id = str(uuid.uuid4())
    for _ in range(MAX_DEPTH - 3):
        nested_metadata = {"a": nested_metadata}
    assert (
        echo_host.send("echo", "deep", metadata=nested_metadata, contextId=context_id)["history"][0]["metadata"]
        == nested_metadata
    )
    page = await (await connect_client()).list_tasks(types.ListTasksRequest(context_id=context_id, history_length=9))
    assert "a" in types.ListTasksResponse.FromString(page.SerializeToString()).tasks[0].history[0].metadata
    too_deep_response = echo_host.http.post(
        SEND_PATH, json={"message": build_message("deep", metadata={"a": nested_metadata})}
    )
    assert get_status_and_reason(too_deep_response) == (400, "INVALID_PARAMS")


def test_rest_accepts_handwritten_protojson(echo_host):
    body = '{\n"message": {"message_id": "1", "role": 1, "parts": [{"text": "hi", "data": null}]}\n}'
    response = httpx.post(echo_host.url + SEND_PATH, content=body, headers=JSON_HEADERS, trust_env=False, timeout=60)
    task = response.json()["task"]
    assert response.headers["content-type"] == "application/json"
    assert get_task_state(task) == "COMPLETED"
    assert get_result_text(task) == "hi"
    url = f"/agents/echo/tasks/{task['id']}"
    response_without_history = echo_host.http.get(
        url, params={"history_length": "0"}, headers={"accept": "application/a2a+json"}
    )
    assert (response_without_history.headers["content-type"], "history" in response_without_history.json()) == (
        "application/a2a+json",
        False,
    )
    assert get_status_and_reason(echo_host.http.post(f"{url}:cancel")) == (400, "TASK_NOT_CANCELABLE")
    for http_method in ("GET", "POST"):
        assert get_status_and_reason(echo_host.http.request(http_method, f"{url}:subscribe")) == (
            400,
            "UNSUPPORTED_OPERATION",
        )


def test_version_header_overrides_version_implied_by_method(echo_host):
    def get_error_code(method, version):
        return call_jsonrpc(echo_host, method, {"id": "absent"}, headers={"A2A-Version": version})["error"]["code"]

    versions = ("", "1.0", "0.3", "0.3.0", "2.0", "0.2")
    assert [get_error_code("GetTask", version) for version in versions] == [
        -32001,
        -32001,
        -32601,
        -32601,
        -32009,
        -32009,
    ]
    assert [get_error_code("tasks/get", version) for version in versions] == [
        -32001,
        -32601,
        -32001,
        -32001,
        -32009,
        -32009,
    ]
    response = echo_host.http.get("/agents/echo/tasks?A2A-Version=2.0", headers={"A2A-Version": ""})
    assert get_status_and_reason(response) == (400, "VERSION_NOT_SUPPORTED")


def test_send_with_repeated_idempotency_key_returns_same_task(echo_host):
    def send_with_key(key, text="once"):
        return echo_host.http.post(SEND_PATH, json={"message": build_message(text)}, headers={"Idempotency-Key": key})

    key = uuid.uuid4().hex.encode().ljust(255, b"\xe9")
    first = send_with_key(key).json()["task"]["id"]
    assert send_with_key(key).json()["task"]["id"] == first != send_with_key(key[:-1]).json()["task"]["id"]
    repeated_response = call_jsonrpc(
        echo_host, "SendMessage", {"message": build_message("once")}, headers={"Idempotency-Key": key}
    )
    assert repeated_response["result"]["task"]["id"] == first
    assert get_status_and_reason(send_with_key(key, "another")) == (409, "CONFLICT")
    assert get_status_and_reason(send_with_key(key + b"x")) == (400, "INVALID_PARAMS")
    assert send_with_key(first).json()["task"]["id"] != first


@pytest.mark.parametrize(
    ("body", "request_id", "error_code"),
    [
        ("{", None, -32700),
        ("[]", None, -32600),
        ('{"id":"a","method":"GetTask"}', "a", -32600),
        ('{"jsonrpc":"2.0","id":{},"method":"GetTask"}', None, -32600),
        ('{"jsonrpc":"2.0","id":1,"method":"Nothing"}', 1, -32601),
        ('{"jsonrpc":"2.0","id":1,"method":"GetTask"}', 1, -32602),
        ('{"jsonrpc":"2.0","id":99999999999999999999,"method":"GetTask","params":{"id":"x"}}', 10**20 - 1, -32001),
    ],
)
def test_jsonrpc_error_repeats_request_id(echo_host, body, request_id, error_code):
    response_body = echo_host.http.post(JSONRPC_PATH + "/", content=body, headers=JSON_HEADERS).json()
    assert (response_body["id"], response_body["error"]["code"]) == (request_id, error_code)


@pytest.mark.parametrize(
    ("overrides", "field_name"),
    [
        ({"messageId": ""}, "messageId"),
        ({"role": "ROLE_AGENT"}, "role"),
        ({"parts": []}, "parts"),
        ({"parts": [{}]}, "parts[0]"),
        ({"parts": [{"text": "a", "data": 1}]}, "parts[0]"),
    ],
)
def test_invalid_message_error_names_field(echo_host, overrides, field_name):
    response = echo_host.http.post(SEND_PATH, json={"message": build_message("a") | overrides})
    assert get_status_and_reason(response) == (400, "INVALID_PARAMS")
    assert field_name in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("http_method", "path", "status"),
    [
        ("POST", "/agents/absent/a2a", 404),
        ("GET", "/agents/absent/tasks", 404),
        ("GET", "/agents/echo/nothing", 404),
        ("GET", "/nothing", 404),
        ("GET", SEND_PATH, 405),
        ("GET", JSONRPC_PATH, 405),
        ("POST", "/catalog", 405),
        ("GET", "/agents/echo/tasks/%00%ff", 404),
        ("GET", "/agents/echo/tasks?contextId=%ff", 400),
        ("GET", "/agents/echo/tasks?pageSize=99999999999999999999", 400),
        ("GET", "/agents/echo/tasks?statusTimestampAfter=0001-01-01T00:00:00%2B10:00", 400),
    ],
)
def test_invalid_route_or_query_returns_json_error(echo_host, http_method, path, status):
    response = echo_host.http.request(http_method, path)
    assert response.status_code == response.json()["error"]["code"] == status


def test_body_at_size_limit_is_accepted_and_larger_is_rejected(echo_host):
    body = json.dumps({"message": build_message("a")}).encode().ljust(MAX_REQUEST_BYTES)
    assert echo_host.http.post(SEND_PATH, content=body, headers=JSON_HEADERS).status_code == 200
    for content in (body + b" ", iter([body, body])):
        assert get_status_and_reason(echo_host.http.post(SEND_PATH, content=content, headers=JSON_HEADERS)) == (
            413,
            "TOO_LARGE",
        )


EDGE_CASE_VALUES = [
    b"null",
    b"true",
    b"-1",
    b"1.5",
    b"1e308",
    b"1e999",
    b"9" * 19,
    b"9" * 30,
    b"9" * 5000,
    b"[]",
    b"{}",
    b"[null]",
]
EDGE_CASE_VALUES += [
    b'""',
    b'"\\u0000"',
    b'"\\ud800"',
    b'"\xff"',
    b'"%b"' % (b"9" * 5000),
    b'"9999-12-31T23:59:59.9999999Z"',
]
# Pairs of a method and its parameters, in which `@` is the placeholder for a value.
REQUEST_TEMPLATES = [
    ("SendMessage", b'{"message":{"messageId":"m","role":1,"parts":[{"text":"a"}],"%b":@}}' % field)
    for field in (b"messageId", b"role", b"parts", b"contextId", b"taskId", b"metadata", b"extensions")
]
REQUEST_TEMPLATES += [
    ("SendMessage", b'{"message":{"messageId":"m","role":"ROLE_USER","parts":[%b]}%b}' % pair)
    for pair in [(b'{"%b":@}' % field, b"") for field in (b"text", b"raw", b"url", b"data")]
    + [(b'{"text":"a"}', b',"configuration":{"historyLength":@}'), (b'{"text":"a"}', b',"metadata":{"a":@}')]
]
REQUEST_TEMPLATES += [
    ("ListTasks", b'{"%b":@}' % field) for field in (b"pageSize", b"pageToken", b"statusTimestampAfter")
]
REQUEST_TEMPLATES += [("GetTask", b'{"id":@}'), ("GetTask", b'{"id":"a","historyLength":@}'), ("CancelTask", b"@")]


def assert_no_internal_error(host, method, params):
    body = b'{"jsonrpc":"2.0","id":1,"method":"%b","params":%b}' % (method.encode(), params)
    response_body = host.http.post(JSONRPC_PATH, content=body, headers=JSON_HEADERS).json()
    assert response_body.get("error", {}).get("code") not in (-32603, -32000), (params[:200], response_body)


def test_edge_case_field_values_cause_no_internal_error(echo_host):
    for method, template in REQUEST_TEMPLATES:
        for value in EDGE_CASE_VALUES:
            assert_no_internal_error(echo_host, method, template.replace(b"@", value))


@settings(max_examples=60)
@given(st.sampled_from(REQUEST_TEMPLATES), st.integers(0, 80), st.binary(max_size=3))
def test_mutated_body_causes_no_internal_error(echo_host, request_template, index, replacement):
    method, template = request_template
    body = template.replace(b"@", b"1")
    mutated_body = body[:index] + replacement + body[index + 1 :]
    assert_no_internal_error(echo_host, method, mutated_body)
    assert echo_host.http.post(SEND_PATH, content=mutated_body, headers=JSON_HEADERS).status_code < 500


@pytest.mark.parametrize(("http_method", "suffix"), [("GET", ""), ("POST", ":cancel"), ("GET", ":subscribe")])
def test_unknown_task_id_with_colons_returns_task_not_found(echo_host, http_method, suffix):
    response = echo_host.http.request(http_method, f"/agents/echo/tasks/urn:uuid:1{suffix}")
    assert get_status_and_reason(response) == (404, "TASK_NOT_FOUND")
    assert "'urn:uuid:1'" in response.json()["error"]["message"]
