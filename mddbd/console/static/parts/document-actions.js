// The Edit, Move and Delete actions of the document page.

import { post } from "../lib/api.js";
import { draftOf } from "../lib/drafts.js";
import { go, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { answered, confirmed } from "./dialogs.js";
import { button, linkButton, notice, toast } from "./widgets.js";

/**
 * Returns the buttons for the page's heading, and the notices that go below it.
 * @param {Json} document
 * @returns {Promise<{buttons: Child, notices: Child}>}
 */
export async function documentActions(document, { isPast = false } = {}) {
  const { collection, key, lang } = document;
  const address = { collection, key, lang };
  if (isPast || !(await session.mayChange(address))) return { buttons: null, notices: null };
  return {
    buttons: [
      button("Move", () => move(document)),
      button("Delete", () => remove(document)),
      linkButton("Edit", hrefOf("edit", address), "primary"),
    ],
    notices:
      draftOf(address).unsaved &&
      notice("warning", "You have unsaved changes to this document: choose Edit."),
  };
}

/** @param {Json} document */
async function move({ collection, key, lang, revision }) {
  const newKey = await answered("Move this document", "New key", key, "Move");
  if (!newKey || newKey === key) return;
  await post("move", { collection, key, lang, newKey, expectedRevision: revision });
  toast("Moved. The links to it still lead there.");
  go(hrefOf("document", { collection, key: newKey, lang }));
}

/** @param {Json} document */
async function remove({ collection, key, lang, revision }) {
  if (!(await confirmed(`Delete ${key}?`, "It can be restored from its history.", "Delete")))
    return;
  await post("delete", { collection, key, lang, expectedRevision: revision });
  go(hrefOf("history", { collection, key, lang }));
}
