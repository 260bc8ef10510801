// The sidebar's table of agents with its filter, and the totals in the top bar.

import { buildHref, getVariant } from "./components.js";
import { createElement, reconcileList, setText } from "./dom.js";
import { compareIds, formatBytes, formatCount, joinDetails } from "./format.js";
import { getMemoryBytes, getStatusLabel, hostState, subscribeToState } from "./store.js";

const SORT_RANKS_BY_STATUS = { failed: 0, waiting: 1, restarting: 2, working: 2, queued: 2, asleep: 4 };
const DEFAULT_SORT_RANK = 3;
const EXACT_MATCH_SORT_RANK = -1;

const filterInput = document.getElementById("filter");
const tableBody = document.getElementById("agents");
const emptyState = document.getElementById("no-agents");
const totalsLabel = document.getElementById("totals");
const inboxBadge = document.getElementById("inbox-badge");
let currentAgentId;

/** Keeps the table and the totals up to date until `signal` is aborted. */
export function initAgentTable(signal) {
  filterInput.addEventListener("input", updateTable, { signal });
  subscribeToState(signal, updateTable);
}

/** Highlights the row of `agentId`, or no row if it is undefined. */
export function setCurrentAgent(agentId) {
  currentAgentId = agentId;
  updateTable();
}

function updateTable() {
  const terms = filterInput.value.trim().toLowerCase().split(/\s+/);
  const agents = hostState.agents.map((agent) => ({ ...agent, statusLabel: getStatusLabel(agent) }));
  const matchingAgents = agents.filter((agent) => matchesTerms(agent, terms));
  matchingAgents.sort(
    (first, second) => getSortRank(first, terms) - getSortRank(second, terms) || compareIds(first.id, second.id),
  );
  reconcileList(tableBody, matchingAgents, {
    getKey: (agent) => agent.id,
    createNode: createRow,
    updateNode: updateRow,
  });
  // The table is one tab stop, and the arrow keys move within it. Without a current agent, the first row is the stop.
  if (!tableBody.querySelector("[tabindex='0']")) tableBody.querySelector("a")?.setAttribute("tabindex", 0);
  emptyState.hidden = matchingAgents.length > 0;
  setText(emptyState, agents.length ? "No agent matches." : "No agents yet.");
  updateTotals(agents);
}

function matchesTerms({ id, statusLabel, catalogs }, terms) {
  const searchText = [id, statusLabel, ...catalogs].join(" ").toLowerCase();
  return terms.every((term) => searchText.includes(term));
}

function getSortRank(agent, terms) {
  if (agent.id.toLowerCase() === terms[0]) return EXACT_MATCH_SORT_RANK;
  return SORT_RANKS_BY_STATUS[agent.statusLabel] ?? DEFAULT_SORT_RANK;
}

function createRow({ id }) {
  const link = createElement("a", { href: buildHref("agents", id), title: id, "data-nav-item": true }, id);
  const nameCell = createElement("td", createElement("div", link, createElement("span.status-indicator")));
  return createElement("tr", nameCell, createElement("td"), createElement("td"), createElement("td"));
}

function updateRow(row, agent) {
  const statusIndicator = row.querySelector(".status-indicator");
  statusIndicator.dataset.variant = getVariant(agent.statusLabel);
  setText(statusIndicator, agent.statusLabel);

  const [, queueCell, memoryCell, restartsCell] = row.cells;
  const memoryBytes = getMemoryBytes(agent);
  updateCell(queueCell, agent.queued);
  updateCell(memoryCell, memoryBytes ? formatBytes(memoryBytes) : "");
  updateCell(restartsCell, agent.restarts);

  const link = row.querySelector("a");
  const isCurrent = agent.id === currentAgentId;
  link.ariaCurrent = isCurrent ? "page" : null;
  link.tabIndex = isCurrent ? 0 : -1;
}

function updateCell(cell, value) {
  setText(cell, value || "–");
  cell.classList.toggle("empty-cell", !value);
}

function getTotalMemoryBytes() {
  if (!hostState.usage) return 0;
  return hostState.usage.agents.reduce((total, usage) => total + usage.memoryBytes, hostState.usage.host.memoryBytes);
}

function updateTotals(agents) {
  const workingCount = agents.filter((agent) => agent.running).length;
  const failedCount = agents.filter((agent) => agent.status === "failed").length;
  const memoryBytes = getTotalMemoryBytes();
  const totals = [
    formatCount(agents.length, "agent"),
    workingCount > 0 && `${workingCount} working`,
    failedCount > 0 && `${failedCount} failed`,
    memoryBytes > 0 && formatBytes(memoryBytes),
  ];
  setText(totalsLabel, joinDetails(totals));

  const inboxCount = hostState.inbox.length;
  inboxBadge.hidden = inboxCount === 0;
  setText(inboxBadge, `${inboxCount} waiting for you`);
  document.title = inboxCount ? `(${inboxCount}) yakd` : "yakd";
}
