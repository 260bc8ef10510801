// Keyboard shortcuts. Each only moves the focus or changes the view; none changes the host's state.

const filterInput = document.getElementById("filter");
const viewContainer = document.getElementById("view");
const shortcutsPopover = document.getElementById("shortcuts");

const GLOBAL_SHORTCUTS = {
  "/": focusFilter,
  "?": () => shortcutsPopover.togglePopover(),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  n: () => findVisible("#view textarea")[0]?.focus(),
  i: focusInbox,
  Escape: closePopoverOrNavigateUp,
};
const LIST_SHORTCUTS = { ...GLOBAL_SHORTCUTS, ArrowDown: GLOBAL_SHORTCUTS.j, ArrowUp: GLOBAL_SHORTCUTS.k };
const INPUT_SHORTCUTS = { Escape: () => viewContainer.focus({ preventScroll: true }) };
const FILTER_SHORTCUTS = {
  ...INPUT_SHORTCUTS,
  ArrowDown: GLOBAL_SHORTCUTS.j,
  Enter: () => findVisible("#sidebar [data-nav-item]")[0]?.click(),
};

/** Runs the shortcut, if any, for a `keydown` event and its target. */
export function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const shortcuts = getShortcuts(event.target);
  if (!Object.hasOwn(shortcuts, event.key)) return;
  event.preventDefault();
  shortcuts[event.key]();
}

function getShortcuts(target) {
  if (target === filterInput) return FILTER_SHORTCUTS;
  if (target.matches("input, textarea, select")) return INPUT_SHORTCUTS;
  return target.matches("[data-nav-item]") ? LIST_SHORTCUTS : GLOBAL_SHORTCUTS;
}

function findVisible(selector) {
  return [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
}

/** Moves the focus by `offset` through the view's items, or through the agents if they have it or the view has none. */
function moveFocus(offset) {
  const viewItems = document.activeElement.closest("#sidebar") ? [] : findVisible("#view [data-nav-item]");
  const isInView = viewItems.length > 0;
  const items = isInView ? viewItems : findVisible("#sidebar [data-nav-item]");
  const nextIndex = items.indexOf(document.activeElement) + offset;
  if (nextIndex < 0 && !isInView) filterInput.focus();
  else items[Math.max(nextIndex, 0)]?.focus();
}

/** Navigates to the overview and then calls `callback`. Does nothing if the current view has no parent. */
function navigateToOverview(callback) {
  if (!findVisible(".breadcrumbs").length) return;
  addEventListener("hashchange", callback, { once: true });
  location.hash = "#/";
}

function focusFilter() {
  filterInput.focus();
  filterInput.select();
  // A narrow viewport shows the sidebar only in the overview.
  if (!filterInput.checkVisibility()) navigateToOverview(focusFilter);
}

function focusInbox() {
  if (document.body.dataset.view !== "overview") {
    navigateToOverview(focusInbox);
    return;
  }
  const [firstLink] = findVisible("#view .input-request [data-nav-item]");
  (firstLink ?? viewContainer).focus();
}

function closePopoverOrNavigateUp() {
  if (shortcutsPopover.matches(":popover-open")) shortcutsPopover.hidePopover();
  else findVisible(".breadcrumbs a").at(-1)?.click();
}
