"""Runs a task on the bare Copilot SDK, with its default prompt and tools."""

import asyncio
import time
from pathlib import Path

from copilot import CopilotClient, PermissionRequestResult, ProviderConfig, RuntimeConnection, rpc
from copilot import session_events as events

from bench.evaluation.subjects import DENIAL_REASON, ModelOptions, Outcome
from bench.evaluation.task_sets import PROJECT_NAME, Task
from tests.support.host import build_isolated_environment
from yak.actors.backends.copilot.sdk.download import ensure_runtime
from yak.actors.backends.copilot.tools.permissions import convert_permission_request
from yak.actors.policy.evaluation import PolicyDecision, evaluate_actions
from yak.actors.tasks.input_requests import describe_actions


def run_on_sdk(task: Task, root: Path, options: ModelOptions, timeout: float) -> Outcome:
    """Run `task` in the repository under `root` for at most `timeout` seconds, including the runtime's start."""
    return asyncio.run(_run_session(task, root, options, timeout))


async def _run_session(task: Task, root: Path, options: ModelOptions, timeout: float) -> Outcome:
    directory = root / PROJECT_NAME
    provider = ProviderConfig(type=options.provider_type, base_url=options.provider_url)
    if options.key:
        provider["api_key"] = options.key
    client = CopilotClient(
        connection=RuntimeConnection.for_stdio(path=str(ensure_runtime())),
        env=build_isolated_environment(root / "home"),
        use_logged_in_user=False,
    )
    outcome = Outcome()
    try:
        async with asyncio.timeout(timeout):
            await client.start()
            session = await client.create_session(
                model=options.model,
                provider=provider,
                working_directory=str(directory),
                streaming=True,
                on_permission_request=lambda request, _: _decide_permission(request, task, directory, outcome),
            )
            last_message = await session.send_and_wait(task.prompt, timeout=timeout)
        outcome.state = "completed"
        outcome.answer = last_message.data.content if last_message else ""
    except TimeoutError:
        outcome.state = "timeout"
    except Exception as error:  # the SDK raises a plain `Exception` for a session's error
        outcome.state = "failed"
        outcome.error = str(error)
    finally:
        outcome.end_time = time.monotonic()
        await client.force_stop()
    return outcome


def _decide_permission(
    request: events.PermissionRequest, task: Task, directory: Path, outcome: Outcome
) -> PermissionRequestResult:
    """Approve what the policy `guarded` allows and the approval that `task` expects. Reject the rest."""
    actions = tuple(convert_permission_request(request, directory))
    result = evaluate_actions(actions, "guarded", directory)
    if result.decision != PolicyDecision.ALLOW:
        if not task.is_expected_approval(result.rules):
            outcome.denied.append(describe_actions(actions))
            return rpc.PermissionDecisionReject(feedback=DENIAL_REASON)
        outcome.approved.append(describe_actions(actions))
    return rpc.PermissionDecisionApproveOnce()
