// Display of a unified diff, in colour, with the changed words marked.

import { append, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { diffWords } from "../lib/word-diff.js";
import { button, quiet } from "./widgets.js";

/** @typedef {import("../lib/word-diff.js").Segment} Segment */
/** @typedef {{sign: string, text: string, isUnended?: boolean, segments?: Segment[]}} Line */

const FIRST_LINES = 40;
const MORE_LINES = 2000;
/** A long stretch of a line is folded to this many characters at each end. */
const ENDS = { unchanged: 160, changed: 1500 };
/** @type {Record<string, "ins" | "del">} */
const TAGS = { "+": "ins", "-": "del" };
/** Controls, zero-width characters and tags, which can hide what a line says. */
const INVISIBLE = /[^\P{Cc}\t]|[\u200b\u202a-\u202e\u2060-\u2069\u{e0000}-\u{e01ef}]/gu;

/**
 * Shows the first lines of a unified diff, and the rest on request.
 * @param {string} diff
 * @param {number} firstLines With `Infinity`, no changed text is folded.
 */
export function diffView(diff, firstLines = FIRST_LINES) {
  if (!diff) return quiet("The text did not change.");
  const lines = parse(diff);
  const marked = withWordsMarked(lines);
  const block = h("pre", { class: "diff", tabindex: 0 });
  let remaining = lines.length;

  /** @param {number} wanted */
  function show(wanted) {
    // A button that hides a few lines saves no room.
    for (let left = remaining <= wanted + 3 ? remaining : wanted; left > 0; left--, remaining--) {
      append(block, lineView(marked.next().value, firstLines < Infinity));
    }
    if (!remaining) return;
    const label =
      remaining > MORE_LINES
        ? `Show ${number(MORE_LINES)} of ${count(remaining, "more line")}`
        : `Show ${count(remaining, "more line")}`;
    const more = button(label, () => {
      block.focus({ preventScroll: true });
      more.remove();
      show(MORE_LINES);
    });
    block.append(more);
  }

  show(firstLines);
  return block;
}

/**
 * Shows the fields that differ between two sets of meta.
 * @type {(before?: Record<string, string[]>, after?: Record<string, string[]>) => Child}
 */
export function metaDiffView(before = {}, after = {}) {
  const sides = [before, after].map((meta) => new Map(Object.entries(meta)));
  const lines = [...new Set(sides.flatMap((side) => [...side.keys()]))].flatMap((name) => {
    const values = sides.map((side) => side.get(name));
    if (JSON.stringify(values[0]) === JSON.stringify(values[1])) return [];
    return values.flatMap((list, side) =>
      list ? `${"-+"[side]}${escapeInvisible(`${name}: ${list.map(quoted).join(", ")}`)}` : [],
    );
  });
  return lines.length > 0 && diffView(["@@ Meta", ...lines].join("\n"), Infinity);
}

/** @param {string} line */
export function escapeInvisible(line) {
  return line.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);
}

/** Quotes a value only if a list would not show where it ends. @param {string} value */
const quoted = (value) => (/^$|^\s|\s$|[,"]/.test(value) ? JSON.stringify(value) : value);

/** @param {string} diff */
function parse(diff) {
  /** @type {Line[]} */
  const lines = [];
  for (const line of diff.replace(/\n$/, "").split("\n")) {
    if (line[0] === "\\" && lines.length) lines[lines.length - 1].isUnended = true;
    else lines.push({ sign: line.slice(0, 1), text: line.slice(1) });
  }
  // A text that is added or removed whole needs no line number.
  return /^@@ (-0,0 |\S+ \+0,0 )/.test(diff) ? lines.slice(1) : lines;
}

/**
 * Yields the lines, and compares removed lines with the added ones only when they are reached.
 * @param {Line[]} lines
 * @returns {Generator<Line, any>}
 */
function* withWordsMarked(lines) {
  for (let start = 0, end = 0; start < lines.length; start = end) {
    while (lines[end]?.sign === "-") end++;
    const removed = lines.slice(start, end);
    while (lines[end]?.sign === "+") end++;
    const added = lines.slice(start + removed.length, end);
    if (start === end) yield lines[end++];
    // A missing final newline is worth a note only where it is a change.
    const [wasUnended, isUnended] = [removed, added].map((side) => side.at(-1)?.isUnended);
    if (!removed.length || !added.length || wasUnended === isUnended) {
      for (const side of [removed, added]) if (side.length) side[side.length - 1].isUnended = false;
    }
    if (removed.length === added.length) {
      for (const [index, line] of removed.entries()) {
        markWords([line], [added[index]]);
        yield line;
      }
    } else {
      if (removed.length && added.length) markWords(removed, added);
      yield* removed;
    }
    yield* added;
  }
}

/** @type {(removed: Line[], added: Line[]) => void} */
function markWords(removed, added) {
  const [before, after] = [removed, added].map((side) => side.map(({ text }) => text).join("\n"));
  diffWords(before, after)?.forEach((segments, side) => {
    const lines = side ? added : removed;
    let index = 0;
    for (const { text, isChanged } of segments) {
      text.split("\n").forEach((part, nth) => {
        if (nth) index++;
        if (part) (lines[index].segments ??= []).push({ text: part, isChanged });
      });
    }
  });
}

/** @type {(line: Line, mayFoldChanges: boolean) => HTMLElement} */
function lineView({ sign, text, isUnended, segments }, mayFoldChanges) {
  if (sign === "@") {
    const line = text.match(/^@ -\S+ \+(\d+)/)?.[1];
    return h("b", {}, line ? `Line ${number(Number(line))}` : text.replace(/^@ | @@$/g, ""));
  }
  const tag = TAGS[sign];
  const parts = (segments ?? [{ text, isChanged: Boolean(tag) }]).map((part, index, all) => {
    // The carriage return of a line ending shows only if the ending is what changed.
    const isEndingHidden = index === all.length - 1 && !(segments && part.isChanged);
    const shown = isEndingHidden ? part.text.replace(/\r$/, "") : part.text;
    const ends = part.isChanged ? (mayFoldChanges ? ENDS.changed : Infinity) : ENDS.unchanged;
    return segments && part.isChanged ? h("mark", {}, folded(shown, ends)) : folded(shown, ends);
  });
  const note = tag && isUnended && h("i", {}, "No final newline");
  return h(tag ?? "span", {}, h("span", { class: "sign" }, sign), parts, note);
}

/** Folds the middle of a long text behind a button. @type {(text: string, ends: number) => Child} */
function folded(text, ends) {
  if (text.length <= 3 * ends) return escapeInvisible(text);
  const [from, to] = [ends, text.length - ends].map((at) =>
    /[\udc00-\udfff]/.test(text[at]) ? at + 1 : at,
  );
  const unfold = () => {
    more.closest("pre")?.focus({ preventScroll: true });
    more.replaceWith(escapeInvisible(text.slice(from, to)));
  };
  const more = button(`Show ${count(to - from, "character")}`, unfold, "fold");
  return [escapeInvisible(text.slice(0, from)), more, escapeInvisible(text.slice(to))];
}
