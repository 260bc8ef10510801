"""Runs the scenario of test_clients.py through a2a-sdk 0.3."""

import asyncio
import json
import sys

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError


async def send_text(client, text, task_id=None):
    message = types.Message(message_id="reused", role="user", parts=[types.TextPart(text=text)], task_id=task_id)
    return [pair async for pair in client.send_message(message)][-1]


def summarize_task(task):
    return [task.status.state, "".join(part.root.text for part in task.artifacts[0].parts)]


async def run_scenario(url, binding, approval_prompt):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        public_card = await A2ACardResolver(http, url).get_agent_card()
        blocking_client, streaming_client, polling_client = [
            ClientFactory(ClientConfig(is_streaming, is_polling, http, supported_transports=[binding])).create(
                public_card
            )
            for is_streaming, is_polling in [(False, False), (True, False), (False, True)]
        ]
        card = await blocking_client.get_card()
        completed_task, _ = await send_text(blocking_client, "greet me")
        streamed_task, final_update = await send_text(streaming_client, "greet me")
        _, paused_update = await send_text(streaming_client, approval_prompt)
        resubscribed_updates = [
            update async for _, update in streaming_client.resubscribe(types.TaskIdParams(id=paused_update.task_id))
        ]
        assert final_update.final and paused_update.final and resubscribed_updates[-1] == paused_update
        running_task, _ = await send_text(polling_client, "take your time")
        canceled_task = await blocking_client.cancel_task(types.TaskIdParams(id=running_task.id))
        missing_task_error = None
        try:
            await blocking_client.get_task(types.TaskQueryParams(id="absent"))
        except (A2AClientHTTPError, A2AClientJSONRPCError) as error:
            code = error.status_code if binding == "HTTP+JSON" else error.error.code
            missing_task_error = "not found" if code in (404, -32001) else code
        return {
            "card": [card.name, card.capabilities.extensions[0].params["policy"]],
            "send": summarize_task(completed_task),
            "stream": summarize_task(streamed_task),
            "get": summarize_task(await blocking_client.get_task(types.TaskQueryParams(id=completed_task.id))),
            "pause": [paused_update.status.state, paused_update.status.message.parts[1].root.data["kind"]],
            "cancel": [canceled_task.status.state, missing_task_error],
            "answer": summarize_task((await send_text(streaming_client, "approve", paused_update.task_id))[0]),
        }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run_scenario(*sys.argv[1:]))))
