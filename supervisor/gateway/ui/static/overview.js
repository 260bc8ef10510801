// The overview, and the views that replace it when there are no agents or the page is signed out.

import { renderComposer } from "./composer.js";
import { createElement, renderIfChanged } from "./dom.js";
import { renderInbox } from "./inbox.js";
import { renderRequestList } from "./requests.js";
import { hostState, subscribeToState } from "./store.js";

/** Renders the composer, inbox and requests of all agents. It is updated until `signal` is aborted. */
export function renderOverview(signal) {
  const page = createElement("div.page");
  const overview = [
    createElement("h1", "Overview"),
    renderComposer(signal),
    renderInbox(signal, { emptyText: "Nothing waits for you. Approvals, questions and decisions appear here." }),
    renderRequestList(signal, { emptyText: "No repository has asked another for work yet." }),
  ];
  subscribeToState(signal, () => {
    const hasContent = hostState.agents.length > 0 || hostState.requests.length > 0;
    renderIfChanged(page, hasContent, () => (hasContent ? overview : renderWelcomeView()));
  });
  return page;
}

/** Renders the instructions for signing in, with the `errorMessage` of a failed attempt if there was one. */
export function renderSignedOutView(errorMessage) {
  return createElement(
    "div.welcome",
    createElement("h1", "Sign in from your terminal"),
    createElement("p.muted", errorMessage || "This host admits a browser only by a single-use link."),
    renderInstruction("Run this where the host runs, and open the link that it prints:", "yakctl ui"),
  );
}

function renderWelcomeView() {
  return createElement(
    "div.welcome",
    createElement("h1", "Add your first repository"),
    createElement(
      "p.muted",
      "Each Git repository becomes an agent that answers questions and does work. It appears here at once.",
    ),
    renderInstruction("In a repository:", "yakctl add ."),
    renderInstruction("Or every repository in a directory:", "yakctl add --scan ~/src"),
    renderInstruction("To check the model and the runtime:", "yakctl doctor"),
  );
}

function renderInstruction(description, shellCommand) {
  return [createElement("p", description), createElement("pre.code", shellCommand)];
}
