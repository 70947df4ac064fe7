// The Edit, Move and Delete actions of the document page.

import { ApiError, get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { draftOf, followMoves, moveDrafts } from "../lib/drafts.js";
import { count } from "../lib/format.js";
import { go, href, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { submitted } from "./dialogs.js";
import { button, field, linkButton, notice, quiet, toast } from "./widgets.js";

export const PROPOSED = "Proposed. Nothing changes until a reviewer accepts it.";
const CHANGED = "Someone has changed this document since you opened it.";

/**
 * Returns the buttons for the page's heading, and the notices that go below it.
 * @param {Json} document @param {AbortSignal} signal
 * @returns {Promise<{buttons: Child, notices: Child}>}
 */
export async function documentActions(document, signal, { isPast = false } = {}) {
  const { collection, key, lang } = document;
  const address = { collection, key, lang };
  const access = !isPast && (await accessTo(address));
  if (!access) return { buttons: null, notices: null };
  await followMoves(document);
  return {
    buttons: [
      button("Move", () => move(document, access)),
      button("Delete", () => remove(document, access, signal)),
      linkButton("Edit", hrefOf("edit", address), "primary"),
    ],
    notices:
      draftOf(address).unsaved &&
      notice("warning", "You have unsaved changes to this document: choose Edit."),
  };
}

/**
 * Returns whether the user's changes to a document are written, proposed or refused.
 * @type {(address: Address) => Promise<"write" | "propose" | null>}
 */
export async function accessTo(address) {
  if (session.mayWrite(address.collection))
    return (await session.mayChange(address)) ? "write" : null;
  /** @type {string[]} */
  const granted = session.isReadOnly ? [] : (session.me?.mayPropose ?? []);
  return granted.includes(address.collection) || granted.includes("*") ? "propose" : null;
}

/** Builds an input that refuses a key with a blank folder or name. @param {string} value */
export function keyInput(value, { takesFolder = false } = {}) {
  const input = h("input", { value, required: true, placeholder: "folder/name.md" });
  const check = () => {
    const key = input.value.trim();
    const isBlank = !key || /(^|\/)(\s+\/|\s*\.md$)/.test(key);
    const lacksName = key.endsWith("/") && !takesFolder;
    input.setCustomValidity(
      isBlank ? "A name cannot be blank." : lacksName ? "Add a name after the folder." : "",
    );
  };
  input.addEventListener("input", check);
  check();
  return input;
}

/** @param {Json} document @param {string} access */
async function move(document, access) {
  const input = keyInput(document.key, { takesFolder: true });
  const detail = [
    field("New key", input),
    quiet("Links to it are updated. A key that ends in / is a folder to move it into."),
    access === "propose" && quiet("The move is proposed, and waits for a review."),
  ];
  const work = async () => {
    const newKey = input.value.trim();
    return newKey === document.key ? null : writeSeen("move", document, { newKey });
  };
  const moved = await submitted("Move this document", detail, "Move", work);
  if (!moved) return;
  if (moved.proposal) return showProposal();
  moveDrafts(document, moved);
  const relinked = moved.rewritten.length;
  const links = relinked ? [`Updated the links in ${count(relinked, "document")}`] : [];
  toast(["Moved", ...links, ...(moved.warnings ?? [])].join(". "));
  go(hrefOf("document", moved));
}

/** @param {Json} document @param {string} access @param {AbortSignal} signal */
async function remove(document, access, signal) {
  /** @type {{collections: Json[]}} */
  const { collections } = await get("stats", {}, signal);
  const folder = collections.find(({ name }) => name === document.collection)?.folder;
  const where = folder?.git ? "the git repository, in a new commit" : "the watched folder";
  const detail = [
    folder && h("p", {}, h("b", {}, `This also removes its file from ${where}.`)),
    h("p", {}, "It can be restored from its history."),
    access === "propose" && quiet("The deletion is proposed, and waits for a review."),
  ];
  const work = () => writeSeen("delete", document);
  const deleted = await submitted(`Delete ${document.key}?`, detail, "Delete", work, "danger");
  if (!deleted) return;
  if (deleted.proposal) return showProposal();
  toast(["Deleted", ...(deleted.warnings ?? [])].join(". "));
  go(hrefOf("history", deleted));
}

/**
 * Writes if the document is at the revision that the user knows of. If it is not, the error says
 * so, and the next attempt expects the new revision.
 * @type {(route: string, document: Json, fields?: object) => Promise<Json>}
 */
async function writeSeen(route, document, fields) {
  const { collection, key, lang, revision } = document;
  const address = { collection, key, lang };
  try {
    return await post(route, { ...address, ...fields, expectedRevision: revision });
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "conflict")) throw error;
    document.revision = (await post("get", { ...address, outline: true })).revision;
    if (document.revision === revision) throw error;
    throw new ApiError("conflict", `${CHANGED} Try again to ${route} it with their change.`);
  }
}

export function showProposal() {
  toast(PROPOSED);
  go(href("review"));
}
