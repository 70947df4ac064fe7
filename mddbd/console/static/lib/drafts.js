// Drafts: unsaved text, kept in the browser until it is saved or discarded.

import { session } from "./session.js";

const LAST_OF_THIS_TAB = "mddbd.last-draft";

/** Drafts are stored per user: one outlives its session, and someone else may sign in next. */
const prefix = () => `mddbd.draft.${JSON.stringify(session.me?.username ?? "")}.`;

/** @typedef {{text: string, revision: number, key: string}} Draft */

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
    try {
      localStorage.setItem(own, json);
    } catch {
      overflow.set(own, json);
    }
    return !overflow.has(own);
  }

  return { unsaved: /** @type {Draft | null} */ (JSON.parse(found ?? "null")), keep, drop };
}

/** Lists the documents that have a draft. A new document has no key. @returns {Address[]} */
export function drafted() {
  const addresses = names().map(addressOf);
  return [...new Map(addresses.map((ref) => [JSON.stringify(ref), ref])).values()];
}

export const dropDrafts = () => names().forEach(remove);

/** Finds the draft to resume: this tab's own, or else the newest. @param {Address} address */
function resumable({ collection, key, lang }) {
  if (lastTyped.page === location.href && stored(lastTyped.name)) return lastTyped.name;
  const start = prefix() + JSON.stringify([collection, key, lang]).replace(/]$/, ",");
  const candidates = names().filter((name) => name.startsWith(start));
  const last = sessionStorage.getItem(LAST_OF_THIS_TAB);
  return candidates.find((name) => name === last) ?? candidates.sort().at(-1);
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

/** @param {string} name */
function remove(name) {
  overflow.delete(name);
  localStorage.removeItem(name);
}
