// What the user left on each entry of the browser's history: the scroll position, the focus, open
// folders and loaded pages. Back, Forward and a reload restore it, in every view.

import { byId } from "./dom.js";

const STORAGE_KEY = "mddbd.views";
const MAX_ENTRIES = 100;
const LATE_RENDERING_MILLISECONDS = 15_000;
const BLOCKS = "p, li, tr, pre, summary, h1, h2, h3, h4, h5, h6";
const LEAF_BLOCKS = `:is(${BLOCKS}):not(:has(${BLOCKS}), aside *)`;

/**
 * Elements are recorded by name (see `byName`), since a view builds new ones each time.
 * @typedef {object} ViewState
 * @property {Record<string, number>} pages How many pages each list has loaded.
 * @property {string} [title]
 * @property {number} [scrollY]
 * @property {[string, number]} [anchor] The first block in view, and its distance from the top.
 * @property {[string, boolean][]} [details] Whether each `details` element is open.
 * @property {string} [focus]
 */

/** @type {Map<string, ViewState>} */
const states = new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]"));
/** @type {ViewState} */
let current = { pages: {} };
/** The title of the view on screen, or null while the next one loads. @type {string | null} */
let shownTitle = null;
let wasRestored = false;

history.scrollRestoration = "manual";
addEventListener("pagehide", () => {
  saveViewState();
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...states]));
});

/** Whether the view has been put back where the user left it, and so should not scroll itself. */
export const isRestored = () => wasRestored;

/** @param {string} list */
export const pagesLoaded = (list) => current.pages[`${location.hash} ${list}`] ?? 1;

/** @param {string} list @param {number} pages */
export function setPagesLoaded(list, pages) {
  current.pages[`${location.hash} ${list}`] = pages;
}

/** Saves the state of the view on screen, and switches to the browser's current history entry. */
export function leaveView() {
  saveViewState();
  shownTitle = null;
  loadEntry();
}

/** Adds a history entry for another place in the view on screen. @param {string} address */
export function pushEntry(address) {
  saveViewState();
  history.pushState(null, "", address);
  loadEntry();
}

/**
 * Restores a view that has just been shown, and again as its late parts arrive.
 * @param {string} title @param {AbortSignal} signal
 */
export function restoreView(title, signal) {
  shownTitle = title;
  wasRestored = current.title === title;
  if (!wasRestored) return; // It is new, or another page was in its place, such as an error.
  const { scrollY: top = 0, anchor, details, focus } = current;
  const unseen = new Map(details);
  const done = AbortSignal.any([signal, AbortSignal.timeout(LATE_RENDERING_MILLISECONDS)]);
  let [isUserActive, restoredY, restoredHeight] = [false, 0, 0];
  const height = () => document.documentElement.scrollHeight;

  function restore() {
    for (const [name, element] of unseen.size ? byName("details") : []) {
      if (unseen.has(name)) element.toggleAttribute("open", unseen.get(name));
      unseen.delete(name);
    }
    if (isUserActive) return;
    if (focus) byName("a").get(focus)?.focus({ preventScroll: true });
    const block = anchor && byName(LEAF_BLOCKS).get(anchor[0]);
    scrollTo(0, block ? scrollY + block.getBoundingClientRect().top - anchor[1] : top);
    [restoredY, restoredHeight] = [scrollY, height()];
  }

  for (const name of ["wheel", "keydown", "pointerdown"]) {
    addEventListener(name, () => (isUserActive = true), { signal: done, passive: true });
  }
  const onScroll = () => (isUserActive ||= scrollY !== restoredY && height() === restoredHeight);
  addEventListener("scroll", onScroll, { signal: done });
  const observer = new ResizeObserver(restore);
  observer.observe(byId("view"));
  done.addEventListener("abort", () => observer.disconnect());
  restore();
}

function loadEntry() {
  if (!history.state?.id) history.replaceState({ id: `${Date.now()}-${Math.random()}` }, "");
  const { id } = history.state;
  wasRestored = false;
  current = states.get(id) ?? { pages: {} };
  states.delete(id);
  states.set(id, current);
  for (const oldest of [...states.keys()].slice(0, -MAX_ENTRIES)) states.delete(oldest);
}

function saveViewState() {
  if (shownTitle === null) return;
  const barBottom = Math.max(0, byId("bar").getBoundingClientRect().bottom);
  const isInView = (/** @type {Element} */ block) =>
    block.getBoundingClientRect().bottom > barBottom && block.checkVisibility();
  const first = scrollY ? [...byName(LEAF_BLOCKS)].find(([, block]) => isInView(block)) : undefined;
  current.title = shownTitle;
  current.scrollY = scrollY;
  current.anchor = first && [first[0], first[1].getBoundingClientRect().top];
  current.details = [...byName("details")].map(([name, each]) => [name, each.hasAttribute("open")]);
  current.focus = [...byName("a")].find(([, link]) => link === document.activeElement)?.[0];
}

/**
 * Names the view's elements by their `data-key`, target or first words, and numbers the repeats.
 * @param {string} selector
 */
function byName(selector) {
  /** @type {Map<string, HTMLElement>} */
  const named = new Map();
  /** @type {Map<string | undefined, number>} */
  const repeats = new Map();
  for (const element of byId("view").querySelectorAll(selector)) {
    if (!(element instanceof HTMLElement)) continue;
    const label = element instanceof HTMLDetailsElement ? element.firstElementChild : element;
    const name =
      element.dataset.key ?? element.getAttribute("href") ?? label?.textContent?.slice(0, 60);
    repeats.set(name, (repeats.get(name) ?? 0) + 1);
    named.set(`${repeats.get(name)} ${name}`, element);
  }
  return named;
}
