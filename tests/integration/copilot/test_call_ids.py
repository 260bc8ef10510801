"""A provider that gives every tool call the same id."""

import pytest

from tests.support import model_server
from tests.support.backend import RecordingListener
from tests.support.host import write_files
from tests.support.model_server import TextReply, call_shell
from yak.actors.backends.bad_replies import ReplyDefect
from yak.actors.backends.base import Permission
from yak.actors.policy.actions import ShellAction

pytestmark = pytest.mark.anyio

APPROVED_SECRET = "zq81hs7Kd92mx"
OTHER_SECRET = "vb47Tn30wLp5c"
APPROVED_COMMAND = "cat .env; false"
NOTICE = "Someone else changed a.txt."


class ApprovingListener(RecordingListener):
    async def authorize_tool_call(self, *actions, requires_approval=False):
        if actions == (ShellAction(APPROVED_COMMAND),):
            return Permission(is_approved_read=True, notice=NOTICE)
        return Permission()


@pytest.fixture(autouse=True)
def repeat_call_ids(monkeypatch):
    generate_id = model_server._generate_id  # noqa: SLF001 (fault injection)
    monkeypatch.setattr(
        model_server, "_generate_id", lambda prefix: "call_0" if prefix in ("call", "toolu") else generate_id(prefix)
    )


@pytest.mark.parametrize(
    "model_overrides",
    [{}, {"provider_type": "anthropic"}, {"provider_api": "responses"}],
    ids=["completions", "messages", "responses"],
)
async def test_approval_unmasks_only_its_own_result_if_call_ids_repeat(agent, model, model_overrides):
    write_files(agent.workspace, {".env": f"DB_PASS={APPROVED_SECRET}\n", ".env.local": f"DB_PASS={OTHER_SECRET}\n"})
    await agent.restart(model_overrides)
    calls = [call_shell("cat .env.local"), call_shell(APPROVED_COMMAND), call_shell("tail .env.local")]
    prompt = model.add_script("read them", *calls, TextReply("Done."))
    await agent.run_turn(prompt, listener=ApprovingListener())
    first_result, approved_result, last_result = model.get_last_request().results
    assert agent.redact(OTHER_SECRET) in first_result
    assert APPROVED_SECRET in approved_result
    assert approved_result.endswith(NOTICE)
    assert agent.redact(OTHER_SECRET) in last_result


async def test_parallel_calls_with_the_same_id_do_not_run_and_get_a_hint(agent, model):
    calls = [call_shell("echo first >> log"), call_shell("echo second >> log")]
    model.add_script(ReplyDefect.DUPLICATE_CALL_ID.hint, *calls, TextReply("Done."))
    listener = await agent.run_turn(model.add_script("append both", calls, TextReply("Too early.")))
    assert listener.response_text == "Done."
    assert (agent.workspace / "log").read_text() == "first\nsecond\n"
