// Link completion in the editor: a list of documents, attachments or headings below the caret.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { attempts, pause } from "../lib/timing.js";
import { messageOf } from "./widgets.js";

const DELAY = 80;
const MAX_TYPED = 200;
const OPEN_LINK = /\[\[(?<wiki>[^[\]|\n]*)$|\]\((?![a-z][\w+.-]*:|\/\/)(?<path>[^()<>"\n]*)$/i;
const EMBED_START = /!\[\[$|!\[[^[\]\n]*\]\($/;
const FENCE = /^[ \t>]*(?:[-*+] +|\d+[.)] +)?(`{3,}(?=[^`\n]*$)|~{3,})(.*)/gm;
/** The rest of a destination that is already closed, or continues with an anchor, alias or title. */
const REST = { wiki: /^[^[\]|#\n]*?(?=\]\]|\\?\||#)/, markdown: /^[^()[\]#\s]*(?=[)#]| ")/ };

/** @typedef {{destination: string, label: string, key?: string}} Completion */

/**
 * Wraps a textarea in an element that offers completions after `[[`, `](` and a link's `#`.
 * @type {(text: HTMLTextAreaElement, address: () => Address, signal: AbortSignal) => HTMLElement}
 */
export function linkCompletion(text, address, signal) {
  const attributes = { id: "completions", role: "listbox", "aria-label": "Links", hidden: true };
  const list = h("ul", { ...attributes, class: "completions plain", tabindex: 0 });
  const nextAttempt = attempts(signal);
  /** @type {Completion[]} */
  let completions = [];
  let [active, start, isStale] = [0, 0, false];
  /** A choice that was made while the list was out of date, and waits for the new one. */
  let acceptsNext = false;

  function openLink() {
    const { value, selectionStart: caret, selectionEnd } = text;
    const found = value.slice(Math.max(0, caret - MAX_TYPED), caret).match(OPEN_LINK)?.groups;
    if (!found || caret !== selectionEnd) return null;
    const typed = found.wiki ?? found.path;
    /** @type {"wiki" | "markdown"} */
    const syntax = found.wiki === undefined ? "markdown" : "wiki";
    const start = caret - typed.length;
    if (isInCode(value, start)) return null;
    const embed = EMBED_START.test(value.slice(Math.max(0, start - MAX_TYPED), start));
    return { typed, syntax, start, embed };
  }

  function close() {
    nextAttempt();
    list.hidden = true;
    text.removeAttribute("aria-activedescendant");
  }

  async function suggest() {
    const link = openLink();
    acceptsNext = false;
    if (!link) return close();
    const attempt = nextAttempt();
    isStale = true;
    await pause(DELAY, attempt);
    try {
      const { typed: q, syntax, embed } = link;
      ({ completions } = await get("complete-link", { ...address(), q, syntax, embed }, attempt));
    } catch (error) {
      if (messageOf(error)) close();
      return;
    }
    [start, isStale] = [link.start, false];
    if (!completions.length) close();
    else if (acceptsNext) accept(0);
    else show();
  }

  function show() {
    const options = completions.map(({ label, key, destination }, index) =>
      h(
        "li",
        { role: "option", id: `completion-${index}`, onclick: () => accept(index) },
        h("span", {}, label),
        h("small", {}, key ?? destination),
      ),
    );
    fill(list, options).hidden = false;
    const { left, top, height } = offsetOf(text, start);
    const y = top - text.scrollTop;
    const room = Math.min(text.clientHeight, innerHeight - text.getBoundingClientRect().top) - y;
    const isAbove = room - height < list.offsetHeight && y > list.offsetHeight;
    list.style.top = `${isAbove ? y - list.offsetHeight : y + height}px`;
    list.style.setProperty("--caret", `${left}px`);
    activate(0);
  }

  /** @param {number} index */
  function activate(index) {
    active = (index + completions.length) % completions.length;
    [...list.children].forEach((option, at) => (option.ariaSelected = String(at === active)));
    list.children[active].scrollIntoView({ block: "nearest" });
    text.setAttribute("aria-activedescendant", list.children[active].id);
  }

  /** @param {number} index */
  function accept(index) {
    const link = openLink();
    if (!link) return close();
    const caret = text.selectionStart;
    const rest = text.value.slice(caret, caret + MAX_TYPED).match(REST[link.syntax])?.[0];
    const closing = rest !== undefined ? "" : link.syntax === "wiki" ? "]]" : ")";
    text.setSelectionRange(link.start, caret + (rest?.length ?? 0));
    // Unlike setRangeText, this keeps the textarea's undo history.
    document.execCommand("insertText", false, completions[index].destination + closing);
    close();
  }

  text.setAttribute("aria-autocomplete", "list");
  text.setAttribute("aria-controls", list.id);
  text.addEventListener("input", suggest);
  for (const name of ["blur", "click", "wheel"]) text.addEventListener(name, close);
  list.onmousedown = (event) => event.preventDefault(); // The textarea keeps the focus.
  text.addEventListener("keydown", (event) => {
    const { key } = event;
    if (event.isComposing) return;
    if (/^(Escape|Home|End|Page|Arrow(Left|Right))/.test(key)) return close();
    if (list.hidden) return key.startsWith("Arrow") && close();
    if (key === "ArrowDown" || key === "ArrowUp") activate(active + (key === "ArrowUp" ? -1 : 1));
    else if (key !== "Enter" && key !== "Tab") return;
    else if (isStale) acceptsNext = true;
    else accept(active);
    event.preventDefault();
  });
  return h("div", { class: "completing" }, text, list);
}

/**
 * Returns whether a place is in a code fence or a code span, which need not be closed yet.
 * @type {(text: string, index: number) => boolean}
 */
function isInCode(text, index) {
  const above = text.slice(0, text.lastIndexOf("\n", index - 1) + 1);
  let fence = "";
  for (const [, marks, rest] of above.matchAll(FENCE)) {
    if (!fence) fence = marks;
    else if (marks.startsWith(fence) && !rest.trim()) fence = "";
  }
  let span = "";
  for (const [marks] of text.slice(above.length, index).matchAll(/(?<!\\)`+/g)) {
    if (!span) span = marks;
    else if (marks === span) span = "";
  }
  return Boolean(fence || span);
}

/**
 * Measures where a character is in a textarea's content, in a hidden copy with the same layout.
 * @type {(text: HTMLTextAreaElement, index: number) => {left: number, top: number, height: number}}
 */
export function offsetOf(text, index) {
  const marker = h("span", {}, "\u200b");
  const mirror = h("div", { class: "mirror" }, text.value.slice(0, index), marker);
  const { font, padding, lineHeight } = getComputedStyle(text);
  Object.assign(mirror.style, { font, padding, width: `${text.clientWidth}px` });
  text.after(mirror);
  const offset = { left: marker.offsetLeft, top: marker.offsetTop, height: parseFloat(lineHeight) };
  mirror.remove();
  return offset;
}
