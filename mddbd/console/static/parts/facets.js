// Facets, which filter a search by meta values.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";

export const FACET_VALUES = 8;
const SHOWN = 3;
const WEIGHED = 32; // The most facets that one aggregation accepts.
export const USUAL = ["tags", "tag", "category"];
const FIGURE_OR_FLAG = /^([\d.-]+|true|false)$/;

/**
 * Ranks how unlikely a name is to be a facet. Nested names are mostly one page's data.
 * @param {string} name
 */
const unlikeliness = (name) => (USUAL.includes(name) ? 0 : name.includes(".") ? 2 : 1);

/**
 * Chooses the meta names that best divide a collection into groups.
 * @param {string} collection
 * @param {AbortSignal} signal
 */
export async function facetNamesOf(collection, signal) {
  const { meta } = await get("meta-keys", { collection, limit: 1 }, signal);
  const names = Object.keys(meta)
    .filter((name) => name !== "title")
    .sort((a, b) => unlikeliness(a) - unlikeliness(b))
    .slice(0, WEIGHED);
  const request = { collection, facets: names, maxFacetSize: FACET_VALUES };
  const { facets } = await post("aggregate", request, signal);
  /**
   * Scores a name by the documents in its groups, except the largest group.
   * @param {string} name
   */
  const worth = (name) => {
    /** @type {Json[]} */
    const values = facets[name] ?? [];
    if (USUAL.includes(name)) return Number.MAX_SAFE_INTEGER;
    if (values.every(({ value }) => FIGURE_OR_FLAG.test(value))) return 0;
    return values.slice(1).reduce((sum, { count }) => sum + count - 1, 0);
  };
  return names
    .filter(worth)
    .sort((a, b) => worth(b) - worth(a))
    .slice(0, SHOWN);
}

/**
 * @param {Record<string, {value: string, count: number}[]>} facets
 * @param {Record<string, string[]>} chosen
 * @param {(name: string, value: string) => void} onToggle
 */
export function facetsView(facets, chosen, onToggle) {
  return [...new Set([...Object.keys(facets), ...Object.keys(chosen)])].map((name) => {
    const picked = Object.hasOwn(chosen, name) ? chosen[name] : [];
    const counted = Object.hasOwn(facets, name) ? facets[name] : [];
    const counts = new Map(counted.map(({ value, count }) => [value, count]));
    const boxes = [...new Set([...picked, ...counts.keys()])].map((value) => {
      const onchange = () => onToggle(name, value);
      const box = h("input", { type: "checkbox", checked: picked.includes(value), onchange });
      box.dataset.facet = JSON.stringify([name, value]);
      const figure = h("span", { class: "quiet" }, number(counts.get(value) ?? 0));
      return h("label", {}, box, h("span", { class: "name" }, value), figure);
    });
    return boxes.length > 0 && h("fieldset", {}, h("legend", {}, name), boxes);
  });
}
