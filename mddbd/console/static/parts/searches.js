// The kinds of search on the search page. Each is a function that loads the next page of hits.

import { post } from "../lib/api.js";
import { count, number } from "../lib/format.js";
import { hitView, linesView } from "./hits.js";

const HITS_PER_PAGE = 20;
const COUNTED_HITS = 200;
const LINES_PER_PAGE = 50;
const SNIPPETS = { highlight: true, plainText: true, maxHighlights: 2, fragmentSize: 280 };

/**
 * @typedef {object} Query
 * @property {string} q
 * @property {string} mode Empty for keywords, or else `hybrid`, `exact` or `regex`.
 * @property {boolean} matchCase
 * @property {string[]} facetBy
 * @property {{collection: string, keyPrefix: string, filterMeta: Record<string, string[]>}} scope
 */
/**
 * @typedef {object} Page
 * @property {Child[]} items
 * @property {boolean} hasMore
 * @property {string} summary
 * @property {Json} response
 * @property {Address[]} [documents] The best matches, to count by folder.
 */
/** @typedef {(query: Query, signal: AbortSignal) => () => Promise<Page>} Search */

/** @param {string} mode */
export const isByPattern = (mode) => mode === "exact" || mode === "regex";

/** @type {Search} */
export function pagesOf(query, signal) {
  const search = !query.q.trim() ? listDocuments : isByPattern(query.mode) ? findLines : rankHits;
  return search(query, signal);
}

/** @type {Search} */
function listDocuments({ scope }, signal) {
  const isFiltered = scope.keyPrefix || Object.keys(scope.filterMeta).length;
  const limit = HITS_PER_PAGE;
  let offset = 0;
  return async () => {
    const request = {
      ...scope,
      sort: "updatedAt",
      includeContent: false,
      limit: limit + 1,
      offset,
    };
    /** @type {Json[]} */
    const documents = await post("search", request, signal);
    offset += limit;
    const found = isFiltered
      ? "The documents with these filters, newest first"
      : "Recently changed";
    return {
      items: documents.slice(0, limit).map((document) => hitView({ document })),
      hasMore: documents.length > limit,
      summary: documents.length ? found : "Nothing matches",
      response: {},
    };
  };
}

/** @type {Search} */
function findLines({ q, mode, matchCase, scope }, signal) {
  const request = { ...scope, pattern: q, regex: mode === "regex", ignoreCase: !matchCase };
  let offset = 0;
  return async () => {
    const page = { highlight: true, limit: LINES_PER_PAGE, offset };
    const response = await post("grep", { ...request, ...page }, signal);
    const { documents, totalLines, nextOffset } = response;
    const found = nextOffset
      ? `More than ${count(nextOffset, "matching line")}`
      : `${count(totalLines ?? 0, "matching line")} in ${count(documents.length, "document")}`;
    offset = nextOffset;
    return {
      items: documents.map((/** @type {Json} */ each) =>
        linesView({ collection: scope.collection, ...each }),
      ),
      hasMore: Boolean(nextOffset),
      summary: documents.length ? found : "Nothing matches",
      response,
    };
  };
}

/** @type {Search} */
function rankHits({ q, mode, facetBy, scope }, signal) {
  /** @type {(limit: number, fields: object) => Promise<Json>} */
  const rank = (limit, fields) => {
    const request = { ...scope, facetMaxValues: 8, includeContent: false, ...fields };
    return mode === "hybrid"
      ? post("hybrid-search", { ...request, query: q, topK: limit }, signal)
      : post("fts", { ...request, query: asTyped(q), limit }, signal);
  };
  /** Counts a facet without its own filter, so that its other values can still be added. */
  const countChosen = async (/** @type {string} */ name) => {
    const { [name]: _, ...filterMeta } = scope.filterMeta;
    return (await rank(1, { filterMeta, facetBy: [name], rerank: false })).facets;
  };
  let offset = 0;
  return async () => {
    const chosen = offset || mode === "hybrid" ? [] : Object.keys(scope.filterMeta);
    const [response, ...facets] = await Promise.all([
      rank(HITS_PER_PAGE, { ...SNIPPETS, offset, facetBy: offset ? [] : facetBy }),
      ...chosen.map(countChosen),
    ]);
    response.facets = Object.assign({}, response.facets, ...facets);
    const { results, total, totalMatches } = response;
    const isPartial = !offset && total < totalMatches;
    const best = isPartial ? await rank(COUNTED_HITS, { fields: [], rerank: false }) : response;
    offset += total;
    const found = totalMatches
      ? count(totalMatches, "match", "matches")
      : `The best ${number(total)}`;
    return {
      items: results.map(hitView),
      hasMore: total > 0 && offset < totalMatches,
      summary: total ? found : "Nothing matches",
      documents: best.results.map((/** @type {Json} */ hit) => hit.document),
      response,
    };
  };
}

/** Also matches the last word as a prefix, since it may be unfinished. @param {string} query */
function asTyped(query) {
  const last = /(?:^|\s)([\p{L}\p{N}]{2,})$/u.exec(query)?.[1];
  return last && !/["*]|\b(AND|OR|NOT)\b/.test(query) ? `${query} ${last}*` : query;
}
