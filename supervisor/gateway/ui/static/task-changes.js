// The file changes of a task: its diff so far, and then its receipt and its final diff.

import { getData, getText } from "./a2a.js";
import { runSlashCommand } from "./api.js";
import { renderButton, renderControlGroup, renderSection } from "./components.js";
import { renderDiff } from "./diff.js";
import { createElement, setChildren } from "./dom.js";
import { renderLongText } from "./markup.js";
import { renderReceipt } from "./receipt.js";

/** Renders a button labelled `label` that shows the diff with which the slash command `commandText` responds. */
export function renderDiffLoader(agentId, label, commandText) {
  const diffContainer = createElement("div");

  async function loadDiff() {
    setChildren(diffContainer, renderCommandOutput(await runSlashCommand(agentId, commandText)));
  }

  const controls = renderControlGroup((createHandler) => renderButton(label, createHandler(loadDiff), "borderless"));
  return [controls, diffContainer];
}

/** Renders the response to a slash command: as a diff if it has a patch, and otherwise as text. */
export function renderCommandOutput(message) {
  const { patch, notes } = getData(message) ?? {};
  return patch ? renderDiff(patch, notes) : createElement("pre.code", renderLongText(getText(message)));
}

/** Renders the `receipt` and the `patch` of a terminal task. */
export function renderFinalChanges(receipt, patch) {
  return [renderSection("Checks", renderReceipt(receipt)), patch && renderSection("Changes", renderDiff(patch))];
}
