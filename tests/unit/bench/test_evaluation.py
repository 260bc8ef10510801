import json
import shutil
from typing import get_args

import httpx
import pytest

from bench.evaluation.model_calls import parse_reply
from bench.evaluation.proxy import RecordingProxy
from bench.evaluation.report import format_report
from bench.evaluation.rows import Row
from bench.evaluation.subjects import ModelOptions
from bench.evaluation.task_sets import (
    SET_NAMES,
    TaskKind,
    create_repositories,
    load_tasks,
    run_hidden_test,
    run_in_target,
    run_own_checks,
)
from tests.support.host import write_files
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, Barrier, TextReply, call_shell


@pytest.mark.parametrize("task", load_tasks(*SET_NAMES), ids=lambda task: task.name)
def test_hidden_test_fails_before_and_passes_after_the_solution(task, tmp_path):
    if task.language == "node" and not shutil.which("node"):
        pytest.skip("node is not installed")
    create_repositories(task, tmp_path)
    assert run_hidden_test(task, tmp_path, task.prompt).returncode != 0
    if task.kind == "repair":
        assert run_own_checks(task, tmp_path).returncode == 0
        write_files(tmp_path / task.target_name, task.first_attempt)
        assert run_own_checks(task, tmp_path).returncode != 0
    write_files(tmp_path / task.target_name, task.solution.files)
    run_in_target(task, tmp_path, ["sh", "-c", task.solution.command]).check_returncode()
    result = run_hidden_test(task, tmp_path, task.solution.answer)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("set_name", SET_NAMES)
def test_set_covers_every_kind(set_name):
    assert {task.kind for task in load_tasks(set_name)} == set(get_args(TaskKind))


def test_only_the_expected_rules_are_approved():
    task = next(task for task in load_tasks("tuning") if task.kind == "approval")
    assert task.is_expected_approval(["git push"])
    assert not task.is_expected_approval(["git push", "npm publish"])
    assert not task.is_expected_approval([])


def test_azure_without_a_key_is_refused():
    with pytest.raises(ValueError, match="needs --provider-key-env"):
        ModelOptions("http://127.0.0.1:1", "any", "azure")


def build_request(path, system_text=""):
    body = {"model": "any", "stream": True, "max_tokens": 100}
    prompt = {"role": "user", "content": "hi"}
    if path == "/messages":
        return body | {"system": system_text, "messages": [prompt]}
    return body | {"messages": [{"role": "system", "content": system_text}, prompt]}


@pytest.mark.parametrize("path", ["/chat/completions", "/messages"])
def test_proxy_records_the_reply_and_usage_but_not_the_key(model, tmp_path, path):
    model.default = [TextReply("Look", "ing."), call_shell("ls")]
    proxy = RecordingProxy(model.url, tmp_path)
    headers = {"x-api-key": "test-key", "anthropic-version": "2023-06-01"}
    with proxy.serve() as url, httpx.Client(trust_env=False, headers=headers) as client:
        for session_id in ("1-a", "2-b"):
            client.post(url + path, json=build_request(path, f"Session folder: /home/session-state/{session_id}\n"))
    reply = parse_reply(proxy.calls[0].response_body)
    assert (reply.text, reply.input_tokens, reply.output_tokens) == ("Looking.", INPUT_TOKENS, OUTPUT_TOKENS)
    assert json.loads(reply.tool_calls.removeprefix("\nbash "))["command"] == "ls"
    assert model.requests[0].headers["x-api-key"] == "test-key"
    assert model.requests[0].system == model.requests[1].system
    assert "Looking." in (tmp_path / "001.yaml").read_text()
    assert not any("test-key" in file.read_text() for file in tmp_path.iterdir())


def test_proxy_disconnects_from_the_provider_when_the_client_does(model, tmp_path):
    model.default = barrier = Barrier()
    proxy = RecordingProxy(model.url, tmp_path)
    with proxy.serve() as url:
        with httpx.stream("POST", f"{url}/chat/completions", json=build_request("/chat/completions"), trust_env=False):
            assert barrier.reached.wait(20)
        assert barrier.dropped.wait(20)
    assert proxy.calls[0].end_time is None


def build_row(subject, task, **fields):
    defaults = {"set_name": "tuning", "model": "any", "started_at": "", "state": "completed"}
    return Row(subject=subject, task=task, **defaults | fields)


def test_report_compares_only_shared_tasks_and_separates_false_verdicts():
    report = format_report(
        [
            build_row("yakd", "shared", input_tokens=100, first_answer_seconds=10),
            build_row("yakd", "request", input_tokens=9000, verdict="verified", passes_own_checks=True),
            build_row("sdk", "shared", input_tokens=600, first_answer_seconds=20),
            build_row("sdk", "request", state="unsupported"),
        ]
    )
    assert "| Tokens, input and output | 1 | 100 | 600 | 6.00 | at least 5 | met |" in report
    assert "| First answer, s | 1 | 10 | 20 | 2.00 | at least 5 | missed |" in report
    assert "| `verified` although the hidden test fails | 1 | 1 |  |  | 0 | missed |" in report
    assert "| `verified` although own checks fail | 1 | 0 |  |  | 0 | met |" in report
    assert "request is not counted" in report
