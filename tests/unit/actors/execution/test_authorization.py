import pytest

from yak.actors.backends.base import TurnPaused
from yak.actors.execution.authorization import TaskAuthorizer
from yak.actors.policy.actions import ShellAction
from yak.actors.tasks.execution_state import ExecutionState
from yak.wire.protocol.operations import CallerOrigin

pytestmark = pytest.mark.anyio


@pytest.fixture
def execution():
    return ExecutionState(CallerOrigin("terminal"))


@pytest.mark.parametrize("options", [{"read_only": True}, {"stage": "plan"}])
def test_authorizer_for_question_or_plan_is_read_only(tmp_path, options):
    assert TaskAuthorizer(ExecutionState(CallerOrigin("terminal"), **options), "open", tmp_path).is_read_only


async def test_grant_allows_one_identical_call(tmp_path, execution):
    authorizer = TaskAuthorizer(execution, "ask", tmp_path)
    actions = (ShellAction("touch a"),)
    with pytest.raises(TurnPaused):
        await authorizer.request_grant(actions, "reason")
    execution.approval.grant_pending_actions()
    with pytest.raises(TurnPaused):
        await authorizer.request_grant((ShellAction("touch b"),), "reason")
    assert await authorizer.request_grant(actions, "reason") is None
    authorizer.consume_grant(actions)
    with pytest.raises(TurnPaused):
        await authorizer.request_grant(actions, "reason")


@pytest.mark.parametrize(("is_approved", "expected"), [(True, ["git push a", "ls", "git push b"]), (False, ["ls"])])
async def test_filter_allowed_commands_asks_once_for_all(tmp_path, execution, is_approved, expected):
    authorizer = TaskAuthorizer(execution, "guarded", tmp_path)
    commands = ["git push a", "ls", "git push b"]
    with pytest.raises(TurnPaused):
        await authorizer.filter_allowed_commands(commands, "purpose")
    assert execution.approval.pending_commands == ["git push a", "git push b"]
    execution.approval.decide_pending_commands(is_approved=is_approved)
    assert await authorizer.filter_allowed_commands(commands, "purpose") == expected
