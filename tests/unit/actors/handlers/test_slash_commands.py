"""Who may send a slash command, and how long the response to one with an idempotency key is stored."""

from datetime import UTC, datetime, timedelta

import pytest
from msgspec import json, structs

from tests.support.in_process_actor import run_actor
from yak.wire.errors import YakError
from yak.wire.protocol.operations import HOST_ORIGIN, CallerOrigin, ListRules, PruneAgentTasks, RevokeRule, SendMessage

pytestmark = pytest.mark.anyio


def build_keyed_message(text):
    return structs.replace(SendMessage.from_text(text), key="caller:1")


async def test_command_from_an_agent_is_refused_and_does_not_become_work(tmp_path):
    origin = CallerOrigin("agent", "app")
    async with run_actor(tmp_path) as actor:
        for text in ("/undo", "/diff", "/verify", "/plan tidy up"):
            with pytest.raises(YakError, match="may not send a slash command"):
                await actor.send(text, origin)
        assert actor.context.store.count_tasks() == 0
        await actor.send("/etc/hosts is wrong", CallerOrigin("agent", "other"))
    assert actor.backend.prompts[0].endswith('"/etc/hosts is wrong"')


async def test_repeated_send_does_not_restore_a_revoked_rule(tmp_path):
    operation = build_keyed_message("/policy allow git push")
    async with run_actor(tmp_path) as actor:
        response = await actor.call(operation)
        await actor.call(RevokeRule("git push"))
        assert await actor.call(operation) == response
        assert json.decode(await actor.call(ListRules())) == []


@pytest.mark.parametrize(
    ("offset_seconds", "dry_run", "is_kept"), [(-60, False, True), (60, True, True), (60, False, False)]
)
async def test_prune_deletes_only_an_older_stored_response(tmp_path, offset_seconds, dry_run, is_kept):
    operation = build_keyed_message("/new-session")
    async with run_actor(tmp_path) as actor:
        response = await actor.call(operation)
        before = datetime.now(UTC) + timedelta(seconds=offset_seconds)
        await actor.call(PruneAgentTasks(before, before, dry_run, {}, {}), HOST_ORIGIN)
        assert (await actor.call(operation) == response) is is_kept
