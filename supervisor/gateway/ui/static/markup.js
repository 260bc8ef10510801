// Renders untrusted text from models and repositories: as Markdown, which the host parses, or verbatim.

import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";
import { patchNodes, renderNodes } from "./markdown-tree.js";

const INVISIBLE_CHARACTER = /((?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}])/u;
/** Markdown decodes one, such as `&#x202e;`, to a character that may be invisible. */
const CHARACTER_REFERENCE = /&#?\w+;/;
/** Equals MAX_SOURCE_LENGTH in markdown.py. */
const MAX_SOURCE_LENGTH = 50_000;
const MAX_FORMATTED_LENGTH = 500_000;
const MIN_PARSE_INTERVAL_MS = 80;
/** Bounds the rate at which an unfinished block is parsed again, so that the cost is not quadratic in its length. */
const REPARSED_CHARACTERS_PER_MS = 25;
const AUTO_SCROLL_THRESHOLD_PX = 40;
/** With these limits, a chunk is about as high as `.text-chunk` in base.css estimates. */
const MAX_CHUNK_LINE_COUNT = 100;
const MAX_CHUNK_LENGTH = 12_000;

const viewsByElement = new WeakMap();
/** The page sends one parse request at a time, which leaves its other connections to commands. */
let lastParseRequest = Promise.resolve();

/**
 * Renders text that the user must review. Each invisible or reordering character is shown as its code point.
 * @returns {(string | HTMLElement)[]}
 */
export function renderVerbatim(text) {
  return text.split(INVISIBLE_CHARACTER).map((piece, index) => (index % 2 === 1 ? renderCodePoint(piece) : piece));
}

/**
 * Renders `text` for an element that preserves white space. The middle of a long text is in chunks, which the browser
 * lays out only near the viewport. They add no character, so a copy is exact.
 * @returns {(string | HTMLElement)[]}
 */
export function renderLongText(text) {
  const chunks = [];
  for (let offset = 0; offset < text.length; offset += chunks.at(-1).length) chunks.push(readChunk(text, offset));
  const isInMiddle = (index) => index > 0 && index < chunks.length - 1;
  return chunks.map((chunk, index) => (isInMiddle(index) ? createElement("span.text-chunk", chunk) : chunk));
}

/** Returns the chunk of `text` at `offset`. It ends after a line, or else after a word, or else after a code point. */
function readChunk(text, offset) {
  const candidate = text.slice(offset, offset + MAX_CHUNK_LENGTH);
  const lines = candidate.split("\n", MAX_CHUNK_LINE_COUNT + 1);
  if (lines.length <= MAX_CHUNK_LINE_COUNT && offset + candidate.length === text.length) return candidate;
  if (lines.length > 1) return `${lines.slice(0, -1).join("\n")}\n`;
  return candidate.slice(0, candidate.lastIndexOf(" ") + 1) || candidate.replace(/[\ud800-\udbff]$/, "");
}

