// The list of search hits, with their snippets.

import { h } from "../lib/dom.js";
import { hrefOf } from "../lib/routes.js";

/** The highlight marker, requested in place of a tag so that a snippet is never parsed as HTML. */
export const MARK = "\ue000";
const GLIMPSE_LENGTH = 240;

/** @param {Json} hit */
export function hitView(hit) {
  const { document, highlights, chunkText } = hit;
  const glimpse = chunkText?.replace(/^#+ .*\s*(?=\S)/, "");
  const fragment =
    glimpse?.slice(0, GLIMPSE_LENGTH) + (glimpse?.length > GLIMPSE_LENGTH ? "…" : "");
  /** @type {Json[]} */
  const passages = highlights ?? (chunkText ? [{ ...hit, fragment }] : []);
  const at = (/** @type {Json} */ passage) =>
    hrefOf("document", document, { section: passage?.heading, line: passage?.startLine });
  return h(
    "li",
    { class: "hit" },
    h("a", { class: "hit-title", href: at(passages[0]) }, document.title),
    h("div", { class: "quiet path" }, `${document.collection} / ${document.key}`),
    passages.map((passage) => {
      const isUnderOwnHeading = passage.heading && passage.heading !== document.title;
      const heading = isUnderOwnHeading && h("b", {}, passage.heading);
      return h("a", { class: "passage", href: at(passage) }, heading, marked(passage.fragment));
    }),
  );
}

/** Strips the most distracting Markdown syntax from a snippet. @param {string} fragment */
function marked(fragment) {
  const plain = fragment
    .replace(/!?\[([^\]\n]*)\]\([^)\s]*(\)|…$)/g, "$1")
    .replace(/^#{1,6} |`+|\*\*|\|?( *:?-{3,}:? *\|?)+/gm, "");
  return plain.split(MARK).map((text, place) => (place % 2 ? h("mark", {}, text) : text));
}
