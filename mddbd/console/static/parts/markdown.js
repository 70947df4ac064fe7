// Markdown display. The server renders it, resolves its links and sanitises it, and only this module
// inserts HTML.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { currentRoute, href, hrefOf, push } from "../lib/routes.js";
import { showDiagram } from "./diagrams.js";
import { showMedia } from "./media.js";
import { groupTabs, selectTab } from "./tabs.js";
import { copyButton } from "./widgets.js";

const ID_PREFIX = "md-";
/** Each takes its direction from its first letter, so that a note can mix scripts. */
const BLOCKS = "p, h1, h2, h3, h4, h5, h6, ul, ol, table, blockquote, .md-callout, .md-definition";
/** A longer cell keeps a readable width, and its table scrolls instead. */
const PROSE_CHARACTERS = 60;
const policy = globalThis.trustedTypes?.createPolicy("sanitized", { createHTML: (html) => html });

/** @typedef {{level: number, name: string, text: string, line: number, id: string}} Heading */
/** @typedef {{body: HTMLElement, headings: Heading[], targetId?: string}} Rendered */

/**
 * Renders a text as if it were stored at an address, which need not exist. `targetId` is the ID of
 * the element at the place's anchor or line.
 * @type {(text: string, address: Address, signal: AbortSignal, place?: {anchor?: string, line?: number}) => Promise<Rendered>}
 */
export async function rendered(text, { collection, key, lang }, signal, place = {}) {
  const address = { collection, key, lang };
  const { html, ...rest } = await post("render", { contentMd: text, ...address, ...place }, signal);
  const inert = document.createElement("template"); // A template's content loads no resources.
  inert.innerHTML = policy?.createHTML(html) ?? html;
  const { content } = inert;
  for (const link of content.querySelectorAll("a")) pointLink(link, address);
  showMedia(content, collection, signal);
  for (const styled of content.querySelectorAll("math [data-style]")) {
    if (styled instanceof MathMLElement) styled.style.cssText = styled.dataset.style ?? "";
  }
  for (const wide of content.querySelectorAll("pre, table, .md-math")) {
    wide.setAttribute("tabindex", "0");
  }
  for (const cell of content.querySelectorAll("td")) {
    if ((cell.textContent ?? "").length > PROSE_CHARACTERS) cell.classList.add("prose");
  }
  for (const block of content.querySelectorAll(BLOCKS)) {
    if (!block.closest("[dir]")) block.setAttribute("dir", "auto");
  }
  for (const code of content.querySelectorAll("pre:not(.md-diagram)")) addCopyButton(code);
  for (const source of content.querySelectorAll("pre.md-diagram")) showDiagram(source, signal);
  groupTabs(content);
  return { ...rest, body: h("div", { class: "markdown" }, content) };
}

/** Makes a link scroll to an element of its own document. */
export function linkToElement(
  /** @type {HTMLAnchorElement} */ link,
  /** @type {string} */ id,
  /** @type {Address} */ address,
) {
  const { name, params } = currentRoute();
  const anchor = id.slice(ID_PREFIX.length);
  const url = hrefOf("document", address, { revision: params.get("revision"), anchor });
  link.setAttribute("href", url);
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (name === "document") push(url);
    reveal(id);
  });
  return link;
}

/** Scrolls to the block that an ID marks, and opens what hides it. Returns whether there is one. */
export function reveal(/** @type {string | undefined} */ id) {
  const marked = id?.startsWith(ID_PREFIX) && document.getElementById(id);
  if (!marked) return false;
  const block = blockOf(marked);
  for (let outer = block.parentElement; outer; outer = outer.parentElement) {
    if (outer instanceof HTMLDetailsElement) outer.open = true;
    else if (outer.matches(".md-tab")) selectTab(outer);
  }
  block.closest(".markdown")?.querySelector(".aimed")?.classList.remove("aimed");
  block.classList.add("aimed");
  if (block.tabIndex < 0) block.tabIndex = -1;
  block.focus({ preventScroll: true });
  block.scrollIntoView();
  return true;
}

/** An empty element marks its own block or, if it stands alone, the one beside it. */
function blockOf(/** @type {HTMLElement} */ marked) {
  if (marked.hasChildNodes()) return marked;
  const own = marked.parentElement?.closest("h1, h2, h3, h4, h5, h6, p, tr, summary");
  const isBlank = own && !own.textContent?.trim() && !own.querySelector("img");
  const isBlockId = marked.id.startsWith(`${ID_PREFIX}^`);
  const beside = isBlockId ? own?.previousElementSibling : (own ?? marked).nextElementSibling;
  const block = (own && !isBlank ? own : beside) ?? marked.closest("li") ?? marked;
  return block instanceof HTMLElement ? block : marked;
}

/** Turns the server's resolved link into a route of the console. */
function pointLink(/** @type {HTMLAnchorElement} */ link, /** @type {Address} */ address) {
  const { collection } = address;
  const { key, lang, anchor, tag } = link.dataset;
  const url = link.getAttribute("href") ?? "";
  if (key) link.setAttribute("href", hrefOf("document", { collection, key, lang }, { anchor }));
  else if (tag) link.setAttribute("href", tagHref(collection, tag));
  else if (url.startsWith(`#${ID_PREFIX}`)) linkToElement(link, decoded(url.slice(1)), address);
  else if (/^(https?:|mailto:|\/\/)/i.test(url)) link.target = "_blank";
  else link.removeAttribute("href");
}

/** @type {(collection: string, tag: string) => string} */
export const tagHref = (collection, tag) =>
  href("", { collection, filter: JSON.stringify(["tags", tag]) });

/** @param {Element} code */
function addCopyButton(code) {
  const frame = h("div", { class: "md-code" });
  code.replaceWith(frame);
  frame.append(code, copyButton(code));
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
