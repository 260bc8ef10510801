// The transcript of a task: its tool calls and the host's commands, each with the end of its output.

import { sendCommand } from "./api.js";
import { renderErrorMessage } from "./components.js";
import { createElement, reconcileList, renderIfChanged, setText } from "./dom.js";
import { formatCount, joinDetails } from "./format.js";

const POLL_INTERVAL_MS = 1000;
const UNSUCCESSFUL_STATUSES = ["failed", "timed-out", "refused", "denied"];

/** Renders a collapsed transcript. While it is expanded, it is reloaded until `hasTaskEnded` returns true. */
export function renderTranscript(signal, agentId, taskId, hasTaskEnded) {
  const notice = createElement("p.muted");
  const errorMessage = renderErrorMessage();
  const list = createElement("ol");
  const summary = createElement("summary.muted", "Transcript");
  const container = createElement("details.transcript", { ontoggle: pollTranscript }, summary, notice, list);
  container.append(errorMessage);
  let isPolling = false;

  async function pollTranscript() {
    if (isPolling) return;
    isPolling = true;
    while (container.open && !signal.aborted) {
      const isFinal = hasTaskEnded();
      if (!document.hidden && (await loadTranscript()) && isFinal) break;
      await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    }
    isPolling = false;
  }

  /** Resolves to whether the transcript was loaded. */
  async function loadTranscript() {
    try {
      updateList(await sendCommand("GetTranscript", { agentId, taskId }, signal));
      errorMessage.textContent = "";
      return true;
    } catch (error) {
      errorMessage.textContent = error.message;
      return false;
    }
  }

  function updateList(entries) {
    const omittedCount = entries[0]?.omittedCalls ?? 0;
    setText(notice, entries.length ? `${formatCount(omittedCount, "earlier call")} dropped.` : "No tool calls.");
    notice.hidden = entries.length > 0 && !omittedCount;
    const items = entries.map((entry, index) => ({ entry, number: omittedCount + index }));
    reconcileList(list, items, {
      getKey: ({ number }) => number,
      createNode: () => createElement("li", createElement("details", createElement("summary"), createElement("div"))),
      updateNode: (node, { entry }) => {
        const [heading, body] = node.firstChild.children;
        renderIfChanged(heading, [entry.status, entry.seconds], () => renderHeading(entry));
        renderIfChanged(body, [entry.output, entry.omittedCharacters], () => renderOutput(entry));
      },
    });
  }

  return container;
}

function renderHeading({ tool, command, path, detail, source, status, exitCode, seconds }) {
  const argument = command ?? [detail, path].filter(Boolean).join(" in ");
  const outcome = exitCode === null ? status : `exit ${exitCode}`;
  const outcomeSelector = UNSUCCESSFUL_STATUSES.includes(status) ? "span.unsuccessful" : "span";
  return [
    createElement("span.muted", joinDetails([tool, source !== "model" && source, `${seconds.toFixed(1)} s`])),
    createElement(outcomeSelector, outcome),
    argument && createElement("pre", argument),
  ];
}

function renderOutput({ output, omittedCharacters }) {
  return [
    omittedCharacters && createElement("p.muted", `${formatCount(omittedCharacters, "character")} of output dropped.`),
    output ? createElement("pre.code", output) : !omittedCharacters && createElement("p.muted", "No output."),
  ];
}
