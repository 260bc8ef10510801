// Holds the host's latest state and notifies the views of changes.

/** The fields of the host's event stream. `activity` maps an agent id to a counter that rises when its tasks change. */
export const hostState = { agents: [], activity: Object.create(null), inbox: [], requests: [], usage: null };

const changeEvents = new EventTarget();
let indexes = buildIndexes();

/** Merges `changedFields` into `hostState`, and calls the subscribers. */
export function updateState(changedFields) {
  Object.assign(hostState, changedFields);
  indexes = buildIndexes();
  changeEvents.dispatchEvent(new Event("change"));
}

/** Returns the lookup tables of `hostState`, without which each row of a list would scan the other lists. */
function buildIndexes() {
  const { inbox, requests } = hostState;
  return {
    requestsById: Map.groupBy(requests, (request) => request.id),
    requestsByParent: Map.groupBy(requests, (request) => request.parent),
    requestsBySender: Map.groupBy(requests, (request) => request.from),
    inboxIndexesById: Map.groupBy(inbox.keys(), (index) => inbox[index].id),
    inboxAgentIds: new Set(inbox.map((entry) => entry.agent)),
  };
}

/** Calls `listener` now, and after each state change until `signal` is aborted. */
export function subscribeToState(signal, listener) {
  changeEvents.addEventListener("change", () => listener(), { signal });
  listener();
}

/** Tells the subscribers that the stream has reopened after a period in which it missed changes. */
export function publishReconnect() {
  changeEvents.dispatchEvent(new Event("reconnect"));
}

/** Calls `listener` after each reconnect, when `hostState` is current again, until `signal` is aborted. */
export function subscribeToReconnect(signal, listener) {
  changeEvents.addEventListener("reconnect", () => listener(), { signal });
}

/** Returns the registered agent with this id, or undefined. */
export function findAgent(agentId) {
  return hostState.agents.find((agent) => agent.id === agentId);
}

/** Returns the memory of the agent's processes, or 0 if it has none or they have not been sampled. */
export function getMemoryBytes(agent) {
  if (!agent.pid) return 0;
  return hostState.usage?.agents.find((usage) => usage.id === agent.id)?.memoryBytes ?? 0;
}

/** Returns the inbox entries of `requestId`, of the requests below it, and of the tasks that are assigned to them. */
export function findRequestBlockers(requestId) {
  const ids = new Set(listBlockingIds(indexes.requestsById.get(requestId)));
  return [...ids]
    .flatMap((id) => indexes.inboxIndexesById.get(id) ?? [])
    .sort((first, second) => first - second)
    .map((index) => hostState.inbox[index])
    .filter((entry) => entry.kind !== "breaking");
}

function listBlockingIds(requests = []) {
  return requests.flatMap(({ id, assignee }) => [
    id,
    assignee?.id,
    ...listBlockingIds(indexes.requestsByParent.get(id)),
  ]);
}

/** Returns whether a task of `agent` waits for the user, itself or through a request that it has sent. */
function isWaitingForUser(agent) {
  if (indexes.inboxAgentIds.has(agent.id)) return true;
  const sentRequests = indexes.requestsBySender.get(agent.id) ?? [];
  return sentRequests.some(({ id, waiter, mover }) => waiter && mover && findRequestBlockers(id).length > 0);
}

/** Returns the label that the dashboard shows for the status of `agent`. */
export function getStatusLabel(agent) {
  if (agent.status !== "ready") return agent.status;
  if (isWaitingForUser(agent)) return "waiting";
  if (agent.running) return "working";
  if (agent.queued) return "queued";
  return agent.pid ? "idle" : "asleep";
}
