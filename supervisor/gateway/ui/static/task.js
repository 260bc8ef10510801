// The live view of one task: its history, transcript, input request, result, receipt and diff.

import {
  applyUpdate,
  findArtifact,
  getData,
  getTaskState,
  getTaskTitle,
  getText,
  isTerminal,
  mergeHistory,
} from "./a2a.js";
import { sendCommand } from "./api.js";
import { createChangePanel, renderChangeBadge } from "./change-state.js";
import {
  buildHref,
  renderBadge,
  renderBreadcrumbs,
  renderButton,
  renderControlGroup,
  renderErrorMessage,
  renderTime,
} from "./components.js";
import { createFollowUpComposer } from "./composer.js";
import { watchTask } from "./connection.js";
import { createElement, reconcileList, renderIfChanged } from "./dom.js";
import { formatCount } from "./format.js";
import { getPlanText } from "./inbox-card.js";
import { InboxCardList } from "./inbox-list.js";
import { renderInbox } from "./inbox.js";
import { renderCodeSpans, renderLongText, renderMarkdown, updateMarkdown } from "./markup.js";
import { findTaskBlockers, renderBlockerNotice } from "./request-blockers.js";
import { findAgent, hostState, subscribeToState } from "./store.js";
import { renderDiffLoader, renderFinalChanges } from "./task-changes.js";
import { renderTranscript } from "./transcript.js";

const MAX_EXPANDED_MESSAGE_COUNT = 8;
const AUTO_SCROLL_THRESHOLD_PX = 40;
const PAUSED_STATES = ["waiting", "sign-in"];

/** Renders the view of a task. It is updated until `signal` is aborted. */
export function renderTaskView(signal, agentId, taskId) {
  const header = createElement("header.heading");
  const errorMessage = renderErrorMessage();
  const timeline = createElement("ol.timeline");
  const timelineSummary = createElement("summary.muted");
  const timelineContainer = createElement("details", { open: true, hidden: true }, timelineSummary, timeline);
  const inputCards = new InboxCardList(signal, { isTaskView: true });
  const answer = renderMarkdown("");
  const resultContainer = createElement("div.answer", { hidden: true }, answer);
  const statusContainer = createElement("div");
  const changesContainer = createElement("div");
  const changePanel = createChangePanel(agentId, taskId, reloadTask);
  const composer = createFollowUpComposer(signal, { agentId, taskId, handleSent: mergeStoredTask });
  let task;
  let animationFrameId;
  let reloadCount = 0;
  let seenActivity = hostState.activity[agentId];

  function updateView() {
    animationFrameId = null;
    const state = getTaskState(task);
    const hasEnded = isTerminal(task);
    const inputRequest = PAUSED_STATES.includes(state) ? getData(task.status.message) : null;
    const resultText = getText(findArtifact(task, "Result"));
    const receipt = getData(findArtifact(task, "Receipt"));
    const statusText = getFinalStatusText(task, receipt);
    const scrollContainer = timeline.closest("main");
    // Scrolling would move the next approval under the pointer.
    const mayScroll = !hasEnded && scrollContainer && !inputCards.element.matches(":hover");
    const shouldAutoScroll = mayScroll && isScrolledToBottom(scrollContainer);

    updateHeader();
    updateTimeline(listTimelineMessages(task, inputRequest));
    inputCards.updateEntries(inputRequest ? [{ ...inputRequest, agent: agentId, id: taskId }] : []);
    resultContainer.hidden = !resultText || (!hasEnded && hasProposedPlan(task, resultText));
    updateMarkdown(answer, resultText);
    renderIfChanged(statusContainer, statusText, () => statusText && renderStatus(state, statusText));
    renderIfChanged(changesContainer, [hasEnded, receipt], () => {
      if (!hasEnded) return renderDiffLoader(agentId, "Show the changes so far", `/diff ${taskId}`);
      return receipt && renderFinalChanges(receipt, getText(findArtifact(task, "Patch")));
    });
    changePanel.updatePanel(task.metadata?.changes, { receipt, isCompleted: state === "completed" });
    composer.updateComposer({ hasEnded, isPaused: Boolean(inputRequest), usesWorktree: Boolean(receipt?.worktree) });
    if (shouldAutoScroll) scrollContainer.scrollTop = scrollContainer.scrollHeight;
  }

  function updateHeader() {
    if (!task) return;
    const isBlocked = !isTerminal(task) && findTaskBlockers(taskId).length > 0;
    const stateLabel = isBlocked ? "waiting" : getTaskState(task);
    renderIfChanged(header, [stateLabel, task.metadata], () => renderHeader(agentId, task, stateLabel));
  }

  function updateTimeline(messages) {
    const items = messages.map((message, index) => ({ message, index }));
    reconcileList(timeline, items, {
      getKey: ({ message, index }) => `${index}/${message.messageId}`,
      createNode: ({ message }) => renderTimelineMessage(message),
    });
    timelineContainer.hidden = !messages.length;
    timelineSummary.textContent = formatCount(messages.length, "step");
  }

  function scheduleUpdate() {
    animationFrameId ??= requestAnimationFrame(updateView);
  }

  function handleEvent(event) {
    const isFirstEvent = !task;
    if (event.task) task = { artifacts: [], history: [], ...event.task };
    else applyUpdate(task, event);
    if (isFirstEvent && isTerminal(task)) timelineContainer.open = task.history.length <= MAX_EXPANDED_MESSAGE_COUNT;
    errorMessage.textContent = "";
    scheduleUpdate();
  }

  function showError(error) {
    errorMessage.textContent = error.message;
  }

  /** Takes from `storedTask` what no event carries: the user's messages and, after its end, the change state. */
  function mergeStoredTask(storedTask) {
    if (isTerminal(task) && isTerminal(storedTask)) task = { artifacts: [], history: [], ...storedTask };
    else mergeHistory(task, storedTask.history ?? []);
    scheduleUpdate();
  }

  async function reloadTask() {
    const reloadNumber = ++reloadCount;
    try {
      const storedTask = await sendCommand("GetTask", { agentId, taskId }, signal);
      if (task && reloadNumber === reloadCount) mergeStoredTask(storedTask);
    } catch (error) {
      showError(error);
    }
  }

  watchTask(signal, { agentId, taskId, handleEvent, handleError: showError });
  subscribeToState(signal, updateHeader);
  subscribeToState(signal, () => {
    if (seenActivity === hostState.activity[agentId] || !findAgent(agentId)?.pid) return;
    seenActivity = hostState.activity[agentId];
    reloadTask();
  });
  const breadcrumbs = renderBreadcrumbs({ label: agentId, href: buildHref("agents", agentId) });
  return [
    breadcrumbs,
    header,
    errorMessage,
    renderBlockerNotice(signal, () => findTaskBlockers(taskId)),
    timelineContainer,
    renderTranscript(signal, agentId, taskId, () => Boolean(task) && isTerminal(task)),
    inputCards.element,
    resultContainer,
    statusContainer,
    changePanel.element,
    renderInbox(signal, { predicate: (entry) => entry.id === taskId && entry.kind === "breaking" }),
    changesContainer,
    composer.element,
  ];
}

