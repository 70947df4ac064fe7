// Small widgets that the views share.

import { ApiError } from "../lib/api.js";
import { append, byId, h } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { pagesLoaded, setPagesLoaded } from "../lib/view-state.js";

const TOAST_MILLISECONDS = 5000;

/** @type {(kind: "error" | "warning" | "info", ...content: Child[]) => HTMLElement} */
export function notice(kind, ...content) {
  return h("div", { class: `notice ${kind}`, role: kind === "error" ? "alert" : null }, content);
}

/** @type {(text: string, kind?: string) => HTMLElement} */
export const badge = (text, kind = "") => h("span", { class: `badge ${kind}` }, text);

/** @type {(...content: Child[]) => HTMLElement} */
export const quiet = (...content) => h("p", { class: "quiet" }, content);

/** @type {(text: string, kind?: string) => void} */
export function toast(text, kind = "") {
  const element = h("div", { class: `toast ${kind}` }, text);
  byId("toasts").append(element);
  setTimeout(() => element.remove(), TOAST_MILLISECONDS * (kind ? 2 : 1));
}

/** Returns an error's message for the user, or null if aborted. Other errors are bugs: rethrown. */
export function messageOf(/** @type {unknown} */ error) {
  if (error instanceof ApiError) return error.message;
  if (error instanceof DOMException && error.name === "AbortError") return null;
  throw error;
}

/**
 * Wraps a listener to show progress and ignore repeats while it runs, and to report a failure.
 * @type {(work: () => unknown) => (event: Event) => Promise<void>}
 */
export function acting(work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    const trigger = event instanceof SubmitEvent ? event.submitter : event.currentTarget;
    if (trigger instanceof HTMLButtonElement) trigger.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      const message = messageOf(error);
      if (message) toast(message, "error");
    } finally {
      isBusy = false;
      if (trigger instanceof HTMLButtonElement) trigger.ariaBusy = null;
    }
  };
}

/** @type {(label: string, work: () => unknown, kind?: string) => HTMLButtonElement} */
export function button(label, work, kind = "") {
  return h("button", { type: "button", class: `button ${kind}`, onclick: acting(work) }, label);
}

/** @type {(label: string, address: string, kind?: string) => HTMLElement} */
export const linkButton = (label, address, kind = "") =>
  h("a", { class: `button ${kind}`, href: address }, label);

/** @param {string} label */
export const submit = (label) => h("button", { class: "button primary" }, label);

/** @type {(label: Child, control: Node, help?: string) => HTMLElement} */
export function field(label, control, help) {
  const parts = [h("span", {}, label), control, help && h("small", { class: "quiet" }, help)];
  return h("label", { class: "field" }, parts);
}

/**
 * Builds a group of radio buttons.
 * @type {(label: string, options: string[][], chosen: string, onChange: (value: string) => void) => HTMLElement}
 */
export function choice(label, options, chosen, onChange) {
  const buttons = options.map(([value, text]) => {
    const onchange = () => onChange(value);
    const input = h("input", { type: "radio", name: label, checked: value === chosen, onchange });
    return h("label", {}, input, h("span", {}, text));
  });
  return h("div", { class: "choice", role: "radiogroup", "aria-label": label }, buttons);
}

/** @type {(names: string[], chosen: string, onChange: (name: string) => void) => HTMLElement} */
export function collectionChoice(names, chosen, onChange) {
  const options = [...new Set(["", ...names, chosen])].map((name) =>
    h("option", { value: name, selected: name === chosen }, name || "All collections"),
  );
  const select = h("select", { "aria-label": "Collection" }, options);
  select.onchange = () => onChange(select.value);
  return select;
}

/** @type {(title: Child, ...actions: Child[]) => HTMLElement} */
export function heading(title, ...actions) {
  return h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "row" }, actions));
}

/** @type {(title: string, ...content: Child[]) => HTMLElement} */
export const card = (title, ...content) =>
  h("section", { class: "card stack" }, h("h2", {}, title), content);

/** @type {(label: string, columns: string[], rows: Child[][]) => HTMLElement} */
export function table(label, columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map((name) => h("th", { scope: "col" }, name)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    ),
  );
  const whole = h("table", {}, h("thead", {}, head), h("tbody", {}, body));
  return h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, whole);
}

/** @type {(pairs: [string, Child][]) => HTMLElement} */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value || value === 0);
  const rows = shown.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "facts" }, rows);
}

/** Shows text with a copy button. @param {string} text */
export function snippet(text) {
  const block = h("pre", { tabindex: 0 }, text);
  return h("div", { class: "snippet" }, block, copyButton(block));
}

/** Builds a button that copies an element's text. @param {Element} block */
export function copyButton(block) {
  const copy = async () => {
    getSelection()?.selectAllChildren(block);
    // Only pages over TLS or on loopback may use the clipboard.
    const isCopied = await navigator.clipboard?.writeText(block.textContent ?? "").then(
      () => true,
      () => false,
    );
    toast(isCopied ? "Copied" : "Selected: now copy it");
  };
  return button("Copy", copy, "small");
}

/** Builds breadcrumbs to the collection and to each folder of the key. @param {Address} address */
export function breadcrumbs({ collection, key }) {
  const trail = h("nav", { class: "breadcrumbs", "aria-label": "Folders" });
  append(trail, h("a", { href: href("collection", { collection }) }, collection));
  let prefix = "";
  for (const part of key.match(/[^/]*\/|[^/]+/g) ?? []) {
    prefix += part;
    const folder = h(
      "a",
      { href: href("collection", { collection, prefix }) },
      part.slice(0, -1) || "/",
    );
    append(trail, [
      h("span", { "aria-hidden": "true" }, "/"),
      part.endsWith("/") ? folder : h("span", {}, part),
    ]);
  }
  return trail;
}

/**
 * Paginates a list, with a button that loads the next page. After Back it loads as many as it had.
 * @param {HTMLElement} list
 * @param {() => Promise<{items: Child[], hasMore: boolean}>} nextPage
 */
export async function paged(list, nextPage) {
  const name = list.dataset.key ?? list.className;
  let pages = 0;

  /** @param {number} wanted */
  async function loadUpTo(wanted) {
    let hasMore = true;
    for (; hasMore && pages < wanted; pages++) {
      const page = await nextPage();
      append(list, page.items);
      hasMore = page.hasMore;
    }
    if (!hasMore) return;
    const showMore = async () => {
      await loadUpTo(pages + 1);
      if (list.isConnected) setPagesLoaded(name, pages);
      const first = more.nextElementSibling?.querySelector("a, summary");
      if (first instanceof HTMLElement) first.focus();
      more.remove();
    };
    const more = h("li", { class: "more" }, button("Show more", showMore, "small"));
    list.append(more);
  }

  await loadUpTo(pagesLoaded(name));
  return list;
}
