// The grants of a user or a group: showing, giving and removing them.

import { get, post } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { session } from "../../lib/session.js";
import { submitted } from "../../parts/dialogs.js";
import { select } from "../../parts/records.js";
import { button, field, quiet } from "../../parts/widgets.js";

/** @typedef {{username: string} | {groupName: string}} Grantee */

const ALL = "*";
const ADMIN = "Admin";
/** @type {Record<string, object>} */
const LEVELS = {
  Read: { read: true },
  Propose: { read: true, propose: true },
  "Read and write": { read: true, write: true },
  "Write only": { write: true },
  [ADMIN]: { read: true, write: true, admin: true },
};

/** @param {string} name */
export const collectionLabel = (name) => (name === ALL ? "All collections" : name);

/** @type {(signal: AbortSignal) => Promise<string[]>} */
export async function collectionNames(signal) {
  const { collections } = await get("stats", {}, signal);
  return collections.map((/** @type {Json} */ collection) => collection.name);
}

/**
 * Shows the grants that belong to one grantee, each with a button that removes it.
 * @type {(grantee: Grantee, grants: Json[], refresh: () => Promise<void>) => Child}
 */
export function grantChips(grantee, grants, refresh) {
  const [[kind, name]] = Object.entries(grantee);
  const own = grants.filter((grant) => grant[kind] === name);
  if (!own.length) return h("span", { class: "quiet" }, "None");
  return own.map((grant) => {
    const label = collectionLabel(grant.collection);
    const effect = quiet(`${name} loses this grant at once: ${levelOf(grant)}, on ${label}.`);
    const work = () => setGrant(grantee, grant.collection, {}).then(refresh);
    const remove = button("×", () => submitted("Remove access?", effect, "Remove", work, "danger"));
    remove.ariaLabel = `Remove access to ${label}`;
    return h(
      "span",
      { class: "grant" },
      h("span", {}, h("b", {}, label), " ", levelOf(grant)),
      !session.isReadOnly && remove,
    );
  });
}

/** @type {(grantee: Grantee, refresh: () => Promise<void>, signal: AbortSignal) => HTMLElement} */
export function grantButton(grantee, refresh, signal) {
  async function ask() {
    const options = [ALL, ...(await collectionNames(signal))].map((name) =>
      h("option", { value: name }, name === ALL && collectionLabel(name)),
    );
    const collection = h("input", { required: true, list: "collections", autocomplete: "off" });
    const level = select(Object.keys(LEVELS).map((name) => [name, name]));
    level.onchange = () => (collection.disabled = level.value === ADMIN);
    const fields = [
      field("Collection", collection, "A name, which need not exist yet, or * for all."),
      h("datalist", { id: "collections" }, options),
      field("Access", level),
      quiet("Proposed changes wait for a review. An admin has every collection, and this page."),
    ];
    const grant = () =>
      setGrant(grantee, level.value === ADMIN ? ALL : collection.value, LEVELS[level.value]);
    const title = `Grant access to ${Object.values(grantee)[0]}`;
    submitted(title, fields, "Grant", () => grant().then(refresh));
  }
  return button("Grant access", ask, "small");
}

/** @type {(grantee: Grantee, collection: string, permissions: object) => Promise<unknown>} */
function setGrant(grantee, collection, permissions) {
  const route = "username" in grantee ? "auth/permissions" : "auth/group-permissions";
  return post(route, { ...grantee, collection, ...permissions });
}

/** @param {Json} grant */
function levelOf({ collection, read, write, admin, propose }) {
  if (admin && collection === ALL) return ADMIN;
  if (admin || (write && (read || propose))) return "Read and write";
  return write ? "Write only" : propose ? "Propose" : "Read";
}