function isScrolledToBottom({ scrollHeight, scrollTop, clientHeight }) {
  return scrollTop > 0 && scrollHeight - scrollTop - clientHeight < AUTO_SCROLL_THRESHOLD_PX;
}

function renderStatus(state, text) {
  return createElement(`p.callout.${state}`, renderCodeSpans(text));
}

function renderHeader(agentId, task, stateLabel) {
  const changeLabel = task.metadata?.changes?.label;
  const statusLine = createElement(
    "div.actions",
    renderBadge(stateLabel),
    changeLabel && changeLabel !== "in-place" && renderChangeBadge(changeLabel),
    createElement("code.muted", task.id.slice(-8)),
    renderTime(task.status.timestamp),
  );
  if (!isTerminal(task)) {
    const cancelTask = () => sendCommand("CancelTask", { agentId, taskId: task.id });
    statusLine.append(renderControlGroup((createHandler) => renderButton("Cancel task", createHandler(cancelTask))));
  }
  return [createElement("h1", getTaskTitle(task)), statusLine];
}

/** Returns the task's history without the messages that the title or the input request's card already shows. */
function listTimelineMessages(task, inputRequest) {
  return task.history.filter((message, index) => {
    if (index === 0) return getText(message).trim() !== getTaskTitle(task);
    if (isPlanOf(getData(task.history[index + 1]), getText(message))) return false;
    return !inputRequest || message.messageId !== task.status.message.messageId;
  });
}

function hasProposedPlan(task, text) {
  return task.history.some((message) => isPlanOf(getData(message), text));
}

/** Returns whether `inputRequest` asks to approve `text` as a plan. */
function isPlanOf(inputRequest, text) {
  const plan = getPlanText(inputRequest ?? {});
  return Boolean(plan) && plan.trim() === text.trim();
}

function renderTimelineMessage(message) {
  if (message.role === "ROLE_USER")
    return createElement("li.user-message", renderLongText(getText(message) || JSON.stringify(getData(message)) || ""));
  const inputRequest = getData(message) ?? {};
  const plan = getPlanText(inputRequest);
  if (plan) return createElement("li", "Proposed this plan:", renderMarkdown(plan));
  return createElement("li", inputRequest.question ?? getText(message));
}

/** Returns the status text of a terminal task. For a completed one, it omits what the receipt's card shows. */
function getFinalStatusText(task, receipt) {
  if (!isTerminal(task)) return "";
  let statusText = getText(task.status.message);
  if (getTaskState(task) !== "completed" || !receipt) return statusText;
  for (const sentence of [`The verdict is ${receipt.verdict}.`, ...receipt.reasons]) {
    statusText = statusText.replace(sentence, "");
  }
  return statusText.trim();
}
