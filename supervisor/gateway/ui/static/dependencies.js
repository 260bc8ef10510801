// The view of the dependency graph, or of one repository's edges.

import { sendCommand } from "./api.js";
import {
  buildHref,
  renderBadge,
  renderBreadcrumbs,
  renderButton,
  renderControlGroup,
  renderSection,
} from "./components.js";
import { createElement, renderIfChanged } from "./dom.js";
import { formatCount, formatList, joinDetails } from "./format.js";
import { listAgentIds, renderField, renderNameSelect } from "./forms.js";
import { renderGraph } from "./graph-drawing.js";
import { watchResult } from "./loader.js";
import { renderVerbatim } from "./markup.js";
import { hostState } from "./store.js";
import { createTable } from "./table.js";

/** The host has no event for an edited manifest. */
const POLL_INTERVAL_MS = 5000;
const MAX_LISTED_CONSUMER_COUNT = 10;
const MAX_AUTO_LAYOUT_EDGE_COUNT = 100;
const LABELS_BY_SOURCE = { request: "A closed request", user: "Added by you" };

/** Renders the graph, or only the edges of `agentId`. It is updated until `signal` is aborted. */
export function renderDependencyView(signal, agentId = "") {
  const notices = createElement("div.stack");
  const drawing = createElement("div.stack", createElement("p.muted.placeholder", "Reading the manifests…"));
  const edgeTable = createEdgeTable("Edges", "Remove", (edge) => removeEdge(edge));
  const removedTable = createEdgeTable("Removed edges", "Restore", (edge) => setEdge(edge, { exists: true }));
  const removedSection = renderSection("Removed edges", removedTable.element);
  removedSection.hidden = true;

  function showReport({ edges, warnings, removed }) {
    const breakingChanges = listBreakingChanges(agentId);
    const pairs = mergeEdges(edges, breakingChanges);
    renderIfChanged(notices, [breakingChanges, warnings], () => [
      breakingChanges.map(renderBreakingChange),
      warnings.map(renderWarning),
    ]);
    renderIfChanged(drawing, pairs, () => renderDrawing(pairs, agentId));
    edgeTable.element.classList.toggle("long-edge-table", pairs.length > MAX_AUTO_LAYOUT_EDGE_COUNT);
    edgeTable.setItems(pairs);
    removedTable.setItems(mergeEdges(removed, []));
    removedSection.hidden = !removed.length;
  }

  async function setEdge({ consumer, provider }, { exists }) {
    await sendCommand("SetDependency", { consumer, provider, exists });
    reload();
  }

  async function removeEdge(edge) {
    const question = `Remove the edge? ${edge.consumer} is then no longer checked against changes of ${edge.provider}.`;
    if (confirm(question)) await setEdge(edge, { exists: false });
  }

  const { errorMessage, reload } = watchResult(signal, {
    getVersion: () => [listAgentIds(), listBreakingChanges(agentId)],
    loadResult: () => sendCommand("GetDependencies", { agent: agentId }, signal),
    showResult: showReport,
    handleError: () => drawing.querySelector(".placeholder")?.remove(),
  });
  const pollTimer = setInterval(() => document.hidden || reload(), POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(pollTimer));

  const parentLinks = agentId ? [{ label: "Dependencies", href: buildHref("dependencies") }] : [];
  const title = createElement("h1", agentId ? `Dependencies of ${agentId}` : "Dependencies");
  const addForm = renderAddForm(signal, agentId, (edge) => setEdge(edge, { exists: true }));
  return [
    renderBreadcrumbs(...parentLinks),
    createElement("header.actions", title, renderScopeSelect(signal, agentId)),
    errorMessage,
    notices,
    drawing,
    renderSection("Edges", addForm, edgeTable.element),
    removedSection,
  ];
}

/** Returns the inbox entries of undecided breaking changes: all, or those that concern `agentId`. */
function listBreakingChanges(agentId) {
  const isRelevant = (entry) => !agentId || entry.agent === agentId || entry.consumers.includes(agentId);
  return hostState.inbox.filter((entry) => entry.kind === "breaking" && isRelevant(entry));
}

