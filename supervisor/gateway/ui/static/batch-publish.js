// The tab of a batch that previews and publishes it. The confirmation sends the revisions that the preview shows.

import { sendCommand } from "./api.js";
import {
  formatRepositoryCount,
  renderCommit,
  renderEntryLink,
  renderRelations,
  renderStateBadge,
} from "./batch-components.js";
import { delayClicks, renderBadge, renderButton, renderControlGroup } from "./components.js";
import { createElement, setText } from "./dom.js";
import { compareIds, countBy, joinDetails, quoteArgument } from "./format.js";
import { renderField, renderSelect } from "./forms.js";
import { renderVerbatim } from "./markup.js";
import { createTable } from "./table.js";

const STATUS_ORDER = ["failed", "held", "ready", "published", "deferred", "skipped"];
const LABELS_BY_MODE = {
  open: "Open pull requests",
  draft: "Open draft pull requests",
  push: "Only push the branches",
};
const HOLD_REASONS_BY_VERDICT = {
  broken: "A check or the acceptance command fails with it.",
  suspect: "Its checks prove little: tests or check definitions changed, or a repair edited another file.",
  breaking: "It is a breaking change.",
};

/** Creates the preview of the batch `name`. Only the user reloads it, so it never changes under the pointer. */
export function createPublishTab(signal, name) {
  const modeSelect = renderSelect({ name: "mode" }, LABELS_BY_MODE);
  const limitInput = createElement("input", { type: "number", min: 1, placeholder: "All" });
  const summary = createElement("span.muted", { role: "status" });
  const outdatedText = "The batch has changed since this preview. A repository whose commit differs is not published.";
  const outdatedNotice = createElement("p.callout", { hidden: true }, outdatedText);
  const emptyState = createElement("p.empty-state.card", { hidden: true }, "Nothing is left to publish.");
  const stopControls = renderControlGroup((createHandler) =>
    renderButton("Stop publishing", createHandler(stopPublishing)),
  );
  stopControls.hidden = true;
  /** The items of the preview or of the result. `isIncluded` marks those that the confirmation covers. */
  let items = [];
  let latestRevision = null;
  let previewRevision = null;
  let table, publishButton, handlePreview;

  function showItems(newItems) {
    items = newItems;
    const includedCount = items.filter((item) => item.isIncluded).length;
    const statusCounts = Object.entries(countBy(items, (item) => item.status));
    table.setItems(items);
    setText(summary, joinDetails(statusCounts.map(([status, count]) => `${count} ${status}`)));
    setText(publishButton, `Publish ${formatRepositoryCount(includedCount)}`);
    publishButton.disabled = includedCount === 0;
    updateNotice();
  }

  function updateNotice() {
    outdatedNotice.hidden = previewRevision === null || previewRevision === latestRevision;
  }

  async function fetchPreview(fields) {
    const report = await sendCommand(
      "PreviewPublish",
      { name, push_only: modeSelect.value === "push", ...fields },
      signal,
    );
    return report.agents.map((item) => ({ ...item, isIncluded: item.status === "ready" })).sort(compareItems);
  }

  async function loadPreview() {
    previewRevision = null;
    showItems([]); // A failed preview must leave nothing to confirm.
    if (!limitInput.checkValidity()) throw new Error("The limit must be a whole number of at least 1.");
    const revision = latestRevision;
    setText(summary, "Preparing the preview…");
    const previewItems = await fetchPreview({ limit: Number(limitInput.value) || null }).finally(() =>
      setText(summary, ""),
    );
    previewRevision = revision;
    emptyState.hidden = previewItems.length > 0;
    showItems(previewItems);
    delayClicks(publishButton.parentElement);
  }

  /** Includes or excludes `item`. A held or deferred one has no revision until it is previewed by name. */
  async function toggleItem(item) {
    let newItem = { ...item, isIncluded: !item.isIncluded };
    if (item.status !== "ready") {
      const [namedItem] = await fetchPreview({ agents: [item.agent] });
      newItem = { ...namedItem, breaks: item.breaks, overridesHold: item.status === "held" };
    }
    showItems(items.map((other) => (other.agent === item.agent ? newItem : other)));
  }

  async function publishItems() {
    const includedItems = items.filter((item) => item.isIncluded);
    const revisions = Object.fromEntries(includedItems.map((item) => [item.agent, item.revision]));
    const mode = modeSelect.value;
    previewRevision = null;
    updateNotice();
    setText(summary, "Publishing… It continues in the host if you leave this page.");
    stopControls.hidden = false;
    try {
      const report = await sendCommand(
        "PublishBatch",
        { name, revisions, draft: mode === "draft", push_only: mode === "push" },
        signal,
      );
      const resultsByAgent = new Map(report.agents.map((result) => [result.agent, result]));
      const getResult = (item) => ({ ...resultsByAgent.get(item.agent), destination: item.destination });
      items = items.map((item) => (resultsByAgent.has(item.agent) ? getResult(item) : item));
    } finally {
      stopControls.hidden = true;
      showItems(items.toSorted(compareItems));
    }
  }

  function stopPublishing() {
    const agents = items.filter((item) => item.isIncluded).map((item) => item.agent);
    return sendCommand("CancelBatch", { name, agents });
  }

  const controls = renderControlGroup((createHandler) => {
    handlePreview = createHandler(loadPreview);
    modeSelect.addEventListener("change", handlePreview);
    limitInput.addEventListener("change", handlePreview);
    const createToggleHandler = (item) => async (event) => {
      await createHandler(() => toggleItem(item))(event);
      controls.elements.namedItem(`include-${item.agent}`)?.focus(); // The checkbox has been replaced.
    };
    table = createTable("Publishing", buildColumns(name, createToggleHandler), (item) => item.agent);
    publishButton = renderButton("Publish", createHandler(publishItems), "primary");
    return [
      createElement(
        "div.actions.field-row",
        renderField("Action", modeSelect),
        renderField("Limit, libraries first", limitInput),
        renderButton("Preview again", handlePreview),
      ),
      createElement("div.actions", publishButton, summary),
      outdatedNotice,
      table.element,
      emptyState,
    ];
  });
  controls.classList.add("publish-tab");

  function showStatus({ revision }) {
    const isFirstStatus = latestRevision === null;
    latestRevision = revision;
    if (isFirstStatus) handlePreview();
    updateNotice();
  }

  return { element: createElement("section", stopControls, controls), showStatus };
}

