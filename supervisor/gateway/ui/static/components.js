// Small components that several views use.

import { createElement, setChildren } from "./dom.js";

const CLICK_DELAY_MS = 700;
const STATES_BY_VARIANT = {
  success: ["completed", "verified", "passed", "closed", "idle", "added"],
  info: ["working", "queued", "starting", "open", "discussion", "proposal", "implementation", "evaluation"],
  warning: ["waiting", "sign-in", "blocked", "suspect", "already-failing", "restarting", "stopping"],
  danger: ["failed", "rejected", "broken", "breaking", "timed-out", "deleted"],
};
// `toLocaleString` with options would create a formatter for each call.
const TIME_OPTIONS = { hour: "numeric", minute: "2-digit" };
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, TIME_OPTIONS);
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...TIME_OPTIONS });

const clickTimers = new WeakMap();

/**
 * Renders a fieldset that is disabled while one of its actions runs, and that shows the error of a failed action.
 * @param {(createHandler: (action: () => Promise<*>) => EventListener) => *} renderControls Returns the children. It
 *   passes each action to `createHandler` to get the event listener that runs it.
 * @returns {HTMLFieldSetElement}
 */
export function renderControlGroup(renderControls) {
  const errorMessage = renderErrorMessage();
  const fieldset = createElement("fieldset");

  async function runAction(action, event) {
    event?.preventDefault();
    // The second click of a double click could hit a control that has replaced the first one.
    if (fieldset.disabled || event?.detail > 1) return;
    const focusedElement = document.activeElement;
    fieldset.disabled = true;
    errorMessage.textContent = "";
    try {
      await action();
    } catch (error) {
      errorMessage.textContent = error.message;
    }
    fieldset.disabled = false;
    if (fieldset.contains(focusedElement) && document.activeElement === document.body) focusedElement.focus();
  }

  const createHandler = (action) => (event) => runAction(action, event);
  return setChildren(fieldset, renderControls(createHandler), errorMessage);
}

/**
 * Ignores clicks on the buttons in `element` for `CLICK_DELAY_MS`, because a click may be meant for the content that
 * was at the same position before.
 * @returns {HTMLElement} `element`.
 */
export function delayClicks(element) {
  for (const button of element.querySelectorAll("button")) {
    button.ariaDisabled = "true";
    button.addEventListener("click", ignoreClick, { capture: true });
    clearTimeout(clickTimers.get(button));
    clickTimers.set(button, setTimeout(enableClicks, CLICK_DELAY_MS, button));
  }
  return element;
}

function enableClicks(button) {
  button.ariaDisabled = null;
  button.removeEventListener("click", ignoreClick, { capture: true });
}

function ignoreClick(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** Renders an alert paragraph, which is hidden while it is empty. */
export function renderErrorMessage() {
  return createElement("p.error-message", { role: "alert" });
}

/** Renders a button that does not submit its form. `className` is optional. */
export function renderButton(label, onclick, className) {
  return createElement("button", { type: "button", class: className, onclick }, label);
}

/** Returns the color variant of an agent, task, request or check state, or "" for the neutral color. */
export function getVariant(state) {
  return Object.keys(STATES_BY_VARIANT).find((variant) => STATES_BY_VARIANT[variant].includes(state)) ?? "";
}

/** Renders `label` as a badge. By default it has the color of the state that `label` names. */
export function renderBadge(label, variant = getVariant(label)) {
  return createElement("span.badge", { "data-variant": variant }, label);
}

/** Renders a section with the heading `title`. */
export function renderSection(title, ...children) {
  return createElement("section", createElement("h2", title), children);
}

/** Renders the entries of `valuesByTerm` whose values are truthy. */
export function renderDefinitionList(valuesByTerm) {
  const entries = Object.entries(valuesByTerm).filter(([, value]) => value);
  const items = entries.map(([term, value]) => [createElement("dt", term), createElement("dd", value)]);
  return createElement("dl.definition-list", items);
}

/** Renders an ISO 8601 `timestamp` in local time, with the date unless it is today. An invalid one renders nothing. */
export function renderTime(timestamp) {
  const date = new Date(timestamp);
  if (Number.isNaN(date.getTime())) return null;
  const isToday = date.toDateString() === new Date().toDateString();
  const label = (isToday ? TIME_FORMAT : DATE_TIME_FORMAT).format(date);
  return createElement("time.muted", { datetime: timestamp, title: date.toLocaleString() }, label);
}

/** Returns the URL fragment of the view with these path `segments`. */
export function buildHref(...segments) {
  return `#/${segments.map(encodeURIComponent).join("/")}`;
}

/** Renders a link to the overview, followed by `links`, each a `{ label, href }`. */
export function renderBreadcrumbs(...links) {
  const allLinks = [{ label: "Overview", href: "#/" }, ...links];
  const anchors = allLinks.map(({ label, href }) => createElement("a", { href }, label));
  return createElement("nav.breadcrumbs", { "aria-label": "Breadcrumbs" }, anchors);
}
