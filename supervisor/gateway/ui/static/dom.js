// Creates and updates DOM elements. A string always becomes a text node, so an agent's output is never parsed as HTML.

const renderKeys = new WeakMap();
const nodesByParent = new WeakMap();

/**
 * Creates an element, as in `createElement("a.row.muted", { href }, ...children)`.
 * @param {string} selector A tag name followed by class names.
 * @param {...*} children Children, optionally preceded by an object of attributes. An `on…` attribute is a listener.
 * @returns {HTMLElement}
 */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (classNames.length) element.className = classNames.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || value === "") element.setAttribute(name, value);
  }
  appendChildren(element, children);
  return element;
}

/**
 * Replaces the children of `element`. Arrays are flattened, and falsy values other than 0 are skipped.
 * @returns {HTMLElement} `element`.
 */
export function setChildren(element, ...children) {
  element.replaceChildren();
  appendChildren(element, children);
  return element;
}

function appendChildren(element, children) {
  for (const child of children) {
    if (Array.isArray(child)) appendChildren(element, child);
    else if (child || child === 0) element.append(child);
  }
}

/** Sets the text of `element` only if it differs, which preserves the user's selection. */
export function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

/**
 * Replaces the children of `element` only if `key` has changed, which preserves focus, selection and typed text.
 * @param {HTMLElement} element
 * @param {*} key Compared by its JSON encoding.
 * @param {() => *} renderChildren
 */
export function renderIfChanged(element, key, renderChildren) {
  const encodedKey = JSON.stringify(key);
  if (renderKeys.get(element) !== encodedKey) setChildren(element, renderChildren());
  renderKeys.set(element, encodedKey);
}

/**
 * Makes the children of `parent` correspond to `items`, and reuses the node of each key from the previous call.
 * @template T
 * @param {HTMLElement} parent
 * @param {T[]} items
 * @param {object} callbacks
 * @param {(item: T) => string} callbacks.getKey
 * @param {(item: T) => HTMLElement} callbacks.createNode Called once for each new key.
 * @param {(node: HTMLElement, item: T) => void} [callbacks.updateNode] Called for every item.
 */
export function reconcileList(parent, items, { getKey, createNode, updateNode }) {
  const previousNodes = nodesByParent.get(parent) ?? new Map();
  const nodes = new Map(items.map((item) => [getKey(item), previousNodes.get(getKey(item)) ?? createNode(item)]));
  const focusedElement = document.activeElement;
  for (const [key, node] of previousNodes) {
    if (!nodes.has(key)) node.remove();
  }
  let insertionPoint = parent.firstChild;
  for (const item of items) {
    const node = nodes.get(getKey(item));
    updateNode?.(node, item);
    if (node === insertionPoint) insertionPoint = insertionPoint.nextSibling;
    else parent.insertBefore(node, insertionPoint);
  }
  nodesByParent.set(parent, nodes);
  if (focusedElement !== document.activeElement) {
    const focusTarget = focusedElement.isConnected ? focusedElement : parent.closest("[tabindex]");
    focusTarget?.focus({ preventScroll: true });
  }
}
