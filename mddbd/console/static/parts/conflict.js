// The conflict panel, shown in the editor where its changes overlap someone else's.

import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { fromEditable, toEditable } from "../lib/line-ends.js";
import { diffWords } from "../lib/word-diff.js";
import { diffView, escapeInvisible } from "./diff.js";
import { choice, quiet } from "./widgets.js";

const CHOICES = [
  ["mine", "Mine"],
  ["theirs", "Theirs"],
  ["both", "Both"],
  ["edit", "Edit"],
];

/** @typedef {{base: string, ours: string, theirs: string, line: number}} Conflict */
/** @typedef {{pieces: (string | Conflict)[], hasFinalNewline: boolean, diff: string}} Merge */
/** @typedef {Conflict & {chosen?: string, edited?: string}} Decision */

/** Remembers what the user decides about each conflict, from one attempt to save to the next. */
export function conflictResolver() {
  /** @type {Decision[]} */
  let shown = [];

  /**
   * Returns the merged text if every conflict is decided, and otherwise the panel that asks.
   * @param {Merge} merge A response of /v1/merge-preview.
   * @returns {string | HTMLElement}
   */
  return (merge) => {
    const earlier = shown;
    shown = [];
    /** @type {HTMLElement[]} */
    const hunks = [];
    const texts = merge.pieces.map((piece, index) => {
      if (typeof piece === "string") return piece;
      const alike = earlier.filter((old) => old.base === piece.base && old.theirs === piece.theirs);
      const same = alike.find((old) => old.ours === piece.ours && !shown.includes(old));
      // A user who has seen a conflict, and then changed those lines, has merged them by hand,
      // unless they had chosen to keep something of the other version.
      const isMerged =
        alike.length > 0 &&
        alike.every((old) => old.ours !== piece.ours && (old.chosen ?? "mine") === "mine");
      const decision = same ?? { ...piece, chosen: isMerged ? "mine" : undefined };
      shown.push(decision);
      hunks.push(hunkView(piece, merge.pieces[index - 1], decision, hunks.length + 1));
      return resolutionOf(piece, decision);
    });
    const open = texts.filter((text) => text === undefined).length;
    if (open) return panel(hunks, earlier.length ? open : 0, merge.diff);
    shown = [];
    return merge.hasFinalNewline ? texts.join("") : texts.join("").replace(/\r?\n$/, "");
  };
}

/** @type {(conflict: Conflict, decision: Decision) => string | undefined} */
function resolutionOf({ ours, theirs }, { chosen, edited = "" }) {
  if (chosen !== "edit") return { mine: ours, theirs, both: ours + theirs }[chosen ?? ""];
  return fromEditable(edited.replace(/([^\n])$/, "$1\n"), ours + theirs);
}

/** @type {(hunks: HTMLElement[], stillOpen: number, diff: string) => HTMLElement} */
function panel(hunks, stillOpen, diff) {
  return h(
    "section",
    { class: "conflicts stack", "aria-label": "Conflicts" },
    h(
      "div",
      { class: "notice warning", role: "alert" },
      h("h2", {}, `Someone else changed the same lines in ${count(hunks.length, "place")}`),
      h(
        "p",
        {},
        stillOpen > 0 && h("b", {}, `Not saved: ${count(stillOpen, "choice")} still to make. `),
        "Choose what to keep in each, then Save. All other changes, yours and theirs, are merged.",
      ),
    ),
    hunks,
    h("details", {}, h("summary", {}, "All their changes since you began"), diffView(diff)),
  );
}

/** @type {(conflict: Conflict, above: string | Conflict | undefined, decision: Decision, number: number) => HTMLElement} */
function hunkView(conflict, above, decision, number) {
  const { ours, theirs, line } = conflict;
  const editor = h("textarea", { class: "source", rows: 5, "aria-label": `Merged text ${number}` });
  editor.oninput = () => (decision.edited = editor.value);
  const result = h("div", { class: "stack" });
  const choose = (/** @type {string} */ chosen) => {
    decision.chosen = hunk.dataset.chosen = chosen;
    if (chosen === "edit") editor.value = decision.edited ??= toEditable(ours + theirs);
    fill(result, chosen === "edit" && editor);
  };
  const texts = [ours, theirs].map((text) =>
    toEditable(text).replace(/\n$/, "").split("\n").map(escapeInvisible).join("\n"),
  );
  const [mine, other] =
    diffWords(texts[0], texts[1]) ?? texts.map((text) => [{ text, isChanged: false }]);
  const heading = typeof above === "string" && above.match(/^#{1,6} .*/gm)?.at(-1);
  const hunk = h(
    "div",
    { class: "card hunk stack", role: "group", "aria-label": `Conflict ${number}` },
    h(
      "div",
      { class: "heading" },
      h("h3", {}, `Line ${line}`, heading && h("span", { class: "quiet" }, ` · ${heading}`)),
      choice(`Keep in conflict ${number}`, CHOICES, decision.chosen ?? "", choose),
    ),
    h(
      "div",
      { class: "halves" },
      side("mine", ours ? mine : []),
      side("theirs", theirs ? other : []),
    ),
    result,
  );
  if (decision.chosen) choose(decision.chosen);
  return hunk;
}

/** @type {(name: "mine" | "theirs", segments: import("../lib/word-diff.js").Segment[]) => HTMLElement} */
function side(name, segments) {
  const marked = segments.map(({ text, isChanged }) => (isChanged ? h("mark", {}, text) : text));
  return h(
    "div",
    { class: `side ${name}` },
    h("b", {}, name === "mine" ? "Your version" : "Their version"),
    segments.length ? h("pre", { tabindex: 0 }, marked) : quiet("These lines are deleted."),
  );
}