/** Renders the host's own sentences, in which backticks enclose a command or a name. */
export function renderCodeSpans(text) {
  return text.split(/`([^`\n]+)`/).map((piece, index) => (index % 2 === 1 ? createElement("code", piece) : piece));
}

/** Returns an element that shows `text` at once, and formats it as Markdown when the host has parsed it. */
export function renderMarkdown(text) {
  const element = createElement("div.prose");
  viewsByElement.set(element, new MarkdownView(element));
  updateMarkdown(element, text);
  return element;
}

/** Sets the whole `text` of an `element` from `renderMarkdown`. Appending to the text preserves the selection. */
export function updateMarkdown(element, text) {
  viewsByElement.get(element).setText(text);
}

/** Renders Markdown that the user must review, with its source. If it may hide a character, it renders only that. */
export function renderReviewedMarkdown(text) {
  const source = createElement("pre.code", renderVerbatim(text));
  if (INVISIBLE_CHARACTER.test(text) || CHARACTER_REFERENCE.test(text)) return source;
  const sourceContainer = createElement("details", createElement("summary.muted", "Source"), source);
  return createElement("div.reviewed-markdown", renderMarkdown(text), sourceContainer);
}

function renderCodePoint(character) {
  const hexDigits = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return createElement("mark", `U+${hexDigits}`);
}

function parseMarkdown(source) {
  const request = lastParseRequest.then(async () => {
    const response = await sendRequest("markdown", { body: { source: source.toWellFormed() } });
    return response.json();
  });
  lastParseRequest = request.catch(() => {});
  return request;
}

/** Renders a growing text. A finished block is rendered once, and only the text after it is sent to the host again. */
class MarkdownView {
  #element;
  #text = "";
  /** The number of finished blocks, and the length of their source. */
  #finishedCount = 0;
  #finishedLength = 0;
  /** Why the text after the finished blocks cannot be formatted. */
  #limitMessage = "";
  #isStale = false;
  #isUpdating = false;
  #isStreaming = false;

  constructor(element) {
    this.#element = element;
  }

  setText(text) {
    if (text === this.#text && !this.#isStale) return;
    this.#isStreaming = Boolean(this.#text) && text.startsWith(this.#text);
    this.#text = text;
    this.#isStale = true;
    if (!this.#isStreaming) {
      this.#finishedCount = 0;
      this.#finishedLength = 0;
      this.#limitMessage = "";
      this.#showPlainText();
    }
    if (!this.#isUpdating) this.#updateUntilCurrent();
  }

  async #updateUntilCurrent() {
    this.#isUpdating = true;
    try {
      while (this.#isStale) {
        this.#isStale = false;
        await this.#formatText();
        const unfinishedLength = Math.min(this.#text.length - this.#finishedLength, MAX_SOURCE_LENGTH);
        const delayMs = MIN_PARSE_INTERVAL_MS + unfinishedLength / REPARSED_CHARACTERS_PER_MS;
        await new Promise((resolve) => setTimeout(resolve, delayMs));
      }
    } catch {
      this.#isStale = true; // The host does not answer, so the next `setText` retries.
      this.#showPlainText();
    } finally {
      this.#isUpdating = false;
    }
  }

  /** Formats the text after the finished blocks, in requests of at most `MAX_SOURCE_LENGTH` characters. */
  async #formatText() {
    const text = this.#text;
    while (text && !this.#limitMessage) {
      const offset = this.#finishedLength;
      const source = text.slice(offset, offset + MAX_SOURCE_LENGTH);
      const { blocks, finishedCount, finishedLength, limitMessage } = await parseMarkdown(source).catch((error) => {
        if (error.reason !== "TOO_LARGE") throw error;
        return { limitMessage: error.message };
      });
      if (!this.#text.startsWith(text) || this.#finishedLength !== offset) return; // The text was replaced.
      if (limitMessage) {
        this.#limitMessage = limitMessage;
        break;
      }
      this.#showUnfinishedNodes(renderNodes(blocks));
      this.#finishedCount += finishedCount;
      this.#finishedLength += finishedLength;
      if (offset + source.length === text.length) return;
      if (!finishedLength) {
        this.#limitMessage = `A block has more than ${MAX_SOURCE_LENGTH.toLocaleString("en")} characters.`;
      } else if (this.#finishedLength > MAX_FORMATTED_LENGTH) {
        this.#limitMessage = `The text has more than ${MAX_FORMATTED_LENGTH.toLocaleString("en")} characters.`;
      }
    }
    this.#showPlainText();
  }

  #showPlainText() {
    const text = this.#text.slice(this.#finishedLength);
    const notice = this.#limitMessage && createElement("p.muted", `${this.#limitMessage} The rest is plain text.`);
    this.#showUnfinishedNodes([notice, text && createElement("p", renderLongText(text))].filter(Boolean));
  }

  /** Replaces the nodes after the finished blocks. A view that is scrolled to the bottom follows a streamed text. */
  #showUnfinishedNodes(nodes) {
    const view = this.#isStreaming && this.#element.closest("main");
    const shouldAutoScroll =
      view?.scrollTop > 0 && view.scrollHeight - view.scrollTop - view.clientHeight < AUTO_SCROLL_THRESHOLD_PX;
    patchNodes(this.#element, [...this.#element.childNodes].slice(this.#finishedCount), nodes);
    if (shouldAutoScroll) view.scrollTop = view.scrollHeight;
  }
}
