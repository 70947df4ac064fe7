// The link health of a collection or folder: its broken links, and the documents without backlinks.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { hrefOf } from "../lib/routes.js";
import { icon } from "./icons.js";
import { badge, paged, quiet } from "./widgets.js";

const PAGE = 100;
/** @type {Record<string, string>} */
const PROBLEMS = { document: "No document", anchor: "No section", attachment: "No file" };

/** @type {(collection: string, keyPrefix: string, mayEdit: boolean, signal: AbortSignal) => Promise<HTMLElement>} */
export async function linkHealth(collection, keyPrefix, mayEdit, signal) {
  /** @type {(kind: string, title: string, help: string, none: string, row: (item: Json) => Child) => Promise<HTMLElement>} */
  async function section(kind, title, help, none, row) {
    const total = h("span", { class: "badge" });
    let offset = 0;
    const list = await paged(h("ul", { class: `tree ${kind}` }), async () => {
      const page = await get("links", { collection, keyPrefix, kind, limit: PAGE, offset }, signal);
      const items = (page[kind] ?? []).map(row);
      offset += items.length;
      total.textContent = number(offset) + (page.nextOffset ? "+" : "");
      return { items, hasMore: Boolean(page.nextOffset) };
    });
    const top = h("header", {}, h("h2", {}, title), total, quiet(offset ? help : none));
    return h("section", { class: "card flush", "aria-label": title }, top, offset > 0 && list);
  }

  let previous = "";
  /** @param {Json} link */
  function brokenLink({ key, lang, line, target, missing }) {
    const address = { collection, key, lang };
    const isFirst = previous !== hrefOf("document", address);
    previous = hrefOf("document", address);
    const link = h(
      "a",
      { href: hrefOf(mayEdit ? "edit" : "document", address, { line }) },
      h("span", { class: "quiet line-number" }, `Line ${line}`),
      h("code", { class: "name" }, target),
      badge(PROBLEMS[missing], missing === "anchor" ? "warning" : "bad"),
    );
    return [isFirst && documentRow(key, lang), h("li", { class: "broken-link" }, link)];
  }

  /** @param {string} key @param {string} [lang] */
  function documentRow(key, lang) {
    const address = hrefOf("document", { collection, key, lang });
    return h(
      "li",
      {},
      h("a", { href: address }, icon("document"), h("span", { class: "name" }, key)),
    );
  }

  const sections = await Promise.all([
    section(
      "broken",
      "Broken links",
      mayEdit ? "Choose one to edit its line." : "Choose one to see its place.",
      "Every link leads somewhere.",
      brokenLink,
    ),
    section(
      "orphans",
      "Orphans",
      "No other document links to these.",
      "Every document has a link to it.",
      (key) => documentRow(key),
    ),
  ]);
  return h("div", { class: "link-health" }, sections);
}
