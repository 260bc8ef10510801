import pytest
from copilot import ManagedSettings, ManagedSettingsPermissions

from tests.support.backend import RecordingListener
from tests.support.model_server import TextReply, call_shell
from yak.actors.backends.base import Permission
from yak.actors.backends.copilot import backend
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.policy.actions import ShellAction
from yak.actors.policy.evaluation import PolicyDecision
from yak.actors.tasks.execution_state import ExecutionState
from yak.wire.protocol.operations import CallerOrigin

pytestmark = pytest.mark.anyio


async def test_runtime_flag_reaches_the_listener(agent, model, monkeypatch):
    get_options = backend.build_session_options
    flags = {}

    async def get_managed_options(*arguments):
        settings = ManagedSettings(permissions=ManagedSettingsPermissions(ask=["Shell(touch *)"]))
        return await get_options(*arguments) | {"managed_settings": settings}

    class FlagListener(RecordingListener):
        async def authorize_tool_call(self, action, requires_approval):
            flags[action.command] = requires_approval
            return Permission()

    monkeypatch.setattr(backend, "build_session_options", get_managed_options)
    await agent.run_turn(
        model.add_script("run both", call_shell("ls"), call_shell("touch a"), TextReply("Ok.")),
        listener=FlagListener(),
    )
    assert flags == {"ls": False, "touch a": True}
    assert (agent.workspace / "a").exists()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("open", PolicyDecision.ASK),
        ("guarded", PolicyDecision.ASK),
        ("ask", PolicyDecision.ASK),
        ("read-only", PolicyDecision.REFUSE),
    ],
)
async def test_no_policy_allows_a_managed_call(tmp_path, policy, expected):
    authorizer = TaskAuthorizer(ExecutionState(CallerOrigin("host")), policy, tmp_path)
    verdict = (await authorizer.evaluate_actions(ShellAction("ls"), requires_approval=True)).decision
    assert verdict is expected
