// The search page, which searches as the user types.

import { ApiError, get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { href, note } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { attempts, pause } from "../lib/timing.js";
import { FACET_VALUES, USUAL, facetNamesOf, facetsView } from "../parts/facets.js";
import { MARK, hitView } from "../parts/hits.js";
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

const PAGE = 20;
const PASSAGES = { highlight: true, highlightTag: MARK, maxHighlights: 2, fragmentSize: 200 };

/** @typedef {{q: string, collection: string, mode: string, filter: string[]}} State */

/** @type {View} */
export async function searchView(params, signal) {
  const stats = await get("stats", {}, signal);
  if (!stats.collections.length) return welcome();
  /** @type {string[]} */
  const names = stats.collections.map((/** @type {Json} */ collection) => collection.name);
  const largest = stats.collections.reduce((/** @type {Json} */ a, /** @type {Json} */ b) =>
    b.documentCount > a.documentCount ? b : a,
  ).name;
  const hasModel = Boolean(session.config.vectorConfig);
  /** @type {State} */
  const state = {
    q: params.get("q") ?? "",
    collection: params.get("collection") ?? "",
    mode: hasModel && params.get("mode") === "hybrid" ? "hybrid" : "",
    filter: params.getAll("filter"),
  };
  const box = h("input", { id: "query", type: "search", value: state.q, autocomplete: "off" });
  box.ariaLabel = box.placeholder = `Search ${count(stats.totalDocuments, "document")}`;
  const summary = h("div", { class: "stack", role: "status" });
  const [results, facets] = [h("div"), h("aside", { class: "facets", "aria-label": "Filters" })];
  const nextAttempt = attempts(signal);
  /** @type {Map<string, string[]>} */
  const facetNames = new Map();

  /** @param {Partial<State>} changes */
  async function search(changes, delay = 0) {
    Object.assign(state, changes);
    const attempt = nextAttempt();
    await pause(delay, attempt);
    if (attempt.aborted) return;
    note(href("", state));
    try {
      await (state.q.trim() ? showHits({ ...state }, attempt) : showRecent(attempt));
    } catch (error) {
      const message = messageOf(error);
      if (!message) return;
      fill(summary, notice("error", message));
      fill(results);
    }
  }

  /** @param {State} asked @param {AbortSignal} attempt */
  async function showHits(asked, attempt) {
    const source = asked.collection || largest;
    if (!facetNames.has(source)) facetNames.set(source, await facetNamesOf(source, attempt));
    const facetBy = new Set([
      ...(facetNames.get(source) ?? []),
      ...(asked.collection ? [] : USUAL),
    ]);
    const pages = pagesOf(asked, [...facetBy], attempt);
    /** @type {Json} */
    let first;
    const list = await paged(h("ol", { class: "hits" }), async () => {
      const { page, hasMore } = await pages();
      first ??= page;
      return { items: page.results.map(hitView), hasMore };
    });
    const retry = (/** @type {string} */ q) => search({ q: (box.value = q) });
    fill(summary, summaryOf(first, retry));
    fill(results, list);
    const focused = /** @type {HTMLElement | null} */ (document.activeElement)?.dataset.facet;
    fill(facets, facetsView(first.facets ?? {}, filterOf(asked), toggle));
    [...facets.querySelectorAll("input")].find((input) => input.dataset.facet === focused)?.focus();
  }

  /** @param {AbortSignal} attempt */
  async function showRecent(attempt) {
    const request = {
      collection: state.collection,
      sort: "updatedAt",
      limit: 8,
      includeContent: false,
    };
    const documents = await post("search", request, attempt);
    const keys = [
      h("kbd", {}, "/"),
      " to search, ",
      h("kbd", {}, "↓"),
      h("kbd", {}, "↑"),
      " to choose.",
    ];
    fill(summary, quiet("Recently changed. ", h("span", { class: "keys" }, keys)));
    fill(
      results,
      h(
        "ol",
        { class: "hits" },
        documents.map((/** @type {Json} */ document) => hitView({ document })),
      ),
    );
    fill(facets);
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
  const modes = [
    ["", "Keyword"],
    ["hybrid", "Hybrid"],
  ];
  const form = h(
    "form",
    { class: "search-form", role: "search", onsubmit: openFirst },
    box,
    collectionChoice(names, state.collection, (collection) => search({ collection, filter: [] })),
    hasModel && choice("Search mode", modes, state.mode, (mode) => search({ mode })),
  );
  const onkeydown = (/** @type {KeyboardEvent} */ event) => moveFocus(event, box, results);
  const columns = h(
    "div",
    { class: "with-aside" },
    h("div", { class: "stack" }, summary, results),
    facets,
  );
  const node = h(
    "div",
    { class: "page stack", onkeydown },
    h("h1", { class: "unseen" }, "Search"),
    form,
    columns,
  );
  await search({});
  return { title: "Search", node, onShown: () => box.focus() };
}

/** @param {State} state @param {string[]} facetBy @param {AbortSignal} signal */
function pagesOf(state, facetBy, signal) {
  const request = {
    ...PASSAGES,
    collection: state.collection,
    filterMeta: filterOf(state),
    facetBy,
    facetMaxValues: FACET_VALUES,
    includeContent: false,
  };
  let offset = 0;
  return async () => {
    if (state.mode === "hybrid") {
      const page = await post("hybrid-search", { ...request, query: state.q, topK: PAGE }, signal);
      return { page, hasMore: false };
    }
    const page = await post(
      "fts",
      { ...request, query: asTyped(state.q), limit: PAGE, offset },
      signal,
    );
    offset += page.total;
    return { page, hasMore: offset < page.totalMatches && page.total > 0 };
  };
}

/** Also matches the last word as a prefix, since it may be unfinished. @param {string} query */
function asTyped(query) {
  const last = /(?:^|\s)([\p{L}\p{N}]{2,})$/u.exec(query)?.[1];
  return last && !/["*]|\b(AND|OR|NOT)\b/.test(query) ? `${query} ${last}*` : query;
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

/** @param {Json} page @param {(query: string) => unknown} retry */
function summaryOf({ total, totalMatches, searchStats, suggestion, warnings = [], hint }, retry) {
  const found =
    totalMatches === undefined
      ? `The best ${number(total)}`
      : count(totalMatches, "match", "matches");
  const spelt = suggestion?.replace(/ \S+\*$/, "");
  return [
    h(
      "div",
      { class: "row" },
      quiet(
        total ? found : "Nothing matches",
        searchStats && ` in ${number(searchStats.durationMs)} ms`,
      ),
      spelt && button(`Search for “${spelt}”`, () => retry(spelt), "small"),
    ),
    [...warnings, hint].filter(Boolean).map((text) => notice("info", text)),
  ];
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
