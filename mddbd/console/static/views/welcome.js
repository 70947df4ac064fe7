// The getting-started page, shown when there are no documents.

import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { go, href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { answered, confirmed } from "../parts/dialogs.js";
import { acceptDrops, fileChooser } from "../parts/files.js";
import { icon } from "../parts/icons.js";
import { waitingUploads } from "../parts/uploads.js";
import {
  badge,
  button,
  card,
  field,
  linkButton,
  messageOf,
  quiet,
  snippet,
  toast,
} from "../parts/widgets.js";

/** @type {(collections: Json[], signal: AbortSignal) => Shown} */
export function welcome(collections, signal) {
  const title = "No documents yet";
  const writable = collections
    .filter(({ name, isWatched }) => !isWatched && session.mayWrite(name))
    .map(({ name }) => name);
  const mayAdd = session.mayWrite("*") || writable.length > 0;
  const advice = mayAdd
    ? "Add some Markdown in any of these ways. It can be searched at once."
    : collections.length
      ? "The collections that you may read are empty, and you cannot add to them here."
      : "There is no collection that you may read, and you cannot add one here.";
  const node = h(
    "div",
    { class: "page narrow stack" },
    h("h1", {}, title),
    quiet(advice),
    collections.length > 0 && collectionTiles(collections),
    mayAdd && waysToAdd(writable, signal),
  );
  return { title, node };
}

/** @param {string[]} writable @param {AbortSignal} signal */
function waysToAdd(writable, signal) {
  const collection = writable[0] ?? "notes";
  /** @type {import("../parts/files.js").OnFiles} */
  const onFiles = (files) =>
    files.then(
      (picked) => upload(picked, writable),
      (error) => toast(messageOf(error) ?? "", "error"),
    );
  acceptDrops(onFiles, signal);
  const key = session.isClosed ? ' -H "Authorization: Bearer $KEY"' : "";
  const body = JSON.stringify({ collection, key: "hello.md", contentMd: "# Hello" });
  const quoted = `'${body.replaceAll("'", "'\\''")}'`;
  return [
    h(
      "section",
      { class: "drop large stack" },
      icon("upload"),
      h("h2", {}, "Write or upload here"),
      quiet("Drop Markdown files, or a whole vault with its pictures."),
      h("div", { class: "row center" }, fileChooser(onFiles), newCollectionButton()),
    ),
    session.isAdmin &&
      card(
        "Import a folder",
        quiet(
          "Run this on the daemon's machine. To keep the folder in sync, start the daemon with ",
          h("code", {}, "--watch notes=~/notes"),
          ".",
        ),
        snippet("mddbd import ~/notes --collection notes"),
      ),
    card(
      "Use the API",
      snippet(`curl ${new URL("v1/add", location.href)}${key} \\\n  -d ${quoted}`),
    ),
    card(
      "Let an agent write",
      h("div", { class: "row" }, linkButton("Connect an agent", href("mcp"))),
    ),
  ];
}

/**
 * Asks for the files' collection, and opens it. A single folder becomes the collection itself.
 * @param {import("../parts/files.js").Picked[]} files @param {string[]} writable
 */
async function upload(files, writable) {
  const folder = /^[^/]+\//.exec(files[0]?.path ?? "")?.[0] ?? "";
  const root = files.every(({ path }) => path.startsWith(folder)) ? folder : "";
  const question = `Upload ${count(files.length, "file")}`;
  const select = h(
    "select",
    {},
    writable.map((name) => h("option", { value: name }, name)),
  );
  const collection = session.mayWrite("*")
    ? await answered(question, "Collection", root.slice(0, -1) || writable[0] || "notes", "Upload")
    : (await confirmed(question, field("Collection", select), "Upload", "primary")) && select.value;
  if (!collection) return;
  const inside = files.map(({ file, path }) => ({ file, path: path.slice(root.length) }));
  waitingUploads.set(collection, inside);
  go(href("collection", { collection }));
}

/** @param {Json[]} collections */
export function collectionTiles(collections) {
  const tiles = collections.map(({ name, description, documentCount, deletedCount, isWatched }) =>
    h(
      "a",
      { class: "card tile collection-tile", href: href("collection", { collection: name }) },
      icon("folder"),
      h("h2", {}, name),
      quiet(
        documentCount ? count(documentCount, "document") : "Empty",
        deletedCount > 0 && ` · ${number(deletedCount)} deleted`,
      ),
      description && h("p", {}, description),
      isWatched && badge("Watched"),
    ),
  );
  return h("div", { class: "tiles" }, tiles);
}

/** Builds the button, if the user may write under a name that no grant lists. */
export function newCollectionButton() {
  const create = async () => {
    const collection = await answered("New collection", "Name", "notes", "Continue");
    if (collection) go(href("collection", { collection }));
  };
  return session.mayWrite("*") && button("New collection", create, "primary");
}
