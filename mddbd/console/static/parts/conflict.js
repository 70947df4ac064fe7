// The conflict panel, shown in the editor when someone else has saved first.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { authorOf, time } from "../lib/format.js";
import { diffView } from "./diff.js";
import { button, field, notice } from "./widgets.js";

const SHOWN_CHANGES = 5;

/**
 * @param {Address} address
 * @param {number} base The revision that the editor began with, or 0.
 * @param {Json} theirs The document as it is now, or null if it is gone.
 * @param {{overwrite: () => unknown, copy: () => unknown}} actions
 */
export async function conflictView(address, base, theirs, { overwrite, copy }) {
  const saveCopy = button("Save mine as a copy", copy);
  if (!theirs) {
    const gone = h("p", {}, "Someone has deleted or moved this document. Your text is still here.");
    const again = button("Save it here again", overwrite, "primary");
    return notice("warning", gone, h("div", { class: "row" }, again, saveCopy));
  }
  const { revisions } = await post("revisions", {
    ...address,
    diff: true,
    limit: SHOWN_CHANGES,
  });
  /** @type {Json[]} */
  const newer = revisions.filter((/** @type {Json} */ entry) => entry.revision > base);
  const changes = newer.map((entry) => [
    h("p", {}, h("b", {}, authorOf(entry)), ", ", time(entry.timestamp)),
    diffView(entry.diff),
  ]);
  const text = h("textarea", { readonly: true, rows: 10, class: "source" });
  text.value = theirs.contentMd;
  return notice(
    "warning",
    h("h2", {}, base ? "Someone else saved first" : "A document has this key already"),
    h(
      "p",
      {},
      "Nothing is lost. Your version is in the editor below: merge in what you want from theirs.",
    ),
    h(
      "div",
      { class: "halves" },
      field("Their version", text),
      h("div", { class: "stack changes", tabindex: 0 }, changes),
    ),
    h(
      "div",
      { class: "row" },
      button("Save mine, and keep theirs in the history", overwrite, "primary"),
      saveCopy,
    ),
  );
}
