// Display of a unified diff, in colour.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { quiet } from "./widgets.js";

const MAX_LINES = 400;
/** @type {Record<string, "ins" | "del" | "b">} */
const TAGS = { "+": "ins", "-": "del", "@": "b" };
/** Controls, zero-width characters and tags, which can hide what a line says. */
const INVISIBLE = /[^\P{Cc}\t]|[\u200b\u202a-\u202e\u2060-\u2069\u{e0000}-\u{e01ef}]/gu;

/** @param {string} diff */
export function diffView(diff, maxLines = MAX_LINES) {
  if (!diff) return quiet("The text did not change.");
  const lines = diff.replace(/\n$/, "").split("\n");
  const shown = lines
    .slice(0, maxLines)
    .map((line) => h(TAGS[line[0]] ?? "span", {}, escapeInvisible(line.replace(/\r$/, ""))));
  const rest = lines.length - shown.length;
  const cut = rest > 0 && h("b", {}, `… and ${count(rest, "more line")}`);
  return h("pre", { class: "diff", tabindex: 0 }, shown, cut);
}

/** @param {string} line */
export function escapeInvisible(line) {
  return line.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);
}
