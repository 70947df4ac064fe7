// The editor for a new or existing document, with a live preview.

import { ApiError, post, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { draftOf } from "../lib/drafts.js";
import { addressIn, go, href, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { attempts, pause } from "../lib/timing.js";
import { conflictView } from "../parts/conflict.js";
import { answered, confirmed } from "../parts/dialogs.js";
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
const ENDS_IN_A_NAME = { pattern: ".*[^\\/]", title: "Add a name after the folder." };
const TOO_LONG = "This text is too long for the browser to keep: save it before you close the tab.";

/** @type {View} */
export async function editorView(params, signal) {
  const asked = addressIn(params);
  const { collection } = asked;
  if (!(await session.mayChange(asked))) {
    throw new ApiError("forbidden", "The documents of this collection cannot be changed here.");
  }
  const isNew = !asked.key;
  const stored = isNew ? null : await currentOrNull(asked);
  const address = { ...asked, lang: stored?.lang ?? asked.lang };
  let draft = draftOf(address);
  const { unsaved } = draft;
  if (!isNew && !stored && !unsaved)
    throw new ApiError("not_found", `There is no document ${asked.key}.`);

  const original = stored?.contentMd ?? "";
  let base = unsaved?.revision ?? stored?.revision ?? 0;
  const key = h("input", { required: true, placeholder: "folder/name.md", ...ENDS_IN_A_NAME });
  key.value = unsaved?.key ?? params.get("prefix") ?? "";
  const text = h("textarea", { class: "source", "aria-label": "Markdown", spellcheck: "false" });
  text.value = unsaved?.text ?? original;
  const preview = h("section", { class: "card preview", "aria-label": "Preview", tabindex: 0 });
  const message = h(
    "div",
    {},
    unsaved && notice("info", "This is the text that you had not saved."),
  );
  const warning = h("div");
  const showPreview = previewing(text, preview, signal);
  const target = () => (isNew ? { ...address, key: key.value } : address);
  const isChanged = () => text.value !== withLineFeeds(original);
  let isOnlyInThePage = false;

  function onInput() {
    if (!isChanged()) draft.drop();
    isOnlyInThePage =
      isChanged() && !draft.keep({ text: text.value, revision: base, key: key.value });
    fill(warning, isOnlyInThePage && notice("warning", TOO_LONG));
    showPreview(PREVIEW_DELAY);
  }

  /** @param {Address} to @param {number} expectedRevision */
  async function save(to, expectedRevision) {
    const contentMd = isChanged() ? withLineEndsOf(original, text.value) : original;
    const typed = text.value;
    try {
      const request = { ...to, contentMd, expectedRevision };
      const saved = await (
        expectedRevision ? send("PATCH", "update", request) : post("add", request)
      ).catch((error) => meet(error, to, contentMd));
      if (saved) finish(saved, typed);
    } catch (error) {
      const kept = isOnlyInThePage
        ? "Your text is still here."
        : "Your text is still here, and kept in this browser.";
      fill(
        message,
        notice("error", h("p", {}, `Not saved: ${messageOf(error)}`), h("p", {}, kept)),
      );
    }
  }

  /**
   * Handles a save conflict. Returns the document if it has this text: only the response was lost.
   * @param {unknown} error @param {Address} to @param {string} contentMd
   */
  async function meet(error, to, contentMd) {
    if (!(error instanceof ApiError && ["conflict", "not_found"].includes(error.code))) throw error;
    const theirs = await currentOrNull(to);
    if (theirs?.contentMd === contentMd) return theirs;
    if (theirs ? theirs.revision === base : isNew) throw error;
    const overwrite = () => save(to, theirs?.revision ?? 0);
    const copy = async () => {
      const name = await answered(
        "Save a copy",
        "Key",
        to.key.replace(/(\.\w+)?$/, " (copy)$1"),
        "Save",
      );
      if (name) await save({ ...to, key: name }, 0);
    };
    const begunWith = to.key === address.key ? base : 0;
    const conflict = await conflictView(to, begunWith, theirs, { overwrite, copy });
    fill(message, conflict);
    conflict.tabIndex = -1;
    conflict.focus();
    return null;
  }

  /** @param {Json} saved @param {string} typed The editor's text when the save was sent. */
  function finish(saved, typed) {
    draft.drop();
    // The user can keep typing until the next view is shown.
    [draft, base] = [draftOf(saved, { resumes: false }), saved.revision];
    const hasMore = text.value !== typed;
    if (hasMore) draft.keep({ text: text.value, revision: base, key: saved.key });
    toast(["Saved", ...(saved.warnings ?? [])].join(". "));
    if (!signal.aborted) go(hrefOf(hasMore ? "edit" : "document", saved));
  }

  async function cancel() {
    if (
      isChanged() &&
      !(await confirmed("Discard your changes?", "They cannot be restored.", "Discard"))
    )
      return;
    draft.drop();
    go(stored ? hrefOf("document", address) : href("collection", { collection }));
  }

  const title = isNew ? "New document" : `Edit ${stored?.title ?? asked.key}`;
  const form = h(
    "form",
    { class: "page wide stack", onsubmit: acting(() => save(target(), base)) },
    breadcrumbs(address),
    heading(title, button("Cancel", cancel), submit("Save")),
    message,
    warning,
    isNew && field("Key", key),
    h("div", { class: "halves editor" }, text, preview),
  );
  key.oninput = text.oninput = onInput;
  form.onkeydown = (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const onShown = () => {
    showPreview(0);
    text.setSelectionRange(0, 0);
    (isNew ? key : text).focus();
  };
  return { title, node: form, onShown };
}

/** @param {HTMLTextAreaElement} text @param {HTMLElement} preview @param {AbortSignal} signal */
function previewing(text, preview, signal) {
  const nextAttempt = attempts(signal);
  const follow = () => {
    const share = text.scrollTop / (text.scrollHeight - text.clientHeight || 1);
    preview.scrollTop = share * (preview.scrollHeight - preview.clientHeight);
  };
  text.onscroll = follow;
  return async (/** @type {number} */ delay) => {
    const attempt = nextAttempt();
    await pause(delay, attempt);
    try {
      fill(preview, (await rendered(text.value, () => null, attempt)).body);
      follow();
    } catch (error) {
      const message = messageOf(error);
      if (message) fill(preview, quiet(`No preview. ${message}`));
    }
  };
}

/** @param {Address} address */
function currentOrNull(address) {
  return post("get", address).catch((error) => {
    if (error instanceof ApiError && error.code === "not_found") return null;
    throw error;
  });
}

/** Normalizes line endings as a textarea does. @param {string} text */
const withLineFeeds = (text) => text.replace(/\r\n?/g, "\n");

/** Restores the original line endings, so that a CRLF file does not change on every line. */
function withLineEndsOf(/** @type {string} */ original, /** @type {string} */ text) {
  const isFromWindows = 2 * original.split("\r\n").length > original.split("\n").length + 1;
  return isFromWindows ? text.replaceAll("\n", "\r\n") : text;
}
