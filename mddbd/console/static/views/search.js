// The search page, which searches as the user types.

import { ApiError, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { href, note } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { attempts, pause } from "../lib/timing.js";
import { facetsView, foldersView } from "../parts/facets.js";
import { marked } from "../parts/hits.js";
import { icon } from "../parts/icons.js";
import { isByPattern, pagesOf } from "../parts/searches.js";
import {
  button,
  choice,
  collectionChoice,
  messageOf,
  notice,
  paged,
  quiet,
} from "../parts/widgets.js";
import { welcome } from "./welcome.js";

const MODES = [
  ["", "Keyword"],
  ["hybrid", "Hybrid"],
  ["exact", "Exact"],
  ["regex", "Regex"],
];

/** @typedef {{q: string, collection: string, prefix: string, mode: string, matchCase: boolean, filter: string[]}} State */

/** @type {View} */
export async function searchView(params, signal) {
  /** @type {{collections: Json[]}} */
  const { collections } = await get("collections", {}, signal);
  const total = collections.reduce((sum, { documentCount }) => sum + documentCount, 0);
  if (!total) return welcome(collections, signal);
  const modes = MODES.filter(([mode]) => mode !== "hybrid" || session.config.vectorConfig);
  /** @type {State} */
  const state = {
    q: params.get("q") ?? "",
    collection: params.get("collection") ?? "",
    prefix: params.get("prefix") ?? "",
    mode: modes.find(([mode]) => mode === params.get("mode"))?.[0] ?? "",
    matchCase: params.has("matchCase"),
    filter: params.getAll("filter"),
  };
  const box = h("input", { id: "query", type: "search", value: state.q, autocomplete: "off" });
  box.ariaLabel = box.placeholder = `Search ${count(total, "document")}`;
  const caseBox = h("input", { type: "checkbox", checked: state.matchCase });
  caseBox.onchange = () => search({ matchCase: caseBox.checked });
  const matchCase = h("label", { class: "check" }, caseBox, "Match case");
  const names = collections.map(({ name }) => name);
  const chooser = collectionChoice(names, state.collection, (collection) =>
    search({ collection, prefix: "", filter: [] }),
  );
  const summary = h("div", { class: "stack", role: "status" });
  const [results, facets] = [h("div"), h("aside", { class: "facets", "aria-label": "Filters" })];
  const nextAttempt = attempts(signal);
  /** @type {Map<string, Promise<string[]>>} */
  const facetNames = new Map();

  /** @param {Partial<State>} changes */
  async function search(changes, delay = 0) {
    Object.assign(state, changes);
    Object.assign(chooser, { value: state.collection });
    matchCase.hidden = !isByPattern(state.mode);
    const attempt = nextAttempt();
    await pause(delay, attempt);
    if (attempt.aborted) return;
    note(href("", state));
    results.ariaBusy = "true";
    try {
      await showHits({ ...state }, attempt);
    } catch (error) {
      const message = messageOf(error);
      if (!message) return;
      fill(summary, notice("error", message, errorPosition(message, state.q)));
      fill(results);
    }
    results.ariaBusy = null;
  }

  /** Loads a collection's facet names once. A search goes on without them if that fails. */
  function facetNamesOf(/** @type {string} */ collection) {
    const names =
      facetNames.get(collection) ??
      get("facets", { collection }, signal).then(
        (chosen) => chosen.facets,
        () => [],
      );
    facetNames.set(collection, names);
    return names;
  }

  /** @param {State} asked @param {AbortSignal} attempt */
  async function showHits(asked, attempt) {
    const { collection, prefix, q, mode } = asked;
    const scope = { collection, keyPrefix: prefix, filterMeta: filterOf(asked) };
    const chosen = facetNamesOf(collection);
    const facetBy = q.trim() && !isByPattern(mode) ? await chosen : [];
    const nextPage = pagesOf({ ...asked, scope, facetBy }, attempt);
    /** @type {import("../parts/searches.js").Page[]} */
    const pages = [];
    const list = await paged(h("ol", { class: "hits" }), async () => {
      const page = await nextPage();
      pages[0] ??= page;
      return page;
    });
    const { response } = pages[0];
    const spelt = response.suggestion?.replace(/ \S+\*$/, "");
    const leaveFolder = prefix && button(`In ${prefix} ✕`, () => search({ prefix: "" }), "small");
    if (leaveFolder) leaveFolder.title = `Search outside ${prefix} too`;
    fill(
      summary,
      h(
        "div",
        { class: "row" },
        quiet(pages[0].summary),
        leaveFolder,
        spelt && button(`Search for “${spelt}”`, () => search({ q: (box.value = spelt) }), "small"),
      ),
      [...(response.warnings ?? []), response.hint].map((text) => text && notice("info", text)),
    );
    fill(results, list);
    const focused = /** @type {HTMLElement | null} */ (document.activeElement)?.dataset.facet;
    const matches = response.totalMatches ?? response.total;
    fill(
      facets,
      foldersView(pages[0].documents ?? [], matches, asked, search),
      facetsView(response.facets ?? {}, scope.filterMeta, matches, toggle),
    );
    [...facets.querySelectorAll("input")].find((input) => input.dataset.facet === focused)?.focus();
  }

  /** @param {string} name @param {string} value */
  function toggle(name, value) {
    const pair = JSON.stringify([name, value]);
    const others = state.filter.filter((other) => other !== pair);
    search({ filter: others.length < state.filter.length ? others : [...others, pair] });
  }

  let searching = Promise.resolve();
  box.oninput = () => (searching = search({ q: box.value }, state.mode ? 250 : 60));
  const openFirst = async (/** @type {Event} */ event) => {
    event.preventDefault();
    await searching;
    if (!signal.aborted) results.querySelector("a")?.click();
  };
  const form = h(
    "form",
    { class: "search-form", role: "search", onsubmit: openFirst },
    h("label", { class: "search-box" }, icon("search"), box),
    choice("Search mode", modes, state.mode, (mode) => search({ mode })),
    matchCase,
    chooser,
  );
  const onkeydown = (/** @type {KeyboardEvent} */ event) => moveFocus(event, box, results);
  const node = h(
    "div",
    { class: "page stack search", onkeydown },
    h("h1", { class: "unseen" }, "Search"),
    form,
    h("div", { class: "search-results" }, h("div", { class: "stack" }, summary, results), facets),
  );
  await search({});
  return { title: "Search", node, onShown: () => box.focus() };
}

/** Marks the character of a pattern that an error names. @param {string} message @param {string} pattern */
function errorPosition(message, pattern) {
  const position = Number(/ at character (\d+)/.exec(message)?.[1]);
  return (
    position > 0 && h("code", {}, marked([...pattern], { matches: [[position - 1, position]] }))
  );
}

/** @param {State} state */
function filterOf({ filter }) {
  /** @type {Record<string, string[]>} */
  const byName = Object.create(null);
  try {
    for (const [name, value] of filter.map((pair) => JSON.parse(pair)))
      (byName[name] ??= []).push(value);
  } catch {
    throw new ApiError("invalid_request", "The filter in this address is not valid.");
  }
  return byName;
}

/** @param {KeyboardEvent} event @param {HTMLInputElement} box @param {HTMLElement} results */
function moveFocus(event, box, results) {
  const stops = /** @type {HTMLElement[]} */ ([
    box,
    ...results.querySelectorAll(".hit-title, button"),
  ]);
  const within = event.target instanceof Element ? event.target.closest("li, #query") : null;
  const place = stops.findIndex((stop) => within?.contains(stop));
  const to = { ArrowDown: place + 1, ArrowUp: place - 1, Escape: place ? 0 : -1 }[event.key];
  if (place < 0 || to === undefined || !stops[to]) return;
  event.preventDefault();
  stops[to].focus();
}
