// The page of one collection or folder: its tree of keys, or its deleted documents.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { drafted } from "../lib/drafts.js";
import { time } from "../lib/format.js";
import { href, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { tree } from "../parts/tree.js";
import { dropZone } from "../parts/uploads.js";
import {
  breadcrumbs,
  heading,
  linkButton,
  messageOf,
  notice,
  paged,
  quiet,
} from "../parts/widgets.js";

const PAGE = 100;

/** @type {View} */
export async function collectionView(params, signal) {
  const place = { collection: params.get("collection") ?? "", prefix: params.get("prefix") ?? "" };
  const { collection, prefix } = place;
  const isOfDeleted = params.has("deleted");
  const listing = h("div", { class: "card flush" });
  const list = async () => {
    const keys = await (isOfDeleted ? deleted : tree)(collection, prefix, signal);
    fill(
      listing,
      keys.childElementCount
        ? keys
        : quiet(isOfDeleted ? "Nothing here is deleted." : "There is nothing here yet."),
    );
  };
  const relist = () => list().catch((error) => fill(listing, notice("error", messageOf(error))));
  const [mayChange] = await Promise.all([session.mayChange({ collection, key: prefix }), list()]);

  const title = isOfDeleted ? `Deleted from ${collection}` : prefix || collection;
  const actions = isOfDeleted
    ? []
    : [
        linkButton("Search", href("", { collection })),
        linkButton("Deleted", href("collection", { ...place, deleted: 1 })),
        mayChange && linkButton("New document", href("edit", place), "primary"),
      ];
  const node = h(
    "div",
    { class: "page stack" },
    (prefix || isOfDeleted) && breadcrumbs({ collection, key: prefix }),
    heading(title, actions),
    mayChange && !isOfDeleted && [unsavedIn(collection), dropZone(place, relist)],
    listing,
  );
  return { title, node };
}

/**
 * Lists unsaved drafts. Nothing else links to the draft of a moved or deleted document.
 * @param {string} collection
 */
function unsavedIn(collection) {
  const links = drafted()
    .filter((ref) => ref.collection === collection)
    .map((ref) => h("a", { href: hrefOf("edit", ref) }, ref.key || "A new document"));
  return links.length > 0 && notice("warning", h("div", { class: "row" }, "Not saved yet:", links));
}

/** @type {(collection: string, keyPrefix: string, signal: AbortSignal) => Promise<HTMLElement>} */
function deleted(collection, keyPrefix, signal) {
  let offset = 0;
  return paged(h("ul", { class: "tree" }), async () => {
    const request = {
      collection,
      keyPrefix,
      deleted: true,
      includeContent: false,
      limit: PAGE,
      offset,
    };
    /** @type {Json[]} */
    const documents = await post("search", request, signal);
    offset += documents.length;
    const items = documents.map((doc) => {
      const parts = [
        h("span", { class: "name" }, doc.key),
        h("span", { class: "title quiet" }, doc.title),
        h("span", { class: "figure quiet" }, time(doc.deletedAt ?? doc.expiresAt)),
      ];
      return h("li", {}, h("a", { href: hrefOf("history", doc) }, parts));
    });
    return { items, hasMore: documents.length === PAGE };
  });
}
