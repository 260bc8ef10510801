// Arranges inbox cards so that a click answers only what the user has read: a new card is appended, an answered one
// leaves a stub, and no card is removed or extended while the pointer is over the list.

import { delayClicks } from "./components.js";
import { createElement } from "./dom.js";
import { InboxCard, isIncomplete } from "./inbox-card.js";

const PAGE_SELECTOR = "main > .page";
const MIN_STUB_LIFETIME_MS = 6000;
const STUB_REMOVAL_INTERVAL_MS = 1000;

/** The cards of a changing set of inbox entries. Identical approvals share one card. */
export class InboxCardList {
  element = createElement("div.stack.inbox-cards");
  #cards = [];
  #isTaskView;
  #resizeObserver = new ResizeObserver(() => this.#delayMovedCards());
  #offsetsByCard = new WeakMap();

  /**
   * @param {AbortSignal} signal Stops the list's timer and observer.
   * @param {object} [options]
   * @param {boolean} [options.isTaskView] The entries are complete input requests of the task that the view shows.
   */
  constructor(signal, { isTaskView = false } = {}) {
    this.#isTaskView = isTaskView;
    this.#resizeObserver.observe(this.element);
    // Content above the list moves it. The list is in the page only after its view has been rendered.
    queueMicrotask(() => !signal.aborted && this.#resizeObserver.observe(document.querySelector(PAGE_SELECTOR)));
    const intervalId = setInterval(() => this.#removeExpiredStubs(), STUB_REMOVAL_INTERVAL_MS);
    signal.addEventListener("abort", () => {
      clearInterval(intervalId);
      this.#resizeObserver.disconnect();
    });
  }

  /** Adds the new ones among `entries`, and turns each card that has none of them into a stub. */
  updateEntries(entries) {
    const newEntriesByKey = new Map(entries.map((entry) => [JSON.stringify(entry), entry]));
    for (const card of this.#cards) {
      // `delete` returns whether the entry still waits, and leaves only the entries that have no card.
      card.retainEntries((entry) => newEntriesByKey.delete(JSON.stringify(entry)));
    }
    const openCards = this.#cards.filter((card) => card.isExtensible);
    const openCardsByKey = Map.groupBy(openCards, (card) => getGroupKey(card.entries[0]));
    for (const [groupKey, members] of Map.groupBy(newEntriesByKey.values(), getGroupKey)) {
      const openCard = openCardsByKey.get(groupKey)?.[0];
      if (openCard && !this.element.matches(":hover")) {
        this.#replaceCard(openCard, [this.#createCard([...openCard.pendingEntries, ...members])]);
      } else {
        const card = this.#createCard(members);
        this.#cards.push(card);
        this.element.append(card.element);
      }
    }
    this.#delayMovedCards();
  }

  #createCard(entries) {
    const handleSplit = () => {
      const singleCards = card.pendingEntries.map((entry) => this.#createCard([entry]));
      for (const singleCard of singleCards) singleCard.isExtensible = false;
      this.#replaceCard(card, singleCards);
    };
    const card = new InboxCard(entries, { isTaskView: this.#isTaskView, handleSplit });
    delayClicks(card.element);
    return card;
  }

  #replaceCard(card, replacements) {
    this.#cards.splice(this.#cards.indexOf(card), 1, ...replacements);
    const hadFocus = card.element.contains(document.activeElement);
    card.element.replaceWith(...replacements.map(({ element }) => element));
    if (hadFocus) this.element.closest("[tabindex]")?.focus({ preventScroll: true });
    this.#delayMovedCards();
  }

  #removeExpiredStubs() {
    if (this.element.matches(":hover")) return;
    const expiredStubs = this.#cards.filter((card) => card.stubAgeMs > MIN_STUB_LIFETIME_MS);
    for (const stub of expiredStubs) this.#replaceCard(stub, []);
  }

  /** Briefly disables each card whose lower edge, where its buttons are, has moved within the page. */
  #delayMovedCards() {
    const page = this.element.closest(PAGE_SELECTOR);
    if (!page || !this.#cards.length) return; // Reading a position forces a layout.
    const pageTop = page.getBoundingClientRect().top;
    const movedCards = this.#cards.filter((card) => {
      const offset = Math.round(card.element.getBoundingClientRect().bottom - pageTop);
      const hasMoved = offset !== this.#offsetsByCard.get(card);
      this.#offsetsByCard.set(card, offset);
      return hasMoved;
    });
    for (const card of movedCards) delayClicks(card.element);
  }
}

/** Returns a value that only identical approvals share. Truncated ones may differ, and are never grouped. */
function getGroupKey(entry) {
  if (entry.kind !== "approval" || isIncomplete(entry)) return entry;
  return JSON.stringify([entry.question, entry.rules]);
}
