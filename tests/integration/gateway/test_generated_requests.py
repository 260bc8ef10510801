"""Randomly mutated requests for every method, version and binding never cause an internal error."""

import copy
import re
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yak.supervisor.gateway.a2a.methods import METHODS
from yak.supervisor.gateway.a2a.v0_3 import LEGACY_METHODS

EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31,
    2**64,
    10**307,
    "",
    "\x00",
    "é\n",
    "7",
    "NaN",
    "/help",
    "user",
    "data",
    [],
    {},
]
JSON_VALUES = st.recursive(
    st.sampled_from(EDGE_CASE_VALUES),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["text", "data", "file", "bytes", "sealed", "data_part_compat"]), inner, max_size=2
        )
    ),
    max_leaves=3,
)
"""No value is a URL, so no mutation can redirect a push notification."""


def build_valid_params(task_id, webhook_url):
    """Return a pair of JSON-RPC and HTTP+JSON parameters for each method name."""
    message_fields = {"messageId": "m", "contextId": "c", "taskId": "", "metadata": {"a": 1}, "extensions": ["e"]}
    webhook = {"id": "p", "url": webhook_url, "token": "t"}
    current_webhook = webhook | {"authentication": {"scheme": "Bearer", "credentials": "c"}}
    legacy_webhook = webhook | {"authentication": {"schemes": ["Bearer"], "credentials": "c"}}
    parts = [
        {"text": "a", "metadata": {}},
        {"data": {"a": 1}},
        {"raw": "aGk=", "filename": "a", "mediaType": "text/plain"},
    ]
    legacy_parts = [
        {"kind": "text", "text": "a"},
        {"kind": "data", "data": {"a": 1}},
        {"file": {"bytes": "aGk=", "name": "a"}},
    ]
    legacy_rest_parts = [
        {"text": "a"},
        {"data": {"data": {"a": 1}}},
        {"file": {"fileWithBytes": "YUdrPQ==", "name": "a"}},
    ]
    options = {"historyLength": 1, "acceptedOutputModes": ["text/plain"]}
    send_params = {
        "message": message_fields | {"role": 1, "parts": parts},
        "configuration": options | {"returnImmediately": False},
    }
    legacy_send_params = {
        "message": message_fields | {"role": "user", "parts": legacy_parts},
        "configuration": options | {"blocking": True},
    }
    legacy_rest_send_params = legacy_send_params | {
        "message": message_fields | {"role": "ROLE_USER", "content": legacy_rest_parts}
    }
    query = {"id": task_id, "historyLength": 1}
    filters = {"pageSize": 1, "pageToken": "", "status": 3, "statusTimestampAfter": "2026-01-01T00:00:00Z"}
    config = {"taskId": task_id, "id": "p"}
    return {
        **dict.fromkeys(["SendMessage", "SendStreamingMessage"], (send_params, send_params)),
        **dict.fromkeys(["message/send", "message/stream"], (legacy_send_params, legacy_rest_send_params)),
        **dict.fromkeys(["GetTask", "CancelTask", "SubscribeToTask"], (query, query)),
        **dict.fromkeys(["tasks/get", "tasks/cancel", "tasks/resubscribe"], (query, query)),
        **dict.fromkeys(["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"], ({"tenant": ""},) * 2),
        **{f"{verb}TaskPushNotificationConfig": (config, config) for verb in ("Get", "Delete")},
        **{
            f"tasks/pushNotificationConfig/{verb}": ({"id": task_id, "pushNotificationConfigId": "p"}, config)
            for verb in ("get", "list", "delete")
        },
        "ListTasks": (filters, filters),
        "ListTaskPushNotificationConfigs": (config, config),
        "CreateTaskPushNotificationConfig": (config | current_webhook, current_webhook),
        "tasks/pushNotificationConfig/set": (
            {"taskId": task_id, "pushNotificationConfig": legacy_webhook},
            {"configId": "p", "config": {"pushNotificationConfig": legacy_webhook}},
        ),
    }


def iterate_entries(value):
    """Yield a `(container, key)` pair for every nested entry of `value`."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_entries(value[key])


def mutate_value(value, draw):
    value = copy.deepcopy(value)
    for _ in range(draw(st.integers(0, 2))):
        if entries := list(iterate_entries(value)):
            container, key = entries[draw(st.integers(0, len(entries) - 1))]
            if draw(st.integers(0, 4)):
                container[key] = copy.deepcopy(draw(JSON_VALUES))
            else:
                del container[key]
    return value


@pytest.fixture(scope="session")
def webhook_url():
    """Yield a URL on a reserved loopback port that refuses connections."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved_socket.getsockname()[1]}/hook"


@pytest.fixture(scope="module")
def task_id(echo_host):
    return echo_host.send("echo", "hello")["id"]


METHOD_CASES = [(method.name, method, method.path) for method in METHODS]
METHOD_CASES += [(method.name, method.current_method, method.path) for method in LEGACY_METHODS]


@pytest.mark.parametrize(("name", "method", "path"), METHOD_CASES, ids=[call[0] for call in METHOD_CASES])
def test_mutated_request_causes_no_internal_error(echo_host, task_id, webhook_url, name, method, path):
    jsonrpc_params, rest_params = build_valid_params(task_id, webhook_url)[name]
    url = "/agents/echo" + path.format(taskId=task_id, id="p" if "taskId" in path else task_id)

    def send_on_both_bindings(params, fields):
        call = {"jsonrpc": "2.0", "id": 1, "method": name, "params": params}
        if method.http_methods[0] == "POST":
            request_options = {"json": fields}
        else:
            request_options = {"params": {key: str(value) for key, value in fields.items()}}
        yield echo_host.http.post("/agents/echo/a2a", json=call, headers={"A2A-Version": ""})
        yield echo_host.http.request(method.http_methods[0], url, headers={"A2A-Version": ""}, **request_options)

    @settings(max_examples=150 if "message" in path else 20)
    @given(st.data())
    def check_mutated_requests(data):
        for response in send_on_both_bindings(
            mutate_value(jsonrpc_params, data.draw), mutate_value(rest_params, data.draw)
        ):
            assert response.status_code < 500
            assert not re.search("INTERNAL_ERROR|UNAVAILABLE", response.text)

    for response in send_on_both_bindings(jsonrpc_params, rest_params):
        assert not re.search("INVALID_|METHOD_NOT_FOUND", response.text)
    check_mutated_requests()
