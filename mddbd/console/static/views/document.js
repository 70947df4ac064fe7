// The document page, with the outline, the properties and the backlinks.

import { ApiError, get, post } from "../lib/api.js";
import { append, h } from "../lib/dom.js";
import { size, time } from "../lib/format.js";
import { addressIn, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { documentActions } from "../parts/document-actions.js";
import { linkToElement, rendered, reveal, tagHref } from "../parts/markdown.js";
import { restoreButton } from "../parts/undo.js";
import { breadcrumbs, facts, linkButton, notice, quiet, toast } from "../parts/widgets.js";

const MAX_BACKLINKS = 100;
const MAX_OUTLINE = 300;
const MAX_PROPERTY_LINKS = 200;
const WIKILINK = /^\[\[([^\]|]+)(?:\|([^\]]+))?\]\]$/;

/** The folder that each collection follows, which changes only with a restart. */
const folders = new Map();

/** @typedef {import("../parts/markdown.js").Heading} Heading */

/** @type {View} */
export async function documentView(params, signal) {
  const revision = Number(params.get("revision")) || undefined;
  let document;
  try {
    document = await post("get", { ...addressIn(params), revision }, signal);
  } catch (error) {
    if (revision || !(error instanceof ApiError && error.code === "not_found")) throw error;
    return onward(params, error, signal);
  }
  const { collection, key, lang } = document;
  const address = { collection, key, lang };
  const line = Number(params.get("line")) || undefined;
  const [{ body, headings, targetId }, actions, backlinks, ownProperties] = await Promise.all([
    renderedOrSource(document, { anchor: params.get("anchor") ?? undefined, line }, signal),
    documentActions(document, signal, { isPast: Boolean(revision) }),
    revision ? null : backlinksOf(address, signal),
    properties(document, signal),
  ]);
  const buttons = [
    document.revision > 0 && linkButton("History", hrefOf("history", address)),
    actions.buttons,
  ];
  const node = h(
    "div",
    { class: "page stack" },
    h("div", { class: "heading" }, breadcrumbs(address), h("div", { class: "row" }, buttons)),
    revision && (await pastNotice(document, address)),
    document.hint && notice("info", document.hint),
    actions.notices,
    !revision && !actions.buttons && h("p", { class: "read-only" }, await whyReadOnly(collection)),
    h(
      "div",
      { class: "with-aside" },
      h("article", {}, !headings.some(({ level }) => level === 1) && titleOf(document, body), body),
      h(
        "aside",
        { class: "about stack" },
        outline(headings, address, signal),
        ownProperties,
        backlinks && linksTo(collection, backlinks),
        details(document),
      ),
    ),
  );
  const section =
    headings.findLast((heading) => line && heading.line <= line) ??
    headings.find(({ name }) => name === params.get("section"));
  return { title: document.title, node, onShown: () => reveal(targetId) || reveal(section?.id) };
}

/** @type {(document: Json, place: object, signal: AbortSignal) => Promise<import("../parts/markdown.js").Rendered>} */
async function renderedOrSource(document, place, signal) {
  try {
    return await rendered(document.contentMd, document, signal, place);
  } catch (error) {
    if (!(error instanceof ApiError) || error.code === "unreachable") throw error;
    const why = notice("info", `This is the source, since it cannot be rendered: ${error.message}`);
    const body = h("div", { class: "stack" }, why, h("pre", { tabindex: 0 }, document.contentMd));
    return { body, headings: [] };
  }
}

/**
 * Leads on from a key that has no document: to its new key, or to its history.
 * @type {(params: URLSearchParams, missing: ApiError, signal: AbortSignal) => Promise<Shown>}
 */
async function onward(params, missing, signal) {
  const wanted = addressIn(params);
  const history = await get("history", { ...wanted, limit: 1 }, signal).catch(() => {
    throw missing;
  });
  const { collection, key, lang, deleted, revision } = history;
  const address = { collection, key, lang };
  if (!deleted) {
    if (key === wanted.key) throw missing;
    params.set("key", key);
    window.history.replaceState(window.history.state, "", `#/document?${params}`);
    toast(`${wanted.key} was moved to ${key}.`);
    return documentView(params, signal);
  }
  const node = h(
    "div",
    { class: "page stack start" },
    breadcrumbs(address),
    h("h1", {}, "This document was deleted"),
    quiet(`${key} was deleted or has expired. Its history keeps its text.`),
    h(
      "div",
      { class: "row" },
      (await session.mayChange(address)) && restoreButton(address, revision, 0),
      linkButton("Read the last version", hrefOf("document", address, { revision }), "small"),
      linkButton("History", hrefOf("history", address), "small"),
    ),
  );
  return { title: key, node };
}

/** @type {(document: Json, address: Address) => Promise<HTMLElement>} */
async function pastNotice({ revision, updatedAt }, address) {
  return notice(
    "warning",
    h(
      "div",
      { class: "row" },
      h("span", {}, "This version was saved ", time(updatedAt), ", and may not be the latest."),
      linkButton("Read the latest", hrefOf("document", address), "small"),
      (await session.mayChange(address)) && restoreButton(address, revision),
    ),
  );
}

