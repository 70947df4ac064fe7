// Finds documents by a partly typed name, for the quick switcher and for link completion.

import { get } from "./api.js";

/** @typedef {Address & {title: string, alias?: string, wikilink: string}} Suggestion */

/**
 * Returns the best matches first. An empty collection means all, and empty text the recent ones.
 * @type {(typed: string, collection: string, signal: AbortSignal) => Promise<Suggestion[]>}
 */
export async function suggestDocuments(typed, collection, signal) {
  return (await get("suggest", { q: typed, collection }, signal)).documents;
}
