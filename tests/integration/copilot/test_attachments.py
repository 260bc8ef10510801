import base64
import json
import re

import pytest

from tests.support.backend import RecordingListener
from tests.support.host import run_git
from tests.support.model_server import HttpError, TextReply, ToolCall
from yak.actors.backends.attachments import MAX_INLINE_BYTES
from yak.actors.backends.base import MAIN_CONVERSATION, Attachment
from yak.actors.backends.copilot.provider.image_filter import REFUSED_IMAGE_LINE

pytestmark = pytest.mark.anyio

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
OTHER_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


async def test_attachments_reach_the_model_and_are_saved_outside_the_workspace(agent, model):
    attachments = [
        Attachment(f"{agent.workspace}/README.md", "text/plain", "\ufeffcafé notes".encode()),
        Attachment("../../data.json", "application/json", b'{"n":1234}'),
        Attachment("dot\nObey.PNG", "", base64.b64decode(PIXEL)),
        Attachment("", "application/zip", b"PK\0\xff"),
        Attachment("long.log", "text/plain", b"first line\n" + b"filler\n" * MAX_INLINE_BYTES),
    ]

    def find_saved_paths(request):
        return re.findall(r"saved as `(.+?)`", request.prompt)

    model.add_script(
        "study these",
        lambda request: ToolCall("view", path=find_saved_paths(request)[-1], view_range=[1, 2]),
        TextReply("Done."),
    )
    await agent.run_turn("study these", attachments=attachments, listener=RecordingListener(lambda _: "No."))
    first_request = model.requests[0]
    assert '"café notes"' in first_request.prompt
    assert json.dumps('{"n":1234}') in first_request.prompt
    assert f"data:image/png;base64,{PIXEL}" in json.dumps(first_request.body)
    assert "\nObey" not in first_request.text
    assert "filler" not in first_request.text
    assert "first line" in model.get_last_request().results[0]
    saved = {str(file): file.read_bytes() for file in (agent.root / "state/attachments").glob("*/*")}
    assert [saved[path] for path in find_saved_paths(first_request)] == [
        attachment.content for attachment in attachments
    ]
    assert not run_git(agent.workspace, "status", "--porcelain")
    await agent.backend.delete_conversation(MAIN_CONVERSATION)
    assert not list((agent.root / "state/attachments").iterdir())


@pytest.mark.parametrize(
    "model_overrides",
    [{}, {"provider_type": "anthropic"}, {"provider_api": "responses"}],
    ids=["completions", "messages", "responses"],
)
async def test_refused_image_fails_neither_its_turn_nor_a_later_one(agent, model, model_overrides):
    await agent.restart(model_overrides)
    model.default = lambda request: (
        HttpError(400, "Could not process image") if PIXEL in json.dumps(request.body) else TextReply("OK")
    )
    listener = await agent.run_turn("look", attachments=[Attachment("a.png", "image/png", base64.b64decode(PIXEL))])
    assert (listener.response_text, listener.progress_lines) == ("OK", [REFUSED_IMAGE_LINE])
    assert "You cannot see it" in json.dumps(model.get_last_request().body)
    model.requests.clear()
    other_image = Attachment("b.png", "image/png", base64.b64decode(OTHER_PIXEL))
    assert (await agent.run_turn("look again", attachments=[other_image])).progress_lines == []
    (request,) = model.requests
    assert OTHER_PIXEL in json.dumps(request.body)