/** Returns one edge for each pair of repositories, with all `reasons` for it. */
function mergeEdges(edges, breakingChanges) {
  return [...Map.groupBy(edges, getPairKey).values()].map((reasons) => {
    const [{ consumer, provider, source }] = reasons;
    const isBroken = breakingChanges.some((entry) => entry.agent === provider && entry.consumers.includes(consumer));
    return { consumer, provider, source, reasons, isBroken };
  });
}

function getPairKey({ consumer, provider }) {
  return JSON.stringify([consumer, provider]);
}

function renderDrawing(edges, agentId) {
  if (!edges.length) {
    const subject = agentId ? `${agentId} has no edges.` : "No repository depends on another.";
    return createElement(
      "p.empty-state.card",
      `${subject} Edges come from manifests and closed requests, or add one below.`,
    );
  }
  const agentCount = new Set(edges.flatMap((edge) => [edge.consumer, edge.provider])).size;
  const legend = joinDetails([
    formatCount(agentCount, "agent"),
    formatCount(edges.length, "edge"),
    "A line leads from a provider down to each of its consumers",
  ]);
  return [createElement("p.muted", legend), createElement("div.card.graph-frame", renderGraph(edges, agentId))];
}

function renderBreakingChange({ agent, consumers }) {
  const text = `A change in ${agent} breaks ${formatList(consumers, MAX_LISTED_CONSUMER_COUNT)}. `;
  return createElement(
    "p.callout.failed",
    text,
    createElement("a", { href: buildHref("agents", agent) }, "Decide what follows"),
  );
}

function renderWarning({ agent, message }) {
  return createElement("p.callout", agent && createElement("strong", `${agent}: `), renderVerbatim(message));
}

function renderScopeSelect(signal, agentId) {
  const onchange = ({ target }) =>
    (location.hash = target.value ? buildHref("dependencies", target.value) : buildHref("dependencies"));
  const options = { listNames: listAgentIds, emptyLabel: "All repositories", initialName: agentId };
  return renderNameSelect(signal, { class: "header-link", "aria-label": "Show the edges of", onchange }, options);
}

function renderAddForm(signal, agentId, addEdge) {
  const renderSelect = (initialName) =>
    renderNameSelect(
      signal,
      { required: true },
      { listNames: listAgentIds, emptyLabel: "Choose an agent", initialName },
    );
  const consumerSelect = renderSelect(agentId);
  const providerSelect = renderSelect("");
  return renderControlGroup((createHandler) => {
    const onsubmit = createHandler(() => addEdge({ consumer: consumerSelect.value, provider: providerSelect.value }));
    const fields = [renderField("Consumer", consumerSelect), renderField("Provider", providerSelect)];
    return createElement("form.actions.field-row", { onsubmit }, fields, createElement("button", "Add edge"));
  });
}

function createEdgeTable(label, actionLabel, runAction) {
  const renderLink = (id) => createElement("a", { href: buildHref("dependencies", id) }, id);
  const renderAction = (edge) =>
    renderControlGroup((createHandler) =>
      renderButton(
        actionLabel,
        createHandler(() => runAction(edge)),
        "borderless",
      ),
    );
  const columns = [
    { heading: "Consumer", className: "name", renderCell: (edge) => renderLink(edge.consumer) },
    { heading: "Provider", className: "name labelled", renderCell: (edge) => renderLink(edge.provider) },
    { heading: "Source", className: "wide", renderCell: (edge) => edge.reasons.map(renderSource) },
    { heading: "", renderCell: (edge) => edge.isBroken && renderBadge("broken") },
    { heading: "", className: "trailing", renderCell: renderAction },
  ];
  return createTable(label, columns, getPairKey);
}

function renderSource({ source, package: packageName, alias, manifest, reference }) {
  if (source !== "manifest") return createElement("p", LABELS_BY_SOURCE[source]);
  const renderCode = (text) => createElement("code", renderVerbatim(text));
  return createElement(
    "p",
    renderCode(alias || packageName),
    " in ",
    renderCode(manifest),
    reference !== "name" && ` (${reference})`,
  );
}
