// Uploads into a collection, one file at a time. Nothing is replaced without the user's consent.

import { get, refusal, upload } from "../lib/api.js";
import { append, fill, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { hrefOf } from "../lib/routes.js";
import { pause } from "../lib/timing.js";
import { acceptDrops, fileChooser } from "./files.js";
import { icon } from "./icons.js";
import { badge, button, messageOf, notice, quiet, toast } from "./widgets.js";

const LISTED_SUCCESSES = 5;
const MAX_RETRIES = 10;
/** @type {Record<string, string>} */
const BADGES = { Stored: "good", Replaced: "good", Skipped: "", Failed: "bad" };

/** @typedef {import("./files.js").Picked} Picked */
/** @typedef {{collection: string, prefix: string, isWatched?: boolean}} Place */
/** @typedef {{documents: string[], attachments: string[]}} Formats */
/** @typedef {{status: string, document?: Address, remark?: string}} Outcome */

/** Files that wait for their collection's page. @type {Map<string, Picked[]>} */
export const waitingUploads = new Map();

/** @type {(place: Place, onStored: () => unknown, signal: AbortSignal) => Promise<HTMLElement>} */
export async function dropZone(place, onStored, signal) {
  /** @type {Formats} */
  const formats = await get("upload-formats", { collection: place.collection }, signal);
  const [summary, list] = [h("div", { role: "status" }), h("ul", { class: "uploads" })];
  const kinds = formats.attachments.length
    ? "Markdown, pictures, HTML, PDF, DOCX"
    : "Markdown files";
  const invitation = h(
    "div",
    { class: "row center quiet" },
    icon("upload"),
    h("span", {}, `Drop ${kinds} or a folder here`),
    fileChooser(take, [...formats.documents, ...formats.attachments]),
  );
  const zone = h("div", { class: "drop stack" }, invitation, summary, list);
  let [turn, waiting] = [Promise.resolve(), 0];

  /** @param {Promise<Picked[]>} picked */
  function take(picked) {
    if (!waiting++) fill(list); // Keep the failures of an upload in progress visible.
    turn = turn.then(async () => {
      await picked
        .then((files) => storeAll(files, place, formats, summary, list))
        .catch((error) => fill(summary, notice("error", messageOf(error))));
      waiting--;
      if (zone.isConnected) await onStored();
      else toast(summary.textContent ?? "");
    });
  }

  acceptDrops(take, signal);
  const files = waitingUploads.get(place.collection);
  waitingUploads.clear();
  if (files) take(Promise.resolve(files));
  return zone;
}

/** @type {(files: Picked[], place: Place, formats: Formats, summary: HTMLElement, list: HTMLElement) => Promise<void>} */
async function storeAll(files, place, formats, summary, list) {
  const total = files.reduce((sum, { file }) => sum + file.size + 1, 0);
  const bar = h("progress", { max: total, value: 0, "aria-label": "Uploaded" });
  const [doing, stopping] = [h("span", { class: "name" }), new AbortController()];
  const stop = button("Stop", () => stopping.abort(), "small");
  fill(summary, h("div", { class: "progress" }, bar, doing, stop));
  const mayReplace = replacePrompt(files.length > 1, place.isWatched);
  const isMedia = (/** @type {Picked} */ { path }) =>
    formats.attachments.includes(extensionOf(path));
  // Notes go first, since an attachment is served once one links to it.
  const ordered = files.toSorted((a, b) => Number(isMedia(a)) - Number(isMedia(b)));
  const hasNotes = files.some(({ path }) => path.includes("/") && extensionOf(path) === "md");
  const counts = { sent: 0, stored: 0, skipped: 0, failed: 0 };

  /** @type {(picked: Picked) => Promise<Outcome>} */
  async function store(picked) {
    const { file, path } = picked;
    if (!formats.documents.includes(extensionOf(path)) && !isMedia(picked)) {
      return { status: "Skipped", remark: "This collection does not take that kind of file." };
    }
    const key = place.prefix + path;
    const onProgress = (/** @type {number} */ share) =>
      (bar.value = counts.sent + share * file.size);
    // In a folder of notes a PDF is an attachment, as it is in an import.
    const fields = { collection: place.collection, key, convert: String(!hasNotes), file };
    // A replacement expects the revision that the user was asked about.
    for (let expectedRevision = "0"; ;) {
      const call = await uploadFile({ ...fields, expectedRevision }, onProgress, stopping.signal);
      if (call.status === 200) {
        const { document, replaced, warnings = [] } = JSON.parse(call.response);
        return { status: replaced ? "Replaced" : "Stored", document, remark: warnings.join("; ") };
      }
      const error = refusal(call.status, call.response);
      const revision = error.code === "conflict" && JSON.parse(call.response).currentRevision;
      const isAttachment = error.code === "conflict" && isMedia(picked) && expectedRevision === "0";
      if (!revision && !isAttachment) throw error;
      if (!(await mayReplace(key, Boolean(revision)))) return { status: "Skipped" };
      expectedRevision = revision || "";
    }
  }

  for (const [index, picked] of ordered.entries()) {
    if (stopping.signal.aborted) break;
    fill(doing, `${index + 1} of ${files.length}: ${picked.path}`);
    /** @type {Outcome} */
    const { status, document, remark } = await store(picked).catch((error) => {
      if (["unreachable", "unauthorized"].includes(error.code)) stopping.abort();
      return { status: "Failed", remark: messageOf(error)?.replace(`${picked.file.name}: `, "") };
    });
    const tally = status === "Failed" ? "failed" : status === "Skipped" ? "skipped" : "stored";
    if (++counts[tally] <= LISTED_SUCCESSES || (remark && (document || tally !== "stored"))) {
      const key = place.prefix + picked.path;
      const name = document ? h("a", { href: hrefOf("document", document) }, key) : h("b", {}, key);
      const row = h(
        "li",
        {},
        badge(status, BADGES[status]),
        name,
        remark?.replace(`'${key}' `, ""),
      );
      if (tally === "failed") list.prepend(row);
      else append(list, row);
    }
    bar.value = counts.sent += picked.file.size + 1;
  }
  fill(
    summary,
    h("b", {}, `Stored ${number(counts.stored)} of ${count(files.length, "file")}.`),
    counts.skipped > 0 && ` Skipped ${number(counts.skipped)}.`,
    counts.failed > 0 && ` ${number(counts.failed)} failed.`,
    stopping.signal.aborted && " The upload was stopped.",
  );
}

/** @param {string} path */
const extensionOf = (path) => /\.([^./]+)$/.exec(path)?.[1].toLowerCase() ?? "";

/**
 * Returns a function that asks whether to replace a key, until the user answers for all.
 * @type {(hasSeveral: boolean, isWatched?: boolean) => (key: string, isDocument: boolean) => Promise<boolean>}
 */
function replacePrompt(hasSeveral, isWatched) {
  let answer = "";
  return async (key, isDocument) => {
    if (!answer.endsWith(" all")) {
      const consequence = isDocument
        ? "Replacing it changes its text and its meta. The old ones stay in its history."
        : "Replacing it is permanent, since an attachment has no history.";
      const labels = hasSeveral
        ? ["Skip", "Skip all", "Replace all", "Replace"]
        : ["Skip", "Replace"];
      const buttons = labels.map((value) =>
        h("button", { class: value === "Replace" ? "button danger" : "button", value }, value),
      );
      const form = h(
        "form",
        { method: "dialog", class: "stack" },
        h("h2", {}, `${key} already exists`),
        quiet(consequence),
        isWatched
          ? h("p", {}, h("b", {}, "This also overwrites its file in the watched folder."))
          : hasSeveral &&
              isDocument &&
              quiet("Replace all also replaces attachments, permanently."),
        h("div", { class: "row end" }, buttons),
      );
      const dialog = h("dialog", { "aria-label": `Replace ${key}?` }, form);
      document.body.append(dialog);
      dialog.showModal();
      await new Promise((resolve) => (dialog.onclose = resolve));
      dialog.remove();
      answer = dialog.returnValue;
    }
    return answer.startsWith("Replace");
  };
}

/**
 * Uploads one file, and tries again when the server says to, as under a rate limit.
 * @param {Record<string, string | File>} fields
 * @param {(share: number) => void} onProgress
 * @param {AbortSignal} signal Ends the waiting.
 */
async function uploadFile(fields, onProgress, signal) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  for (let retries = 0; ; retries++) {
    const call = await upload("POST", "upload", form, onProgress);
    const seconds = Number(call.getResponseHeader("Retry-After"));
    if (!seconds || retries === MAX_RETRIES) return call;
    await pause(seconds * 1000, signal);
    if (signal.aborted) return call;
  }
}
