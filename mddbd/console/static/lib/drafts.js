// Unsaved text, kept in the browser until it is saved or discarded.

import { session } from "./session.js";

const LAST_OF_THIS_TAB = "mddbd.last-draft";

/** A draft outlasts an expired session, and the next to sign in may be someone else. */
const prefix = () => `mddbd.draft.${JSON.stringify(session.me?.username ?? "")}.`;

/** @typedef {{text: string, revision: number, key: string}} Draft */

/** By name, those for which the storage has no room. @type {Map<string, string>} */
const overflow = new Map();
addEventListener("beforeunload", (event) => overflow.size > 0 && event.preventDefault());

/** What was on the screen when a credential ended goes on with any other, such as a new key. */
let lastTyped = { name: "", page: "" };

/**
 * Each editor writes under a name of its own, so that no tab loses what was typed in another.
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

  /** False if it will not outlast this page. @param {Draft} draft */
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

/** Of each document with a draft. A new one has no key. @returns {Address[]} */
export function drafted() {
  const addresses = names().map(addressOf);
  return [...new Map(addresses.map((each) => [JSON.stringify(each), each])).values()];
}

export const dropDrafts = () => names().forEach(remove);

/** This tab's own, or else the newest. @param {Address} address */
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
