"""Runs the scenario of test_clients.py through a2a-sdk 1.x."""

import asyncio
import json
import sys

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import TaskNotFoundError
from google.protobuf.json_format import MessageToDict


async def send_text(client, text, task_id="", wait=True):
    message = types.Message(message_id="reused", role="ROLE_USER", parts=[types.Part(text=text)], task_id=task_id)
    request = types.SendMessageRequest(message=message, configuration={"return_immediately": not wait})
    return [event async for event in client.send_message(request)]


def summarize_task(task):
    return [types.TaskState.Name(task.status.state), task.artifacts[0].parts[0].text]


async def run_scenario(url, binding, approval_prompt):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        blocking_client, streaming_client = [
            await create_client(
                url, ClientConfig(is_streaming, httpx_client=http, supported_protocol_bindings=[binding])
            )
            for is_streaming in (False, True)
        ]
        card = await blocking_client.get_extended_agent_card(types.GetExtendedAgentCardRequest())
        completed_task = (await send_text(blocking_client, "greet me"))[0].task
        events = await send_text(streaming_client, "greet me")
        paused_update = (await send_text(streaming_client, approval_prompt))[-1].status_update
        input_request = MessageToDict(paused_update.status.message.parts[1].data)
        running_task = (await send_text(blocking_client, "take your time", wait=False))[0].task
        canceled_task = await blocking_client.cancel_task(types.CancelTaskRequest(id=running_task.id))
        missing_task_error = None
        try:
            await blocking_client.get_task(types.GetTaskRequest(id="absent"))
        except TaskNotFoundError:
            missing_task_error = "not found"
        chunks = [part.text for event in events for part in event.artifact_update.artifact.parts]
        return {
            "card": [card.name, card.capabilities.extensions[0].params["policy"]],
            "send": summarize_task(completed_task),
            "stream": [types.TaskState.Name(events[-1].status_update.status.state), "".join(chunks)],
            "get": summarize_task(await blocking_client.get_task(types.GetTaskRequest(id=completed_task.id))),
            "pause": [types.TaskState.Name(paused_update.status.state), input_request["kind"]],
            "cancel": [types.TaskState.Name(canceled_task.status.state), missing_task_error],
            "answer": summarize_task((await send_text(blocking_client, "approve", paused_update.task_id))[0].task),
        }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run_scenario(*sys.argv[1:]))))
