// Drafts: unsaved text, kept in the browser until it is saved or discarded.

import { ApiError, post, send } from "./api.js";
import { session } from "./session.js";

const LAST_OF_THIS_TAB = "mddbd.last-draft";
const MAX_FOLLOWED = 10;

/** Drafts are stored per user: one outlives its session, and someone else may sign in next. */
const prefix = () => `mddbd.draft.${JSON.stringify(session.me?.username ?? "")}.`;

/**
 * A text, with the revision and the text that it was edited from, and a new document's key.
 * The base is not that revision's text if it is only proposed, or was saved as part of a merge.
 * @typedef {{text: string, revision: number, base?: string, isBaseStored?: boolean, key: string}} Draft
 */

/** Drafts that did not fit in localStorage, by name. @type {Map<string, string>} */
const overflow = new Map();
addEventListener("beforeunload", (event) => overflow.size > 0 && event.preventDefault());

/** The draft on screen when a credential expired. It resumes under any other, such as a new key. */
let lastTyped = { name: "", page: "" };

/**
 * Opens a draft. Each editor stores under a unique name, so that tabs never overwrite each other.
 * @param {Address} address
 */
export function draftOf(address, { resumes = true } = {}) {
  const { collection, key, lang } = address;
  const own = prefix() + JSON.stringify([collection, key, lang, Date.now(), Math.random()]);
  const earlier = resumes ? resumable(address) : undefined;
  const found = earlier && stored(earlier);

  function drop() {
    remove(own);
    if (earlier && stored(earlier) === found) remove(earlier);
  }

  /**
   * Stores the draft. Returns false if it will be lost when this page closes.
   * @param {Draft} draft
   */
  function keep(draft) {
    const json = JSON.stringify(draft);
    drop();
    sessionStorage.setItem(LAST_OF_THIS_TAB, own);
    lastTyped = { name: own, page: location.href };
    store(own, json);
    return !overflow.has(own);
  }

  return { unsaved: /** @type {Draft | null} */ (JSON.parse(found ?? "null")), keep, drop };
}

/** Lists the documents that have a draft. A new document has no key. @returns {Address[]} */
export function drafted() {
  const addresses = names().map(addressOf);
  return [...new Map(addresses.map((ref) => [JSON.stringify(ref), ref])).values()];
}

/**
 * Sends a request that merges a draft. Since the base revision may have been erased, its text is
 * sent too, unless that makes the request too large.
 * @type {(method: string, route: string, address: Address, draft: Draft) => Promise<Json>}
 */
export function sendMerge(method, route, address, { text, revision, base, isBaseStored }) {
  const request = { ...address, contentMd: text, baseRevision: revision || undefined };
  return send(method, route, { ...request, baseContentMd: base }).catch((error) => {
    if (error.code !== "too_large" || !isBaseStored) throw error;
    return send(method, route, request);
  });
}

/**
 * Finds where the document of a draft is now. Returns null if it is gone.
 * @type {(address: Address, draft: Draft) => Promise<Address | null>}
 */
export async function locate(address, { revision }) {
  const noEdit = { contentMd: "", baseContentMd: "", baseRevision: revision || undefined };
  try {
    const { key, lang } = await post("merge-preview", { ...address, ...noEdit });
    return { collection: address.collection, key, lang };
  } catch (error) {
    if (error instanceof ApiError) return null;
    throw error;
  }
}

/** Moves the drafts that are older than a document to their current keys, which may be its own. */
export async function followMoves(/** @type {Json} */ { collection, revision }) {
  const candidates = drafted().filter((ref) => ref.key && ref.collection === collection);
  const follow = async (/** @type {Address} */ address) => {
    const { unsaved } = draftOf(address);
    const now = unsaved && unsaved.revision < revision && (await locate(address, unsaved));
    if (now && now.key !== address.key) moveDrafts(address, now);
  };
  await Promise.all(candidates.slice(-MAX_FOLLOWED).map(follow));
}

/** @type {(from: Address, to: Address) => void} */
export function moveDrafts(from, to) {
  for (const name of names().filter((name) => name.startsWith(startOf(from)))) {
    const [json, renamed] = [stored(name), startOf(to) + name.slice(startOf(from).length)];
    remove(name);
    if (json) store(renamed, json);
    if (sessionStorage.getItem(LAST_OF_THIS_TAB) === name)
      sessionStorage.setItem(LAST_OF_THIS_TAB, renamed);
  }
}

export const dropDrafts = () => names().forEach(remove);

/** Finds the draft to resume: this tab's own, or else the newest. @param {Address} address */
function resumable(address) {
  if (lastTyped.page === location.href && stored(lastTyped.name)) return lastTyped.name;
  const candidates = names().filter((name) => name.startsWith(startOf(address)));
  const last = sessionStorage.getItem(LAST_OF_THIS_TAB);
  return candidates.find((name) => name === last) ?? candidates.sort().at(-1);
}

/** Returns the start of the names of a document's drafts. @param {Address} address */
function startOf({ collection, key, lang }) {
  return prefix() + JSON.stringify([collection, key, lang]).replace(/]$/, ",");
}

/** @param {string} name */
function addressOf(name) {
  const [collection, key, lang] = JSON.parse(name.slice(prefix().length));
  return { collection, key, lang };
}

function names() {
  const all = [...Object.keys(localStorage), ...overflow.keys()];
  return all.filter((name) => name.startsWith(prefix()));
}

/** @param {string} name */
function stored(name) {
  return overflow.get(name) ?? localStorage.getItem(name);
}

/** @type {(name: string, json: string) => void} */
function store(name, json) {
  try {
    localStorage.setItem(name, json);
  } catch {
    overflow.set(name, json);
  }
}

/** @param {string} name */
function remove(name) {
  overflow.delete(name);
  localStorage.removeItem(name);
}
