// The actions on a whole batch: retry, cancel, sync and discard, with the reports of the last two.

import { sendCommand } from "./api.js";
import {
  ACTIVE_STATES,
  renderCommit,
  renderEntryLink,
  renderPullRequestLink,
  renderStateBadge,
} from "./batch-components.js";
import { renderButton, renderControlGroup, renderSection } from "./components.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount, quoteArgument } from "./format.js";
import { renderVerbatim } from "./markup.js";
import { createTable } from "./table.js";

const SYNC_COLUMNS = [
  { heading: "Repository", className: "name", renderCell: renderEntryLink },
  { heading: "State", renderCell: (item) => renderStateBadge(item.state) },
  { heading: "Pull request", renderCell: (item) => renderPullRequestLink(item.pullRequest) },
  { heading: "Feedback", className: "wide", renderCell: renderFeedback },
];

/**
 * Creates the controls of the batch `name`. Each keeps its position, and is disabled while it does not apply.
 * @param {string} name
 * @param {(report: HTMLElement) => void} handleDiscard Called once the batch is gone.
 * @returns {{element: HTMLElement, showStatus: (status: object) => void}}
 */
export function createBatchActions(name, handleDiscard) {
  const label = "Further instruction for the retry (optional)";
  const instructionInput = createElement("input", { placeholder: label, "aria-label": label, autocomplete: "off" });
  const syncReport = createElement("div.output", { role: "status" });
  const buttons = {};
  let entries = [];

  async function retryFailedEntries() {
    await sendCommand("RetryBatch", { name, text: instructionInput.hidden ? "" : instructionInput.value.trim() });
    instructionInput.value = "";
  }

  async function cancelBatch() {
    if (confirm(`Cancel what has not ended in ${name}? Its commits stay.`)) await sendCommand("CancelBatch", { name });
  }

  async function syncBatch() {
    const table = createTable("Sync", SYNC_COLUMNS, (item) => item.agent);
    table.setItems((await sendCommand("SyncBatch", { name })).agents);
    setChildren(
      syncReport,
      createElement("details", { open: true }, createElement("summary.muted", "Result of the sync"), table.element),
    );
  }

  async function discardBatch() {
    const previousEntries = entries;
    const unpublishedCount = entries.filter((entry) => entry.state === "committed").length;
    const warning = unpublishedCount
      ? ` Unpublished commits are deleted in ${unpublishedCount} of its repositories.`
      : "";
    if (!confirm(`Discard ${name}, with its worktrees and local branches?${warning}`)) return;
    handleDiscard(renderDiscardReport(await sendCommand("DiscardBatch", { name }), previousEntries));
  }

  const controls = renderControlGroup((createHandler) => {
    buttons.retry = renderButton("Retry failed", createHandler(retryFailedEntries));
    buttons.cancel = renderButton("Cancel", createHandler(cancelBatch));
    buttons.sync = renderButton("Sync", createHandler(syncBatch));
    buttons.sync.title = "Read the pull requests, and give failed CI and reviews to their agents";
    buttons.discard = renderButton("Discard", createHandler(discardBatch));
    return createElement("div.actions.batch-actions", Object.values(buttons), instructionInput);
  });

  function showStatus(status) {
    entries = status.agents;
    buttons.retry.disabled = !entries.some((entry) => entry.state === "failed");
    buttons.cancel.disabled = !entries.some((entry) => ACTIVE_STATES.includes(entry.state));
    buttons.sync.disabled = !entries.some((entry) => entry.pullRequest);
    instructionInput.hidden = buttons.retry.disabled || !status.change.text;
  }

  return { element: createElement("div", controls, syncReport), showStatus };
}

function renderFeedback({ failedJobs, comments, ignoredComments, startedRound, detail, error }) {
  const sentences = [
    failedJobs > 0 && `${formatCount(failedJobs, "failed job")}.`,
    comments > 0 && `${formatCount(comments, "comment")}.`,
    ignoredComments > 0 && `Ignored ${formatCount(ignoredComments, "comment")} by users without write access.`,
    startedRound && `Started round ${startedRound}.`,
    detail,
  ];
  const text = sentences.filter(Boolean).join(" ");
  if (!text && !error) return createElement("p.muted", "Nothing new");
  return [renderVerbatim(text), error && createElement("p.danger-text", renderVerbatim(error))];
}

function renderDiscardReport({ name, deletedBranches, kept }, previousEntries) {
  const commitsByAgent = new Map(previousEntries.map((entry) => [entry.agent, entry.commit]));
  const renderItem = (agent, ...content) => createElement("p", createElement("strong", agent), " ", content);
  const items = [
    ...deletedBranches.map((agent) =>
      renderItem(agent, "Deleted the branch at ", renderCommit(commitsByAgent.get(agent))),
    ),
    ...kept.map(({ agent, reason }) => renderItem(agent, renderVerbatim(reason))),
  ];
  const restoreHint = createElement(
    "p.muted",
    createElement("code", `git branch ${quoteArgument(name)} COMMIT`),
    " restores a branch.",
  );
  return renderSection(
    "The batch is discarded",
    createElement("div.card.rows", items),
    deletedBranches.length > 0 && restoreHint,
  );
}
