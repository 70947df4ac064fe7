// Search hits: a document with its snippets, or with its lines that match a pattern.

import { h } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { hrefOf } from "../lib/routes.js";

/** @param {Json} hit */
export function hitView({ document, highlights = [] }) {
  /** @type {Json[]} */
  const snippets = highlights;
  const at = (/** @type {Json} */ snippet) =>
    hrefOf("document", document, {
      section: snippet?.heading,
      line: snippet?.matchLine ?? snippet?.startLine,
    });
  return card(
    document,
    at(snippets[0]),
    snippets.map((snippet) =>
      h("a", { class: "passage", href: at(snippet) }, snippetView(snippet, document.title)),
    ),
  );
}

/** @param {Json} found A document of a grep result, with its collection. */
export function linesView(found) {
  /** @type {Json[]} */
  const lines = found.lines;
  const at = (/** @type {Json} */ { section, line }) =>
    hrefOf("document", found, { section, line });
  const rows = lines.map((line) =>
    h(
      "a",
      { class: "passage line", href: at(line) },
      h("span", { class: "quiet" }, line.line),
      h("code", {}, marked([...line.text], line.matches)),
    ),
  );
  return card({ ...found, title: found.key.split("/").at(-1) || found.key }, at(lines[0]), rows);
}

/** @type {(document: Json, address: string, content: Child) => HTMLElement} */
function card({ collection, key, title, updatedAt }, address, content) {
  return h(
    "li",
    { class: "hit" },
    h("a", { class: "hit-title", href: address }, title),
    h(
      "p",
      { class: "quiet path" },
      `${collection} / ${key}`,
      updatedAt && [" · ", time(updatedAt)],
    ),
    content,
  );
}

/** Shows a snippet's blocks on one line, after its section's heading. */
function snippetView(
  /** @type {Json} */ { fragment, matches, heading },
  /** @type {string} */ title,
) {
  const text = [...fragment.replace(/(?<=[.:!?。])\n/g, " ")];
  const headingEnd = `${fragment}\n`.startsWith(`${heading}\n`) ? [...heading].length : 0;
  const label = headingEnd ? marked(text, matches, 0, headingEnd) : heading;
  return [
    heading && heading !== title && h("b", {}, label),
    marked(text, matches, headingEnd && headingEnd + 1),
  ];
}

/**
 * Marks the matches in a range of a text. Offsets count code points, as the server's do.
 * @param {string[]} characters @param {[number, number][]} matches
 */
export function marked(characters, matches = [], start = 0, end = characters.length) {
  const inside = matches.filter(([first, last]) => first >= start && last <= end && first < last);
  const bounds = [start, ...inside.flat(), end];
  return bounds.slice(1).map((bound, place) => {
    const text = characters.slice(bounds[place], bound).join("").replaceAll("\n", " · ");
    return place % 2 ? h("mark", {}, text) : text;
  });
}
