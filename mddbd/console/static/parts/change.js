// Display of one change: its kind, its document and its effect.

import { h } from "../lib/dom.js";
import { href, hrefOf } from "../lib/routes.js";
import { diffView, escapeInvisible, metaDiffView } from "./diff.js";
import { badge, quiet } from "./widgets.js";

/** The lines that are shown at first of a text that is added or deleted whole. */
const WHOLE_TEXT_LINES = 5;
const EDIT_LINES = 16;
/** The label and the colour of each kind. @type {Record<string, string[]>} */
const KINDS = {
  added: ["Added", "good"],
  updated: ["Edited"],
  moved: ["Moved", "warning"],
  retimed: ["TTL"],
  relabeled: ["Language"],
  deleted: ["Deleted", "bad"],
  expired: ["Expired", "bad"],
  purged: ["Purged", "bad"],
  attachments_moved: ["Files moved", "warning"],
};

/** @param {{kind: string, effect?: Json}} change */
export function kindBadge({ kind, effect }) {
  if (kind === "updated" && effect?.diff === "" && (effect.meta || effect.oldMeta)) {
    return badge("Meta");
  }
  if (kind === "retimed" && effect && !hasNewExpiry(effect)) return badge("Time");
  const [label, colour] = KINDS[kind] ?? [kind];
  return badge(label, colour);
}

/**
 * Names a document, or its move.
 * @param {{collection?: string, key: string, oldKey?: string}} change
 * @param {string | false} [address] The target of its link.
 */
export function documentName({ collection, key, oldKey }, address) {
  return h(
    "span",
    { class: "name" },
    collection && h("span", { class: "quiet" }, `${collection} / `),
    oldKey && `${escapeInvisible(oldKey)} → `,
    address ? h("a", { href: address }, escapeInvisible(key)) : escapeInvisible(key),
  );
}

/** Returns where a change's document is now, or null if it has no history. @param {Json} change */
export function currentAddress({ collection, effect }) {
  if (!effect?.currentKey) return null;
  return { collection, key: effect.currentKey, lang: effect.currentLang };
}

/** Links to the document where it is now, or to its history if it is deleted. @param {Json} change */
export function onwardName(change) {
  const address = currentAddress(change);
  if (!address) return documentName(change);
  const { deleted } = change.effect;
  const fate = [
    address.key !== change.key && `now ${escapeInvisible(address.key)}`,
    deleted && !isRemoval(change) && "since deleted",
  ].filter(Boolean);
  const name = documentName(change, hrefOf(deleted ? "history" : "document", address));
  if (fate.length) name.append(h("span", { class: "quiet" }, ` (${fate.join(", ")})`));
  return name;
}

/** @param {{kind: string}} change */
export const isRemoval = ({ kind }) => ["deleted", "expired", "purged"].includes(kind);

/** Shows what a change did to the text, the meta, the expiry and the language. @param {Json} change */
export function effectView(change) {
  const { kind, lang, effect } = change;
  const { diff, meta, oldMeta, oldLang, expiresAt, oldExpiresAt } = effect;
  const isWhole = kind === "added" || isRemoval(change);
  const expiry = expiresAt ? `Expires ${dateOf(expiresAt)}` : "Never expires";
  const before = oldExpiresAt ? `was ${dateOf(oldExpiresAt)}` : "had no TTL";
  const parts = [
    diff === undefined && quiet("The text before this change is no longer kept."),
    diff && diffView(diff, isWhole ? WHOLE_TEXT_LINES : EDIT_LINES),
    !isRemoval(change) && metaDiffView(oldMeta, meta),
    hasNewExpiry(effect) && h("p", {}, expiry, !isWhole && ` (${before})`),
    oldLang && h("p", {}, `Language: ${oldLang} → ${lang}`),
  ].filter(Boolean);
  return parts.length || kind !== "updated" ? parts : quiet("Saved with no difference.");
}

/** Returns a change set's summary as a title. @param {{summary: string}} change */
export const titleOf = ({ summary }) =>
  escapeInvisible(summary[0].toUpperCase() + summary.slice(1));

/** Returns the title, in which an undo links to what it undid. @param {{summary: string}} change */
export const linkedTitleOf = (change) =>
  change.summary.startsWith("undo ") ? withChangeLinks(titleOf(change)) : titleOf(change);

/** Turns each mention of a change by its position into a link. @param {string} message */
export const withChangeLinks = (message) =>
  message
    .split(/\b(change (?:set )?\d+)/)
    .map((part, index) =>
      index % 2
        ? h("a", { href: href("changes", { changeSet: part.split(" ").at(-1) }) }, part)
        : part,
    );

/** @param {number} seconds A Unix time. */
export const dateOf = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {Json} effect */
const hasNewExpiry = (effect) => effect.expiresAt !== effect.oldExpiresAt;
