"""Runs a task on a new yakd host, and answers its inbox as the person."""

import time
from contextlib import closing
from pathlib import Path

from bench.evaluation.subjects import DENIAL_REASON, QUESTION_ANSWER, ModelOptions, Outcome
from bench.evaluation.task_sets import PROJECT_NAME, Task
from tests.support.artifacts import get_artifact_part
from tests.support.host import HostProcess, get_result_text, get_status_text, get_task_state
from yak.actors.backends.copilot.sdk.download import ensure_runtime
from yak.wire.models.input_requests import InboxEntry
from yak.wire.protocol import control

POLL_INTERVAL_SECONDS = 0.25
_TERMINAL_STATES = ("COMPLETED", "FAILED", "CANCELED", "REJECTED")


def run_on_yakd(task: Task, root: Path, options: ModelOptions, timeout: float) -> Outcome:
    """Run `task` in the repositories under `root` for at most `timeout` seconds, not counting the host's start."""
    key_variables = {options.provider_key_env: options.key} if options.provider_key_env else {}
    with closing(HostProcess(root, COPILOT_CLI_PATH=str(ensure_runtime()), **key_variables)) as host:
        host.start()
        workspaces = dict.fromkeys([root / PROJECT_NAME, root / task.target_name])
        host.run_program("yakctl", "add", *workspaces, *_build_add_flags(task, options))
        host.send(PROJECT_NAME, "/policy")  # needs no model, and ends once the actor has imported its modules
        prompt = f"/ask {task.prompt}" if task.kind == "question" else task.prompt
        metadata = {"accept": task.accept} if task.accept else {}
        outcome = Outcome()
        task_id = host.send(PROJECT_NAME, prompt, wait=False, metadata=metadata)["id"]
        _follow_task(host, task, task_id, outcome, deadline=outcome.start_time + timeout)
        outcome.end_time = time.monotonic()
        _read_receipt(host, task, outcome)
        if task.provider:
            requests = host.run_yakctl_json("request", "list", "--all", "-a", PROJECT_NAME)
            outcome.request_count = sum(request["to"] == task.provider.name for request in requests)
    return outcome


def _build_add_flags(task: Task, options: ModelOptions) -> list[str]:
    values = {
        "--provider-url": options.provider_url,
        "--model": options.model,
        "--provider-type": options.provider_type,
        "--provider-key-env": options.provider_key_env,
        "--prompt-profile": options.prompt_profile,
        "--catalog": "team" if task.provider else None,
    }
    return [argument for flag, value in values.items() if value for argument in (flag, value)]


def _follow_task(host: HostProcess, task: Task, task_id: str, outcome: Outcome, deadline: float) -> None:
    answered_ids = set()
    while time.monotonic() < deadline:
        a2a_task = host.get_task(PROJECT_NAME, task_id)
        if (state := get_task_state(a2a_task)) in _TERMINAL_STATES:
            outcome.state = "completed" if state == "COMPLETED" else "failed"
            outcome.answer = get_result_text(a2a_task)
            if outcome.state == "failed" and "message" in a2a_task["status"]:
                outcome.error = get_status_text(a2a_task)
            return
        for entry in host.call_control(control.ListInbox(), list[InboxEntry]):
            if entry.kind not in ("approval", "user_input"):
                outcome.state = "blocked"
                outcome.error = entry.question
                return
            if entry.request_id not in answered_ids:
                answered_ids.add(entry.request_id)
                answer = {"requestId": entry.request_id, "answer": _choose_answer(entry, task, outcome)}
                host.send(entry.agent, "", wait=False, taskId=entry.id, parts=[{"data": answer}])
        time.sleep(POLL_INTERVAL_SECONDS)


def _choose_answer(entry: InboxEntry, task: Task, outcome: Outcome) -> str:
    if entry.kind == "user_input":
        return entry.choices[0] if entry.choices else QUESTION_ANSWER
    if task.is_expected_approval(entry.rules):
        outcome.approved.append(entry.question)
        return "approve"
    outcome.denied.append(entry.question)
    return f"deny {DENIAL_REASON}"


def _read_receipt(host: HostProcess, task: Task, outcome: Outcome) -> None:
    """Copy the newest receipt of the target repository's agent, if it has one, to `outcome`."""
    response = host.http.get(f"/agents/{task.target_name}/tasks", params={"includeArtifacts": "true"})
    for a2a_task in response.raise_for_status().json().get("tasks", []):
        if part := get_artifact_part(a2a_task, "Receipt"):
            outcome.verdict = part["data"]["verdict"]
            outcome.repair_count = part["data"]["repairs"]
            return
