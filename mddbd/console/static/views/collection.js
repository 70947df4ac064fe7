// The page of one collection or folder: its documents, tags, link health and deleted documents.

import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { drafted } from "../lib/drafts.js";
import { count, number, time } from "../lib/format.js";
import { href, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { accessTo } from "../parts/document-actions.js";
import { icon } from "../parts/icons.js";
import { linkHealth } from "../parts/link-health.js";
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
const TABS = [
  ["Documents", ""],
  ["Tags", "tags"],
  ["Link health", "links"],
  ["Deleted", "deleted"],
];

/** @typedef {import("../parts/uploads.js").Place} Place */

/** @type {View} */
export async function collectionView(params, signal) {
  const place = { collection: params.get("collection") ?? "", prefix: params.get("prefix") ?? "" };
  const { collection, prefix } = place;
  const [label, tab] = TABS.find(([, name]) => name && params.has(name)) ?? TABS[0];
  const access = await accessTo({ collection, key: prefix });
  const content = await (tab === "tags"
    ? tags(place, signal)
    : tab === "links"
      ? linkHealth(collection, prefix, Boolean(access), signal)
      : tab === "deleted"
        ? deleted(place, signal)
        : documents(place, access, signal));
  const tabs = TABS.map(([text, name]) => {
    const address = href("collection", { ...place, [name]: name && 1 });
    return h("a", { href: address, "aria-current": name === tab && "page" }, text);
  });
  const name = prefix.split("/").findLast(Boolean) ?? collection;
  const node = h(
    "div",
    { class: "page stack" },
    prefix && breadcrumbs({ collection, key: prefix }),
    heading(
      name,
      linkButton("Search here", href("", place)),
      access && linkButton("New document", href("edit", place), "primary"),
    ),
    h("nav", { class: "page-tabs", "aria-label": "Collection" }, tabs),
    content,
  );
  return { title: tab ? `${label} · ${name}` : name, node };
}

/** @type {(place: Place, access: string | null, signal: AbortSignal) => Promise<Child>} */
async function documents(place, access, signal) {
  const { collection, prefix } = place;
  const listing = h("div", { class: "card flush" });
  const list = async () => {
    const keys = await tree(collection, prefix, signal);
    fill(listing, keys.childElementCount ? keys : emptyState("There is nothing here yet."));
  };
  const relist = () => list().catch((error) => fill(listing, notice("error", messageOf(error))));
  const [stats] = await Promise.all([get("stats", {}, signal), list()]);
  const { description, folder } =
    stats.collections.find((/** @type {Json} */ { name }) => name === collection) ?? {};
  return [
    description && quiet(description),
    folder && aboutFolder(folder, session.mayWrite(collection)),
    access && unsavedIn(collection),
    access === "write" &&
      (await dropZone({ ...place, isWatched: Boolean(folder) }, relist, signal)),
    listing,
  ];
}

/** @param {string} text */
const emptyState = (text) => h("div", { class: "empty-state quiet" }, icon("folder"), quiet(text));

/** Explains a watched folder or repository. @param {Json} folder @param {boolean} mayWrite */
function aboutFolder({ path, takesWrites, skipped, skippedCount, hint, git }, mayWrite) {
  const files = Object.entries(skipped).map(([file, why]) =>
    h("li", {}, h("code", {}, file), `: ${why}`),
  );
  const unlisted = skippedCount - files.length;
  const consequence = takesWrites
    ? `Saving, moving or deleting a document here does the same to its file${git ? ", in a commit" : ""}.`
    : "It is read-only here, so there is no Edit or upload. Change the files themselves" +
      (git ? "." : ", or start mddbd with MDDB_WRITE_BACK=true.");
  return notice(
    skippedCount || hint ? "warning" : "info",
    h("p", {}, "This collection follows ", h("code", {}, path), ". ", mayWrite && consequence),
    hint && h("p", {}, hint),
    skippedCount > 0 &&
      h(
        "details",
        { open: skippedCount <= 3 },
        h("summary", {}, `${count(skippedCount, "file")} skipped`),
        h("ul", {}, files, unlisted > 0 && h("li", {}, `and ${number(unlisted)} more`)),
      ),
  );
}

/** @type {(place: Place, signal: AbortSignal) => Promise<HTMLElement>} */
async function tags(place, signal) {
  let offset = 0;
  const list = await paged(h("ul", { class: "tag-list" }), async () => {
    const request = { collection: place.collection, keyPrefix: place.prefix, kind: "tags", offset };
    const page = await get("items", request, signal);
    offset = page.nextOffset;
    /** @type {[string, number][]} */
    const counted = Object.entries(page.tags);
    // An object lists numeric names first, whatever order they were sent in.
    const items = counted
      .sort((a, b) => b[1] - a[1])
      .map(([tag, documents]) => {
        const address = href("", { ...place, filter: JSON.stringify(["tags", tag]) });
        const figure = h("span", { class: "quiet" }, number(documents));
        return h("li", {}, h("a", { class: "chip", href: address }, `#${tag} `, figure));
      });
    return { items, hasMore: Boolean(offset) };
  });
  const none = emptyState("No document here has a tag. Write #tag in one, or set its tags field.");
  return h("div", { class: "card flush" }, list.childElementCount ? list : none);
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

/** @type {(place: Place, signal: AbortSignal) => Promise<HTMLElement>} */
async function deleted({ collection, prefix: keyPrefix }, signal) {
  let offset = 0;
  const list = await paged(h("ul", { class: "tree" }), async () => {
    const request = { collection, keyPrefix, deleted: true, includeContent: false };
    /** @type {Json[]} */
    const documents = await post("search", { ...request, limit: PAGE, offset }, signal);
    offset += documents.length;
    const items = documents.map((doc) => {
      const parts = [
        icon("document"),
        h("span", { class: "name" }, doc.key),
        h("span", { class: "title quiet" }, doc.title),
        h("span", { class: "figure quiet" }, time(doc.deletedAt ?? doc.expiresAt)),
      ];
      return h("li", {}, h("a", { href: hrefOf("history", doc) }, parts));
    });
    return { items, hasMore: documents.length === PAGE };
  });
  return h("div", { class: "card flush" }, offset ? list : emptyState("Nothing here is deleted."));
}
