// A collection's keys as a tree of folders, each loaded when it is opened.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number, size, time } from "../lib/format.js";
import { hrefOf } from "../lib/routes.js";
import { icon } from "./icons.js";
import { badge, messageOf, notice, paged } from "./widgets.js";

const PAGE = 200;

/** @type {(collection: string, keyPrefix: string, signal: AbortSignal) => Promise<HTMLElement>} */
export function tree(collection, keyPrefix, signal) {
  let offset = 0;
  return paged(h("ul", { class: "tree", "data-key": keyPrefix }), async () => {
    const page = await get("browse", { collection, keyPrefix, offset, limit: PAGE }, signal);
    offset = page.nextOffset;
    /** @type {Json[]} */
    const documents = page.documents;
    const keys = documents.map((doc) => doc.key);
    const isTranslated = (/** @type {string} */ key) => keys.indexOf(key) !== keys.lastIndexOf(key);
    const items = [
      page.folders.map((/** @type {Json} */ child) => folder(collection, keyPrefix, child, signal)),
      documents.map((doc) => leaf(doc, keyPrefix, isTranslated(doc.key))),
    ];
    return { items, hasMore: Boolean(offset) };
  });
}

/** @type {(collection: string, parent: string, folder: Json, signal: AbortSignal) => HTMLElement} */
function folder(collection, parent, { keyPrefix, documentCount }, signal) {
  const name = h("span", { class: "name" }, keyPrefix.slice(parent.length));
  const inside = h("div");
  const summary = h(
    "summary",
    {},
    icon("folder"),
    name,
    h("span", { class: "quiet" }, number(documentCount)),
  );
  const details = h("details", { "data-key": keyPrefix }, summary, inside);
  details.ontoggle = async () => {
    if (!details.open || inside.querySelector("ul")) return;
    const failed = (/** @type {unknown} */ error) => notice("error", messageOf(error));
    fill(inside, await tree(collection, keyPrefix, signal).catch(failed));
  };
  return h("li", {}, details);
}

/** @type {(document: Json, parent: string, showsLang: boolean) => HTMLElement} */
function leaf(document, parent, showsLang) {
  const name = document.key.slice(parent.length) || document.key;
  const link = h(
    "a",
    { href: hrefOf("document", document) },
    icon("document"),
    h("span", { class: "name" }, name),
    showsLang && badge(document.lang),
    h("span", { class: "title quiet" }, !name.startsWith(`${document.title}.`) && document.title),
    h("span", { class: "figure quiet" }, size(document.size)),
    h("span", { class: "figure quiet" }, time(document.updatedAt)),
  );
  return h("li", {}, link);
}
