// The ways back: undoing changes, with a preview if they are many, and restoring a revision.

import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { go, hrefOf } from "../lib/routes.js";
import { attempts } from "../lib/timing.js";
import { dateOf, documentName, kindBadge, withChangeLinks } from "./change.js";
import { confirmed } from "./dialogs.js";
import { badge, button, field, messageOf, notice, quiet, toast } from "./widgets.js";

/** An undo of more changes than this is previewed first. */
const MAX_UNPREVIEWED = 10;
const PREVIEWED_DOCUMENTS = 200;
const AGES = [
  ["10m", "10 minutes ago"],
  ["1h", "An hour ago"],
  ["24h", "24 hours ago"],
  ["7d", "7 days ago"],
];

/** @typedef {{collection?: string, author?: string, since?: string, changeSet?: number, change?: number}} Selection */

/**
 * Builds the button that undoes a change or a change set.
 * @param {Selection} selection
 * @param {number} size The number of its changes.
 * @param {HTMLElement} outcome Shows the progress, and the result or the conflict.
 * @param {(result: Json) => void} [onUndone]
 */
export function undoButton(selection, size, outcome, onUndone) {
  const undo = async () => {
    const question = `Undo ${count(size, "change")}?`;
    const chosen =
      size > MAX_UNPREVIEWED ? await previewed(question, async () => selection) : selection;
    if (chosen) await perform(chosen, outcome, element, onUndone);
  };
  const element = button("Undo", undo, "small");
  return element;
}

/**
 * Builds the button that undoes all that an author did since a time, which its dialog asks for.
 * @param {{author: string, collection?: string}} scope
 * @param {() => {position: number, at: number}} first The change to offer as the start.
 * @param {HTMLElement} outcome
 */
export function undoSinceButton(scope, first, outcome) {
  async function undo() {
    const { position, at } = first();
    const starts = [[String(position - 1), `The first of these changes, ${dateOf(at)}`], ...AGES];
    const options = starts.map(([value, label]) => h("option", { value }, label));
    const start = h("select", {}, options, h("option", { value: "" }, "Another time…"));
    const moment = h("input", {
      type: "datetime-local",
      step: 1,
      "aria-label": "Time",
      hidden: true,
    });
    start.onchange = () => (moment.hidden = Boolean(start.value));

    /** @param {AbortSignal} signal */
    async function select(signal) {
      const since = start.value || (moment.value && new Date(moment.value).toISOString());
      if (!since) return null;
      if (!start.selectedIndex) return { ...scope, since };
      // An age would select other changes by the time of the undo, and a position does not.
      const page = await get("changes", { ...scope, since, after: 0, limit: 1 }, signal);
      const [oldest] = page.changes;
      return {
        ...scope,
        since: String(oldest ? (oldest.changeSet ?? oldest.position) - 1 : page.head),
      };
    }

    const place = scope.collection ? ` in ${scope.collection}` : "";
    const question = `Undo all that ${scope.author} did${place}?`;
    const chosen = await previewed(question, select, [field("Since", start), moment]);
    if (chosen) await perform(chosen, outcome);
  }
  return button("Undo all since…", undo, "small");
}

/**
 * Builds the button that makes a past revision the current one, and then shows the document.
 * @param {Address} address
 * @param {number} revision
 * @param {number} [expectedRevision] The latest revision that the user has seen, or 0 if deleted.
 */
export function restoreButton(address, revision, expectedRevision) {
  async function restore() {
    await post("revisions/restore", { ...address, revision, expectedRevision });
    toast("Restored. History keeps every other version.");
    go(hrefOf("document", address));
  }
  return button("Restore", restore, "small");
}

/**
 * Undoes the selection, and offers to undo that in turn.
 * @type {(selection: Selection, outcome: HTMLElement, trigger?: HTMLElement, onUndone?: (result: Json) => void) => Promise<void>}
 */
async function perform(selection, outcome, trigger, onUndone) {
  const result = await reported(selection, outcome, "Undoing…");
  if (!result) return;
  const { changeSet, totalDocuments } = result;
  async function redo() {
    const redone = await reported(
      { collection: selection.collection, changeSet },
      outcome,
      "Redoing…",
    );
    if (!redone) return;
    fill(outcome, warningsOf(redone));
    if (trigger) trigger.hidden = false;
    trigger?.focus({ preventScroll: true });
  }
  const again = button("Redo", redo, "small");
  const done = h("span", {}, `Undone in ${count(totalDocuments, "document")}.`);
  fill(outcome, notice("info", h("div", { class: "heading" }, done, again)), warningsOf(result));
  if (trigger) trigger.hidden = true;
  again.focus({ preventScroll: true });
  onUndone?.(result);
}

