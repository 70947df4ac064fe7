// Files from the user's disk: dropped anywhere on the page, or chosen in the browser's dialog.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button } from "./widgets.js";

/** @typedef {{file: File, path: string}} Picked A file, with its path from the dropped folder on. */
/** @typedef {(files: Promise<Picked[]>) => unknown} OnFiles */

/** Takes the files that are dropped on the page, until the signal aborts. */
export function acceptDrops(/** @type {OnFiles} */ onFiles, /** @type {AbortSignal} */ signal) {
  /** @param {DragEvent} event */
  const takes = (event) =>
    Boolean(event.dataTransfer?.types.includes("Files")) && !document.querySelector("dialog[open]");
  const show = (isOver = false) => document.body.classList.toggle("dropping", isOver);
  addEventListener("dragover", (event) => show(takes(event)), { signal });
  addEventListener("dragleave", (event) => event.relatedTarget || show(), { signal });
  signal.addEventListener("abort", () => show());
  /** @param {DragEvent} event */
  const onDrop = (event) => {
    show();
    if (!takes(event)) return;
    const items = [...(event.dataTransfer?.items ?? [])].filter((item) => item.kind === "file");
    onFiles(Promise.all(items.map(filesOf)).then((lists) => lists.flat(), unreadable));
  };
  addEventListener("drop", onDrop, { signal });
}

/** Builds a button that opens the browser's file dialog. */
export function fileChooser(
  /** @type {OnFiles} */ onFiles,
  /** @type {string[]} */ extensions = [],
) {
  const accept = extensions.map((extension) => `.${extension}`).join(",");
  const input = h("input", { type: "file", multiple: true, hidden: true, accept });
  input.onchange = () => {
    onFiles(Promise.resolve([...(input.files ?? [])].map((file) => ({ file, path: file.name }))));
    input.value = "";
  };
  return [button("Choose files", () => input.click(), "small"), input];
}

/** @returns {never} */
function unreadable() {
  throw new ApiError("invalid_request", "The browser could not read those files.");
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
