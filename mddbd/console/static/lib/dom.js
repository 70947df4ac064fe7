// DOM helpers. A string always becomes a text node, which prevents cross-site scripting (XSS).

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} attributes A function is a listener, and false is left out.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(dress(document.createElement(tag), attributes), children);
}

/** @type {(tag: string, attributes: Record<string, unknown>, ...children: Child[]) => Element} */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(dress(element, attributes), children);
}

/**
 * Replaces the element's children.
 * @template {Element} Kind
 * @param {Kind} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
  return element;
}

/** @type {(element: Element, child: Child) => void} */
export function append(element, child) {
  if (Array.isArray(child)) for (const nested of child) append(element, nested);
  else if (child instanceof Node) element.append(child);
  else if (child || child === 0) element.append(String(child));
}

/**
 * Like `fill`, but keeps the nodes that stay the same, and so the focus and the selection. It does
 * not update listeners.
 * @type {(element: Element, ...children: Child[]) => void}
 */
export const update = (element, ...children) => patch(element, h("div", {}, children));

/** @type {(shown: Node, wanted: Node) => void} */
function patch(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  for (const [place, node] of news.entries()) {
    const old = olds[place];
    if (!old) shown.appendChild(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else old.replaceWith(node);
  }
  for (const old of olds.slice(news.length)) old.remove();
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {Element} Kind
 * @param {Kind} element
 * @param {Record<string, unknown>} attributes
 */
function dress(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.replace(/^on/, ""), /** @type {EventListener} */ (value));
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  return element;
}
