// The editor for a new or existing document, with a live preview.

import { ApiError, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { draftOf, locate, moveDrafts, sendMerge } from "../lib/drafts.js";
import { fromEditable, toEditable } from "../lib/line-ends.js";
import { addressIn, go, href, hrefOf, note } from "../lib/routes.js";
import { attempts, pause } from "../lib/timing.js";
import { conflictResolver } from "../parts/conflict.js";
import { confirmed, submitted } from "../parts/dialogs.js";
import { accessTo, keyInput, PROPOSED, showProposal } from "../parts/document-actions.js";
import { linkCompletion, offsetOf } from "../parts/link-completion.js";
import { rendered } from "../parts/markdown.js";
import {
  acting,
  breadcrumbs,
  button,
  field,
  heading,
  messageOf,
  notice,
  quiet,
  submit,
  toast,
} from "../parts/widgets.js";

const PREVIEW_DELAY = 200;
const SLOW_SAVE = 8000;
const SAVE_ATTEMPTS = 5;
const RETRY_DELAY = 700;
const TOO_LONG = "This text is too long for the browser to keep: save it before you close the tab.";
const FOR_REVIEW = "Save makes a proposal: the document changes when a reviewer accepts it.";

/** @type {View} */
export async function editorView(params, signal) {
  const asked = addressIn(params);
  const { collection } = asked;
  const access = await accessTo(asked);
  if (!access) {
    throw new ApiError("forbidden", "The documents of this collection cannot be changed here.");
  }
  const isNew = !asked.key;
  const { address, stored } = isNew ? { address: asked, stored: null } : await find(asked);
  let draft = draftOf(address);
  const { unsaved } = draft;
  if (!isNew && !stored && !unsaved)
    throw new ApiError("not_found", `There is no document ${asked.key}.`);
  if (address.key !== asked.key && !signal.aborted) note(hrefOf("edit", address));

  /** What the text was edited from. @type {{revision: number, base?: string, isBaseStored?: boolean}} */
  let { revision, base, isBaseStored } = unsaved ?? {
    revision: stored?.revision ?? 0,
    base: stored?.contentMd ?? "",
    isBaseStored: access === "write",
  };
  /** The text whose line ends the textarea's lines have. */
  let loaded = unsaved?.text ?? base ?? "";
  const key = keyInput(unsaved?.key ?? params.get("prefix") ?? "");
  const text = h("textarea", { class: "source", "aria-label": "Markdown", spellcheck: "false" });
  text.value = toEditable(loaded);
  const preview = h("section", { class: "card preview", "aria-label": "Preview", tabindex: 0 });
  const moved = address.key !== asked.key && ` The document was moved here from ${asked.key}.`;
  const message = h(
    "div",
    { tabindex: -1, class: "message" },
    unsaved && notice("info", h("p", {}, "This is the text that you had not saved.", moved)),
  );
  const [warning, progress] = [h("div"), h("span", { class: "saving", role: "status" })];
  const target = () => (isNew ? { ...address, key: key.value.trim() } : address);
  const showPreview = previewing(text, preview, target, signal);
  const edit = () => ({
    text: fromEditable(text.value, loaded),
    revision,
    base,
    isBaseStored,
    key: key.value,
  });
  const resolve = conflictResolver();
  let isOnlyInThePage = false;

  function onInput() {
    const edited = edit();
    if (edited.text === base) draft.drop();
    isOnlyInThePage = edited.text !== base && !draft.keep(edited);
    fill(warning, isOnlyInThePage && notice("warning", TOO_LONG));
    showPreview(PREVIEW_DELAY);
  }

  /** @param {Child} content */
  function tell(content) {
    fill(message, content).focus();
  }

  /** Shows the progress of a save, and its failure. @param {() => Promise<void>} work */
  async function saving(work) {
    const show = (/** @type {string} */ label) =>
      fill(progress, h("progress", { "aria-label": "Saving" }), label);
    show("Saving…");
    const timer = setTimeout(show, SLOW_SAVE, "Still saving: the server has not answered.");
    try {
      await work();
    } catch (error) {
      const kept = `Your text is still here${isOnlyInThePage ? "" : ", and kept in this browser"}.`;
      tell(notice("error", h("p", {}, `Not saved: ${messageOf(error)}`), h("p", {}, kept)));
    } finally {
      clearTimeout(timer);
      fill(progress);
    }
  }

  /** Stores the text as a new document. @param {Address} to */
  async function create(to) {
    const contentMd = edit().text;
    const saved = await post("add", { ...to, contentMd, expectedRevision: 0 }).catch(
      async (error) => {
        const existing = hasCode(error, "conflict") && (await currentOrNull(to));
        if (!existing) throw error;
        if (existing.contentMd === contentMd) return existing; // Only the response was lost.
        throw new ApiError("conflict", "A document has this key already: choose another.");
      },
    );
    finish(saved, contentMd);
  }

  /** Saves the text, which the server merges with any other changes. */
  async function update() {
    for (let attempt = 1; ; attempt++) {
      const sent = edit();
      if (sent.text === base && stored) return finish({ ...address, revision }, sent.text, true);
      try {
        return finish(await sendMerge("PATCH", "update", address, sent), sent.text);
      } catch (error) {
        if (hasCode(error, "not_found")) return tell(deletedNotice());
        if (!hasCode(error, "conflict") || attempt === SAVE_ATTEMPTS) throw error;
      }
      const merge = await sendMerge("POST", "merge-preview", address, sent);
      if (merge.pieces.every((/** @type {unknown} */ piece) => typeof piece === "string")) {
        await pause(RETRY_DELAY, signal); // The file has changed, and the watcher is yet to read it.
      } else if (edit().text === sent.text) {
        const resolved = resolve(merge);
        if (typeof resolved !== "string") return tell(resolved);
        rebase(merge, resolved);
      }
    }
  }

  /** Continues with a text that includes the current revision. @type {(merge: Json, merged: string) => void} */
  function rebase(merge, merged) {
    draft.drop();
    [address.key, revision, base] = [merge.key, merge.revision, merge.currentContentMd];
    isBaseStored = access === "write";
    draft = draftOf(address, { resumes: false });
    text.value = toEditable((loaded = merged));
    if (!signal.aborted) note(hrefOf("edit", address));
    fill(message);
    onInput();
  }

  function deletedNotice() {
    const restore = async () => {
      // A restore brings back the meta, and the changes that others made before the deletion.
      const isRestored = await post("revisions/restore", { ...address, expectedRevision: 0 }).catch(
        (error) => (hasCode(error, "not_found") ? false : Promise.reject(error)),
      );
      await (isRestored ? update() : create(address));
    };
    const copy = () => {
      const name = keyInput(address.key.replace(/(\.\w+)?$/, " (copy)$1"));
      const work = () => create({ ...address, key: name.value.trim() });
      return submitted("Save a copy", field("Key", name), "Save", work);
    };
    return notice(
      "warning",
      h("p", {}, "Not saved: someone has deleted this document. Your text is still here."),
      h(
        "div",
        { class: "row" },
        button("Restore it with my changes", () => saving(restore)),
        button("Save mine as a copy", copy),
      ),
    );
  }

  /** @type {(saved: Json, sent: string, isUnchanged?: boolean) => void} */
  function finish(saved, sent, isUnchanged = false) {
    draft.drop();
    // The user can keep typing until the next view is shown.
    [draft, revision, base] = [draftOf(saved, { resumes: false }), saved.revision, sent];
    isBaseStored = access === "write" && !saved.merged;
    const hasMore = edit().text !== sent;
    if (hasMore) draft.keep(edit());
    if (saved.proposal && !hasMore && !signal.aborted) return showProposal();
    const outcome = [
      isUnchanged ? "No changes to save" : "Saved",
      saved.merged && ", and merged with someone else's changes",
      !isNew && saved.key !== address.key && `. It is now at ${saved.key}`,
      ...(saved.warnings ?? []).map((/** @type {string} */ warning) => `. ${warning}`),
    ];
    toast(saved.proposal ? PROPOSED : outcome.filter(Boolean).join(""));
    if (!signal.aborted) go(hrefOf(hasMore ? "edit" : "document", saved));
  }

  async function cancel() {
    if (
      edit().text !== base &&
      !(await confirmed("Discard your changes?", "They cannot be restored.", "Discard"))
    )
      return;
    draft.drop();
    go(stored ? hrefOf("document", address) : href("collection", { collection }));
  }

  const title = isNew ? "New document" : `Edit ${stored?.title ?? address.key}`;
  const save = () => saving(isNew ? () => create(target()) : update);
  const form = h(
    "form",
    { class: "page wide stack editing", onsubmit: acting(save) },
    breadcrumbs(address),
    heading(title, progress, button("Cancel", cancel), submit("Save")),
    access === "propose" && notice("info", FOR_REVIEW),
    message,
    warning,
    isNew && field("Key", key),
    h("div", { class: "halves editor" }, linkCompletion(text, target, signal), preview),
  );
  key.oninput = text.oninput = onInput;
  key.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (key.reportValidity()) text.focus();
  };
  form.onkeydown = (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const onShown = () => {
    showPreview(0);
    goToLine(text, Number(params.get("line")) || 1);
    (isNew ? key : text).focus();
  };
  return { title, node: form, onShown };
}

/** Loads the document to edit. If it has a draft, that is followed through any moves. */
async function find(/** @type {Address} */ asked) {
  const stored = await currentOrNull(asked);
  const address = { ...asked, lang: stored?.lang ?? asked.lang };
  const { unsaved } = draftOf(address);
  const now = unsaved && unsaved.revision !== stored?.revision && (await locate(address, unsaved));
  if (!now || now.key === address.key) return { address, stored };
  moveDrafts(address, now);
  return { address: now, stored: await currentOrNull(now) };
}

/** @param {HTMLTextAreaElement} text @param {number} line */
function goToLine(text, line) {
  const above = text.value.split("\n", Math.max(line - 1, 0));
  const start = above.reduce((length, { length: more }) => length + more + 1, 0);
  text.setSelectionRange(start, start);
  text.scrollTop = start && offsetOf(text, start).top - text.clientHeight / 3;
}

/** @type {(text: HTMLTextAreaElement, preview: HTMLElement, address: () => Address, signal: AbortSignal) => (delay: number) => Promise<void>} */
function previewing(text, preview, address, signal) {
  const nextAttempt = attempts(signal);
  const follow = () => {
    const share = text.scrollTop / (text.scrollHeight - text.clientHeight || 1);
    preview.scrollTop = share * (preview.scrollHeight - preview.clientHeight);
  };
  text.onscroll = follow;
  return async (delay) => {
    const attempt = nextAttempt();
    await pause(delay, attempt);
    try {
      fill(preview, (await rendered(text.value, address(), attempt)).body);
      follow();
    } catch (error) {
      const message = messageOf(error);
      if (message) fill(preview, quiet(`No preview. ${message}`));
    }
  };
}

/** @type {(error: unknown, code: string) => boolean} */
const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** @param {Address} address */
function currentOrNull(address) {
  return post("get", address).catch((error) => {
    if (hasCode(error, "not_found")) return null;
    throw error;
  });
}
