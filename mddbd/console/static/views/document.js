// The document page, with the outline and the backlinks.

import { ApiError, get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { size, time } from "../lib/format.js";
import { addressIn, hrefOf, note } from "../lib/routes.js";
import { documentActions } from "../parts/document-actions.js";
import { anchored, rendered } from "../parts/markdown.js";
import { breadcrumbs, facts, linkButton, notice, quiet } from "../parts/widgets.js";

const MAX_LINKS = 5000;
const MAX_BACKLINKS = 100;
const MAX_OUTLINE = 300;

/** @typedef {import("../parts/markdown.js").Heading} Heading */

/** @type {View} */
export async function documentView(params, signal) {
  const revision = Number(params.get("revision")) || undefined;
  const document = await post("get", { ...addressIn(params), revision }, signal);
  const { collection, key, lang } = document;
  const address = { collection, key, lang };
  const [changing, targets, backlinks] = await Promise.all([
    documentActions(document, { isPast: Boolean(revision) }),
    revision ? new Map() : targetsOf(address, signal),
    revision ? null : get("links", { ...address, kind: "backlinks", limit: MAX_BACKLINKS }, signal),
  ]);
  const here = (/** @type {string} */ anchor) => hrefOf("document", address, { revision, anchor });
  /** @type {import("../parts/markdown.js").Resolve} */
  const resolve = (path, anchor) => {
    const target = targets.get(`${path}#${anchor}`) ?? targets.get(path);
    return path ? (target ? hrefOf("document", target, { anchor }) : null) : here(anchor);
  };
  const rendering = rendered(document.contentMd, address, signal, resolve);
  const { body, headings } = await rendering.catch((error) => {
    if (!(error instanceof ApiError) || error.code === "unreachable") throw error;
    const why = notice("info", `This is the source, since it cannot be rendered: ${error.message}`);
    return {
      body: h("div", { class: "stack" }, why, h("pre", { tabindex: 0 }, document.contentMd)),
      headings: [],
    };
  });

  /** Scrolls instead of navigating for a link within the document. @param {MouseEvent} event */
  const onclick = (event) => {
    const link = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
    if (!link || !link.startsWith(`${here("")}&anchor=`) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    note(link);
    reveal(anchored(new URLSearchParams(link).get("anchor") ?? "", headings));
  };
  const actions = [linkButton("History", hrefOf("history", address)), changing.buttons];
  const node = h(
    "div",
    { class: "page stack", onclick },
    h("div", { class: "heading" }, breadcrumbs(address), h("div", { class: "row" }, actions)),
    revision && notice("info", `This is revision ${revision}, which may not be the latest.`),
    document.hint && notice("info", document.hint),
    changing.notices,
    h(
      "div",
      { class: "with-aside" },
      h(
        "article",
        {},
        !body.querySelector("h1") && h("h1", { class: "title" }, document.title),
        body,
      ),
      h(
        "aside",
        { class: "about stack" },
        outline(headings, here),
        backlinks && linksTo(collection, backlinks),
        details(document),
      ),
    ),
  );
  return { title: document.title, node, onShown: () => reveal(placeIn(params, headings)) };
}

/** Resolves every path that the document links to. */
async function targetsOf(/** @type {Address} */ address, /** @type {AbortSignal} */ signal) {
  /** @type {Map<string, Address>} */
  const targets = new Map();
  for (let offset = 0; offset < MAX_LINKS;) {
    const page = await get("links", { ...address, kind: "outgoing", limit: 200, offset }, signal);
    for (const { target, toKey, toLang } of page.outgoing ?? []) {
      // If the key contains `#`, the boundary between the path and an anchor is ambiguous.
      const path = toKey?.includes("#") ? target : target.split("#")[0];
      if (toKey) targets.set(path, { collection: address.collection, key: toKey, lang: toLang });
    }
    offset = page.nextOffset ?? Infinity;
  }
  return targets;
}

/** @param {URLSearchParams} params @param {Heading[]} headings */
function placeIn(params, headings) {
  const [anchor, section, line] = ["anchor", "section", "line"].map((name) => params.get(name));
  if (anchor) return anchored(anchor, headings);
  const named = headings.find((heading) => heading.name === section);
  return (named ?? headings.findLast((heading) => heading.line <= Number(line)))?.element;
}

/** @param {Element | undefined} element */
function reveal(element) {
  if (!(element instanceof HTMLElement)) return;
  element.closest(".markdown")?.querySelector(".aimed")?.classList.remove("aimed");
  element.classList.add("aimed");
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView();
}

/** @param {Heading[]} headings @param {(anchor: string) => string} here */
function outline(headings, here) {
  const shown = headings.filter((heading) => heading.text).slice(0, MAX_OUTLINE);
  const top = Math.min(...shown.map((heading) => heading.level));
  const items = shown.map(({ level, text, anchors }) =>
    h(
      "li",
      { "data-depth": Math.min(level - top, 3) },
      h("a", { href: here(anchors[0] || text) }, text),
    ),
  );
  return (
    items.length > 1 &&
    h("nav", { "aria-label": "Outline" }, h("h2", {}, "Outline"), h("ul", {}, items))
  );
}

/** @param {string} collection @param {Json} page */
function linksTo(collection, { backlinks = [], nextOffset }) {
  /** @type {Map<string, Json>} */
  const firsts = new Map();
  for (const link of backlinks) if (!firsts.has(link.key)) firsts.set(link.key, link);
  const items = [...firsts.values()].map(({ key, lang, line }) =>
    h("li", {}, h("a", { href: hrefOf("document", { collection, key, lang }, { line }) }, key)),
  );
  return h(
    "nav",
    { "aria-label": "Backlinks" },
    h("h2", {}, "Backlinks"),
    items.length ? h("ul", {}, items) : quiet("Nothing links here."),
    nextOffset && quiet("There are more."),
  );
}

/** @param {Json} document */
function details({ revision, updatedAt, expiresAt, size: bytes, lang, meta }) {
  /** @type {[string, Child][]} */
  const rows = [
    ["Changed", time(updatedAt)],
    ["Expires", expiresAt && time(expiresAt)],
    ["Revision", revision],
    ["Size", size(bytes)],
    ["Language", lang],
  ];
  for (const [name, values] of Object.entries(meta)) rows.push([name, values.join(", ")]);
  return h("section", {}, h("h2", {}, "Details"), facts(rows));
}
