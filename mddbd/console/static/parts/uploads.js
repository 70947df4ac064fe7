// Uploads of dropped or chosen files and folders, one request at a time.

import { ApiError, authorization, refusal, unreachable } from "../lib/api.js";
import { append, fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { hrefOf } from "../lib/routes.js";
import { badge, button, messageOf, toast } from "./widgets.js";

const LISTED_SUCCESSES = 20;

/** @typedef {{file: File, path: string}} Picked */
/** @typedef {{collection: string, prefix: string}} Place */

/** @type {(place: Place, onStored: () => unknown) => HTMLElement} */
export function dropZone(place, onStored) {
  const input = h("input", { type: "file", multiple: true, hidden: true });
  const [summary, list] = [h("div", { role: "status" }), h("ul", { class: "uploads" })];
  const words = h(
    "span",
    { class: "quiet" },
    "Drop Markdown, HTML, PDF or DOCX files or a folder here, or",
  );
  const invitation = h(
    "div",
    { class: "row center" },
    words,
    button("Choose files", () => input.click(), "small"),
  );
  const zone = h("div", { class: "drop stack" }, invitation, input, summary, list);
  let [turn, waiting] = [Promise.resolve(), 0];

  /** @param {Promise<Picked[]>} picked */
  function take(picked) {
    const failed = () => void fill(summary, "The browser could not read those files.");
    if (!waiting++) fill(list); // Keep the failures of an upload in progress visible.
    turn = turn.then(async () => {
      await picked.then((files) => storeAll(files, place, summary, list), failed);
      waiting--;
      if (zone.isConnected) await onStored();
      else toast(summary.textContent ?? "");
    });
  }

  input.onchange = () => {
    take(Promise.resolve([...(input.files ?? [])].map((file) => ({ file, path: file.name }))));
    input.value = "";
  };
  zone.ondragover = () => zone.classList.add("over");
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("over");
    const items = [...(dataTransfer?.items ?? [])].filter((item) => item.kind === "file");
    take(Promise.all(items.map(filesOf)).then((lists) => lists.flat()));
  };
  return zone;
}

/** @type {(files: Picked[], place: Place, summary: HTMLElement, list: HTMLElement) => Promise<void>} */
async function storeAll(files, { collection, prefix }, summary, list) {
  const total = files.reduce((sum, { file }) => sum + file.size + 1, 0);
  const bar = h("progress", { max: total, value: 0, "aria-label": "Uploaded" });
  const doing = h("span");
  fill(summary, h("div", { class: "row" }, bar, doing));
  let [sent, stored] = [0, 0];
  for (const [place, { file, path }] of files.entries()) {
    fill(doing, `${place + 1} of ${files.length}: ${path}`);
    try {
      const onProgress = (/** @type {number} */ share) => (bar.value = sent + share * file.size);
      const result = await upload(file, collection, prefix + path, onProgress);
      const { key, document, warnings = [] } = result;
      if (++stored <= LISTED_SUCCESSES || warnings.length) {
        const name = document
          ? h("a", { href: hrefOf("document", document) }, key)
          : h("b", {}, key);
        append(list, h("li", {}, badge("Stored", "good"), name, warnings.join("; ")));
      }
    } catch (error) {
      const reason = messageOf(error)?.replace(`${file.name}: `, "");
      append(list, h("li", {}, badge("Failed", "bad"), h("b", {}, path), reason));
      if (error instanceof ApiError && ["unreachable", "unauthorized"].includes(error.code)) break;
    }
    bar.value = sent += file.size + 1;
  }
  fill(
    summary,
    `Stored ${stored} of ${count(files.length, "file")}. A replaced text stays in its history.`,
  );
}

/**
 * Uploads with XMLHttpRequest, since `fetch` cannot report upload progress.
 * @type {(file: File, collection: string, key: string, onProgress: (share: number) => void) => Promise<Json>}
 */
function upload(file, collection, key, onProgress) {
  const [form, call] = [new FormData(), new XMLHttpRequest()];
  for (const [name, value] of Object.entries({ collection, key, file })) form.append(name, value);
  return new Promise((resolve, reject) => {
    call.open("POST", "v1/upload");
    for (const [name, value] of Object.entries(authorization())) call.setRequestHeader(name, value);
    call.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    call.onerror = () => reject(unreachable());
    call.onload = () =>
      call.status === 200
        ? resolve(JSON.parse(call.response))
        : reject(refusal(call.status, call.response));
    call.send(form);
  });
}

/** @type {(item: DataTransferItem) => Promise<Picked[]>} */
async function filesOf(item) {
  const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
  if (entry?.isDirectory) return filesIn(/** @type {FileSystemDirectoryEntry} */ (entry));
  return file ? [{ file, path: file.name }] : [];
}

/**
 * Lists a folder's files, except hidden ones such as `.git`.
 * @type {(folder: FileSystemDirectoryEntry) => Promise<Picked[]>}
 */
async function filesIn(folder) {
  const reader = folder.createReader();
  /** @type {Picked[][]} */
  const found = [];
  /** @type {() => Promise<Json[]>} */
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let entries; (entries = await next()).length;) {
    for (const entry of entries.filter((child) => !child.name.startsWith("."))) {
      if (entry.isDirectory) {
        found.push(await filesIn(entry));
      } else {
        const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
        found.push([{ file, path: entry.fullPath.slice(1) }]);
      }
    }
  }
  return found.flat();
}