/** @param {string} collection */
async function whyReadOnly(collection) {
  if (session.isReadOnly) return "Read-only: the server is in read mode.";
  if (!session.mayWrite(collection)) return "Read-only: you have no grant to change it.";
  if (!folders.has(collection)) {
    for (const { name, folder } of (await get("stats")).collections) folders.set(name, folder);
  }
  return folders.get(collection)?.git
    ? "Read-only: this collection follows a git repository. Push to it, or follow a branch with --write-back to edit here."
    : "Read-only: this collection follows a folder. Edit the file there, or start mddbd with --write-back to edit here.";
}

/** @type {(document: Json, body: HTMLElement) => Child} */
function titleOf({ title, meta }, body) {
  const [description] = meta.description ?? [];
  const isNew = description && !body.textContent?.trim().startsWith(description.slice(0, 40));
  return h("header", {}, h("h1", { dir: "auto" }, title), isNew && quiet(description));
}

/** @type {(headings: Heading[], address: Address, signal: AbortSignal) => Child} */
function outline(headings, address, signal) {
  const shown = headings.filter((heading) => heading.text).slice(0, MAX_OUTLINE);
  if (shown.length < 2) return null;
  const top = Math.min(...shown.map((heading) => heading.level));
  const links = shown.map(({ id, text }) => linkToElement(h("a", {}, text), id, address));
  const markCurrent = () => {
    const current = shown.findLastIndex(({ id }) => {
      const box = document.getElementById(id)?.getBoundingClientRect();
      return box?.height && box.top < innerHeight / 4;
    });
    links.forEach((link, index) => (link.ariaCurrent = index === current ? "location" : null));
  };
  addEventListener("scroll", markCurrent, { passive: true, signal });
  const items = shown.map(({ level }, index) =>
    h("li", { "data-depth": Math.min(level - top, 3) }, links[index]),
  );
  const attributes = { class: "outline", "aria-label": "Outline" };
  return h("nav", attributes, h("h2", {}, "Outline"), h("ul", {}, items));
}

/** @type {(document: Json, signal: AbortSignal) => Promise<Child>} */
async function properties({ collection, key, lang, meta }, signal) {
  /** @type {[string, string[]][]} */
  const fields = Object.entries(meta);
  const hasLinks = fields.some(([, values]) => values.some((value) => WIKILINK.test(value)));
  const query = { collection, key, lang, kind: "outgoing", limit: MAX_PROPERTY_LINKS };
  /** @type {{outgoing?: Json[]}} */
  const { outgoing = [] } = hasLinks ? await get("links", query, signal).catch(() => ({})) : {};

  /** @type {(name: string, value: string) => Child} */
  const shown = (name, value) => {
    if (name === "tags") return h("a", { class: "tag", href: tagHref(collection, value) }, value);
    const [, written, alias] = WIKILINK.exec(value) ?? [];
    const link = outgoing.find(({ target, toKey }) => toKey && target === written?.trim());
    if (!link) return h("span", {}, value);
    const target = { collection, key: link.toKey, lang: link.toLang };
    const anchor = written.split("#").slice(1).join("#");
    return h("a", { href: hrefOf("document", target, { anchor }) }, alias ?? written);
  };
  const list = h("dl", { class: "properties" });
  for (const [name, values] of fields) {
    const items = values.map((value) => [shown(name, value), " "]);
    append(list, [h("dt", {}, name), h("dd", {}, items)]);
  }
  return fields.length > 0 && h("section", {}, h("h2", {}, "Properties"), list);
}

/**
 * A document that only the user's proposal has at this key has no backlinks yet.
 * @type {(address: Address, signal: AbortSignal) => Promise<Json>}
 */
async function backlinksOf(address, signal) {
  try {
    return await get("links", { ...address, kind: "backlinks", limit: MAX_BACKLINKS }, signal);
  } catch (error) {
    if (error instanceof ApiError && error.code === "not_found") return null;
    throw error;
  }
}

/** @param {string} collection @param {Json} page */
function linksTo(collection, { backlinks = [], nextOffset }) {
  /** @type {Map<string, Json>} */
  const firsts = new Map();
  for (const link of backlinks) if (!firsts.has(link.key)) firsts.set(link.key, link);
  const items = [...firsts.values()].map(({ key, lang, line }) => {
    const [, folder, name] = /^(?:(.*?)\/)??([^/]+?(?:\/_?index)?)(?:\.mdx?)?$/s.exec(key) ?? [];
    const href = hrefOf("document", { collection, key, lang }, { line });
    return h("li", {}, h("a", { href }, name ?? key, folder && [" ", h("small", {}, folder)]));
  });
  return h(
    "nav",
    { class: "backlinks", "aria-label": "Backlinks" },
    h("h2", {}, "Backlinks"),
    items.length ? h("ul", {}, items) : quiet("Nothing links here."),
    nextOffset && quiet("There are more."),
  );
}

/** @param {Json} document */
function details({ revision, updatedAt, expiresAt, size: bytes, lang }) {
  const rows = facts([
    ["Changed", time(updatedAt)],
    ["Expires", expiresAt && time(expiresAt)],
    ["Revision ID", revision || null],
    ["Size", size(bytes)],
    ["Language", lang],
  ]);
  return h("section", {}, h("h2", {}, "Details"), rows);
}