/**
 * Sends an undo. Returns its result if it changed anything, and otherwise shows why not.
 * @type {(selection: Selection, outcome: HTMLElement, progress: string) => Promise<Json>}
 */
async function reported(selection, outcome, progress) {
  fill(outcome, quiet(progress));
  try {
    const result = await post("undo", selection);
    if (result.changed) return result;
    fill(outcome, notice("info", sentence(result.hint ?? "nothing changed")), warningsOf(result));
  } catch (error) {
    fill(outcome, refusalOf(error));
  }
  return null;
}

/**
 * Shows a dry run in a dialog, again whenever its controls change. Returns what was agreed to.
 * @param {string} question
 * @param {(signal: AbortSignal) => Promise<Selection | null>} select
 * @param {Child} [controls]
 */
async function previewed(question, select, controls) {
  const closing = new AbortController();
  const nextAttempt = attempts(closing.signal);
  const preview = h("div", { class: "stack", "aria-live": "polite" });
  const body = h("div", { class: "stack undo-preview", onchange: refresh }, controls, preview);
  const agreed = confirmed(question, body, "Undo", "primary");
  const agree = /** @type {HTMLElement} */ (body.closest("dialog")?.querySelector(".primary"));
  let selection = /** @type {Selection | null} */ (null);

  async function refresh() {
    const signal = nextAttempt();
    agree.toggleAttribute("disabled", true);
    fill(preview, quiet("Checking what this would change…"));
    try {
      selection = await select(signal);
      if (!selection) return fill(preview, quiet("Choose a time."));
      const result = await post("undo", { ...selection, dryRun: true }, signal);
      fill(preview, previewOf(result), warningsOf(result));
      agree.toggleAttribute("disabled", !(result.totalDocuments || result.movedAttachments));
    } catch (error) {
      if (!signal.aborted) fill(preview, refusalOf(error));
    }
  }

  refresh();
  const isAgreed = await agreed;
  closing.abort();
  return isAgreed ? selection : null;
}

/** @param {Json} result The result of a dry run. */
function previewOf({ undoneChanges, totalDocuments, movedAttachments, documents, hint }) {
  if (hint) return notice("info", sentence(hint));
  /** @type {Json[]} */
  const all = documents;
  const deleted = all.filter(({ kind }) => kind === "deleted");
  const listed = [...deleted, ...all.filter(({ kind }) => kind !== "deleted")];
  const rows = listed
    .slice(0, PREVIEWED_DOCUMENTS)
    .map((document) =>
      h(
        "li",
        {},
        document.kind === "added" ? badge("Restored", "good") : kindBadge(document),
        documentName(document),
        h(
          "span",
          { class: "quiet" },
          `+${number(document.linesAdded)} −${number(document.linesRemoved)}`,
        ),
      ),
    );
  const rest = totalDocuments - rows.length;
  return [
    h(
      "p",
      {},
      `This reverses ${count(undoneChanges, "change")} in ${count(totalDocuments, "document")}. `,
      deleted.length > 0 && h("b", {}, `It deletes ${count(deleted.length, "document")}. `),
      movedAttachments && `It moves ${count(movedAttachments, "attachment")} back. `,
      "Other changes are kept, and the undo can itself be undone.",
    ),
    h("ul", { class: "plain", tabindex: 0, "aria-label": "Documents" }, rows),
    rest > 0 && quiet(`And ${count(rest, "more document")}.`),
  ];
}

/** @param {unknown} error */
function refusalOf(error) {
  const message = messageOf(error);
  const advice =
    message?.includes(" was later ") &&
    h("p", {}, "Undo the later change first, or restore a version from the document's history.");
  return message && notice("error", h("p", {}, withChangeLinks(sentence(message))), advice);
}

/** @param {{warnings?: string[]}} result */
const warningsOf = ({ warnings = [] }) =>
  warnings.length > 0 &&
  notice(
    "warning",
    warnings.map((warning) => h("p", {}, sentence(warning))),
  );

/** @param {string} message */
export const sentence = (message) =>
  message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/\.?$/, ".");
