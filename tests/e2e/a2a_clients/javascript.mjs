// Runs the scenario of test_clients.py through @a2a-js/sdk.
import { Role, SendMessageRequest, taskStateToJSON } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const [url, binding, approvalPrompt] = process.argv.slice(2);
const transport = binding === "JSONRPC" ? new JsonRpcTransportFactory() : new RestTransportFactory();
const client = await new ClientFactory({ transports: [transport] }).createFromUrl(url);

const buildRequest = (text, taskId = "", returnImmediately = false) =>
  SendMessageRequest.fromJSON({
    message: { messageId: "reused", role: Role.ROLE_USER, parts: [{ text }], taskId },
    configuration: { returnImmediately },
  });
const getState = ({ status }) => taskStateToJSON(status.state);
const getText = (artifact) => (artifact?.parts ?? []).map((part) => part.content.value).join("");
const summarizeTask = (task) => [getState(task), getText(task.artifacts[0])];

async function streamMessage(text) {
  const events = [];
  for await (const event of client.sendMessageStream(buildRequest(text))) events.push(event.payload.value);
  return events;
}

const card = await client.getAgentCard();
const completedTask = await client.sendMessage(buildRequest("greet me"));
const streamedEvents = await streamMessage("greet me");
const pausedUpdate = (await streamMessage(approvalPrompt)).at(-1);
const runningTask = await client.sendMessage(buildRequest("take your time", "", true));
const canceledTask = await client.cancelTask({ id: runningTask.id });
const missingTaskError = await client.getTask({ id: "absent" }).catch((error) => error.name);

console.log(
  JSON.stringify({
    card: [card.name, card.capabilities.extensions[0].params.policy],
    send: summarizeTask(completedTask),
    stream: [getState(streamedEvents.at(-1)), streamedEvents.map((event) => getText(event.artifact)).join("")],
    get: summarizeTask(await client.getTask({ id: completedTask.id })),
    pause: [getState(pausedUpdate), pausedUpdate.status.message.parts[1].content.value.kind],
    cancel: [getState(canceledTask), /TaskNotFound/.test(missingTaskError) ? "not found" : missingTaskError],
    answer: summarizeTask(await client.sendMessage(buildRequest("approve", pausedUpdate.taskId))),
  }),
);