function compareItems(first, second) {
  return (
    STATUS_ORDER.indexOf(first.status) - STATUS_ORDER.indexOf(second.status) || compareIds(first.agent, second.agent)
  );
}

function buildColumns(name, createToggleHandler) {
  return [
    { heading: "", renderCell: (item) => renderCheckbox(item, createToggleHandler(item)) },
    { heading: "Repository", className: "name", renderCell: renderEntryLink },
    { heading: "Status", renderCell: (item) => renderStateBadge(item.status) },
    { heading: "Verdict", renderCell: (item) => item.verdict && renderBadge(item.verdict) },
    { heading: "Files", className: "number", renderCell: (item) => item.changedFiles },
    { heading: "Commit", renderCell: (item) => renderCommit(item.commit) },
    { heading: "Detail", className: "wide", renderCell: (item) => renderDetails(item, name) },
  ];
}

function renderCheckbox({ agent, status, isIncluded, secretPaths }, onclick) {
  if (!["ready", "held", "deferred"].includes(status) || secretPaths.length) return null;
  return createElement("input", {
    type: "checkbox",
    name: `include-${agent}`,
    checked: Boolean(isIncluded),
    "aria-label": `Include ${agent}`,
    onclick,
  });
}

function renderDetails(item, name) {
  const { status, destination, detail, overridesHold } = item;
  return [
    destination && createElement("p.muted", "To ", renderVerbatim(destination)),
    renderRelations(item, name),
    (status === "held" || overridesHold) && renderHoldReason(item, name),
    status !== "held" && detail && createElement(status === "failed" ? "p.danger-text" : "p", renderVerbatim(detail)),
  ];
}

function renderHoldReason({ agent, verdict, secretPaths, isIncluded }, name) {
  if (secretPaths.length) {
    return [
      createElement(
        "p",
        "It commits a known secret in ",
        renderVerbatim(secretPaths.join(", ")),
        ". To publish it anyway:",
      ),
      createElement("code", `yakctl batch publish ${quoteArgument(name)} -a ${agent} --allow-secrets`),
    ];
  }
  return createElement(
    "p",
    HOLD_REASONS_BY_VERDICT[verdict],
    isIncluded ? " You chose to publish it anyway." : " Select it to publish it anyway.",
  );
}
