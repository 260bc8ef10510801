// Renders a patch as one collapsible block for each file, with labels and line numbers.

import { renderButton } from "./components.js";
import { createElement } from "./dom.js";
import { formatCount } from "./format.js";
import { renderVerbatim } from "./markup.js";
import { hasMixedLineEndings, parsePatch } from "./patch-parser.js";

const MAX_EXPANDED_LINE_COUNT = 1500;
const PAGE_LINE_COUNT = 2000;

/**
 * Renders `patch`. A file that would exceed `MAX_EXPANDED_LINE_COUNT` is collapsed, and rendered when it is opened.
 * @param {string} patch
 * @param {string[]} [notes] Sentences about what `patch` leaves out.
 */
export function renderDiff(patch, notes = []) {
  const { notes: patchNotes, files } = parsePatch(patch);
  const noteElements = [...notes, ...patchNotes].map((note) => createElement("p.callout.note", renderVerbatim(note)));
  const container = createElement("div.diff", noteElements);
  let expandedLineCount = 0;
  for (const file of files) {
    const isExpanded = expandedLineCount + file.lines.length <= MAX_EXPANDED_LINE_COUNT;
    if (isExpanded) expandedLineCount += file.lines.length;
    const fileElement = renderFile(file, { isExpanded });
    if (isExpanded) fileElement.style.setProperty("--line-count", file.lines.length);
    container.append(fileElement);
  }
  return container;
}

function renderFile(file, { isExpanded }) {
  const { lines } = file;
  if (!lines.length) return createElement("div.card.diff-file", createElement("header", renderTitle(file)));
  const lineContainer = createElement("div.diff-lines");
  const showMoreButton = renderButton("", renderNextPage, "borderless");
  const showsEndings = hasMixedLineEndings(lines);

  function renderNextPage() {
    const startIndex = lineContainer.children.length;
    const pageLines = lines.slice(startIndex, startIndex + PAGE_LINE_COUNT);
    lineContainer.append(...pageLines.map((line) => renderLine(line, { showsEndings })));
    const remainingCount = lines.length - lineContainer.children.length;
    showMoreButton.textContent = `Show more: ${formatCount(remainingCount, "line")} left`;
    showMoreButton.hidden = remainingCount === 0;
  }

  function handleToggle() {
    if (!lineContainer.children.length) renderNextPage();
  }

  if (isExpanded) renderNextPage();
  return createElement(
    "details.card.diff-file",
    { open: isExpanded, ontoggle: handleToggle },
    createElement("summary", renderTitle(file)),
    lineContainer,
    showMoreButton,
  );
}

/** Renders the path, the labels and, if the diff of the file is complete, its line counts. */
function renderTitle({ path, oldPath, labels, lines }) {
  const countLines = (kind) => lines.filter((line) => line.kind === kind).length.toLocaleString("en");
  const hasCounts = lines.length > 0 && !labels.includes("incomplete");
  return [
    createElement("code", renderVerbatim(oldPath ? `${oldPath} → ${path}` : path)),
    labels.map((label) => createElement(label === "incomplete" ? "span.diff-label.warning" : "span.diff-label", label)),
    hasCounts && createElement("span.added-count", `+${countLines("added")}`),
    hasCounts && createElement("span.removed-count", `−${countLines("removed")}`),
  ];
}

function renderLine({ kind, oldLineNumber, newLineNumber, text, ending }, { showsEndings }) {
  const lineNumbers = [createElement("i", oldLineNumber), createElement("i", newLineNumber)];
  const content = createElement("span", { "data-ending": showsEndings && ending }, renderVerbatim(text));
  return createElement(`div.${kind}`, lineNumbers, content);
}
