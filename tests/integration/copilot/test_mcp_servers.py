"""MCP servers' questions and sign-ins, through a host."""

import json
import os
import signal
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from tests.support.host import HostProcess, build_message, get_result_text, get_status_text, get_task_state
from tests.support.mcp_server import ELICITATION_SCHEMA, build_declaration
from tests.support.model_server import FakeModelServer, TextReply, ToolCall
from tests.support.oauth_server import OAuthMcpServer


@pytest.fixture(scope="module")
def model():
    with FakeModelServer() as model:
        model.add_script("order one", ToolCall("shop-order"), lambda request: TextReply(request.results[0]))
        for prompt in ("greet me", "Repeat the call"):
            model.add_script(prompt, ToolCall("shop-greet"), lambda request: TextReply(request.results[0]))
        yield model


@pytest.fixture(scope="module")
def host(tmp_path_factory, copilot_runtime_path, model):
    root = tmp_path_factory.mktemp("servers")
    host = HostProcess(root, COPILOT_CLI_PATH=str(copilot_runtime_path), **model.env)
    browser = root / "bin/xdg-open"
    browser.parent.mkdir()
    browser.write_text(f"#!/bin/sh\ntouch {root}/browsed\n")
    browser.chmod(0o755)
    host.env["PATH"] = f"{browser.parent}:{host.env['PATH']}"
    try:
        yield host.start()
    finally:
        host.close()


def add_agent_with_server(host, name, server):
    host.add_agent(
        name, "--trust", "--policy", "open", files={".mcp.json": json.dumps({"mcpServers": {"shop": server}})}
    )


def get_input_request(task):
    return task["status"]["message"]["parts"][1]["data"]


def cancel_task(host, agent, task):
    host.http.post(f"/agents/{agent}/tasks/{task['id']}:cancel").raise_for_status()
    host.wait_for_state(agent, task["id"], "CANCELED")


def test_elicitation_is_answered_withdrawn_or_canceled(host):
    add_agent_with_server(host, "asks", build_declaration(host.root / "pid"))
    task = host.send("asks", "order one")
    assert get_task_state(task) == "INPUT_REQUIRED"
    assert (get_input_request(task)["requestedSchema"], get_input_request(task)["serverName"]) == (
        ELICITATION_SCHEMA,
        "shop",
    )
    refused = host.http.post("/agents/asks/message:send", json={"message": build_message("huge", taskId=task["id"])})
    assert (refused.status_code, "does not fit the form" in refused.text) == (400, True)
    answer = {"name": "answer_task", "arguments": {"agent": "asks", "task": task["id"], "text": "large"}}
    by_mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": answer}
    assert "Only a person" in host.http.post("/mcp", json=by_mcp).text
    completed_task = host.send("asks", "large", taskId=task["id"])
    assert json.loads(get_result_text(completed_task)) == {"action": "accept", "content": {"size": "large"}}

    cancel_task(host, "asks", host.send("asks", "order one"))

    task = host.send("asks", "order one")
    assert get_task_state(task) == "INPUT_REQUIRED"
    os.kill(int((host.root / "pid").read_text()), signal.SIGUSR1)
    assert get_result_text(host.wait_for_state("asks", task["id"], "COMPLETED")) == "gave up"


def test_elicitation_timeout_fails_the_task_with_a_hint(host):
    add_agent_with_server(host, "hasty", build_declaration(host.root / "hasty") | {"timeout": 1500})
    task = host.send("hasty", "order one")
    assert '"timeout": 660000' in get_status_text(host.wait_for_state("hasty", task["id"], "FAILED", "COMPLETED"))


def sign_in(task):
    assert get_task_state(task) == "AUTH_REQUIRED", task
    url = get_input_request(task)["authorizationUrl"]
    httpx.get(url, follow_redirects=True, trust_env=False, timeout=60)
    return dict(parse_qsl(urlsplit(url).query))["state"]


def test_sign_in_resumes_the_task_and_stores_no_token_on_disk(host):
    with OAuthMcpServer() as server:
        add_agent_with_server(host, "signs", server.declaration)
        cancel_task(host, "signs", host.send("signs", "greet me"))
        task = host.send("signs", "greet me")
        secrets = [sign_in(task)]
        assert get_result_text(host.wait_for_state("signs", task["id"], "COMPLETED", "FAILED")) == "greetings from MCP"
        assert get_result_text(host.send("signs", "greet me")) == "greetings from MCP"

        secrets.append(server.tokens.pop())
        task = host.send("signs", "greet me")
        secrets.append(sign_in(task))
        assert get_result_text(host.wait_for_state("signs", task["id"], "COMPLETED", "FAILED")) == "greetings from MCP"
        secrets += server.tokens
    files = [file for file in host.root.rglob("*") if file.is_file()]
    assert not [file for file in files if any(secret.encode() in file.read_bytes() for secret in secrets)]
    assert not (host.root / "browsed").exists()


def test_server_without_sign_in_does_not_block_the_task(host):
    with OAuthMcpServer() as server:
        server.offers_sign_in = False
        add_agent_with_server(host, "locked", server.declaration)
        assert get_result_text(host.send("locked", "hello")) == "OK"
