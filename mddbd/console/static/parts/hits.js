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
      h("code", {}, marked([...line.text], line)),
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
function snippetView(/** @type {Json} */ snippet, /** @type {string} */ title) {
  const { fragment, heading } = snippet;
  const text = [...fragment.replace(/(?<=[.:!?。])\n/g, " ")];
  const headingEnd = `${fragment}\n`.startsWith(`${heading}\n`) ? [...heading].length : 0;
  const label = headingEnd ? marked(text, snippet, 0, headingEnd) : heading;
  const body = marked(text, snippet, headingEnd && headingEnd + 1);
  return [heading && heading !== title && h("b", {}, label), body];
}

/**
 * Marks the matches and the code in a range of a text. Offsets count code points.
 * @param {string[]} characters @param {{matches?: number[][], code?: number[][]}} spans
 */
export function marked(
  characters,
  { matches = [], code = [] },
  start = 0,
  end = characters.length,
) {
  const inside = [...matches, ...code].flat().filter((bound) => bound > start && bound < end);
  const bounds = start < end ? [...new Set([start, ...inside, end])].sort((a, b) => a - b) : [];
  return bounds.slice(0, -1).map((from, place) => {
    const isIn = (/** @type {number[]} */ [first, last]) => first <= from && from < last;
    const text = characters
      .slice(from, bounds[place + 1])
      .join("")
      .replaceAll("\n", " · ");
    const shown = matches.some(isIn) ? h("mark", {}, text) : text;
    return code.some(isIn) ? h("code", {}, shown) : shown;
  });
}
