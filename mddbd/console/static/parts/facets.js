// Facets, which filter a search by folder and by meta values.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { icon } from "./icons.js";

const MAX_SHOWN = 4;
const MAX_FOLDERS = 8;

/** @typedef {{collection: string, prefix: string}} Place */

/**
 * Offers the collections, or else the subfolders, that the best matches are spread over.
 * @param {Address[]} best
 * @param {number} total The number of matches. Counts are shown only if `best` has them all.
 * @param {Place} searched
 * @param {(place: Place) => void} onChoose
 */
export function foldersView(best, total, searched, onChoose) {
  const isSpread = best.some(({ collection }) => collection !== best[0].collection);
  let { prefix } = searched;
  const folderOf = (/** @type {Address} */ { key }) =>
    /^[^/]*\//.exec(key.slice(prefix.length))?.[0];
  // A folder that has every match would narrow nothing.
  for (let shared; !isSpread && best.length && (shared = folderOf(best[0])); prefix += shared) {
    if (best.some((document) => folderOf(document) !== shared)) break;
  }
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const name of best.map(isSpread ? ({ collection }) => collection : folderOf)) {
    if (name) counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const largest = [...counts].sort((a, b) => b[1] - a[1]).slice(0, MAX_FOLDERS);
  const buttons = largest.map(([name, count]) => {
    const place = isSpread
      ? { collection: name, prefix }
      : { collection: best[0].collection, prefix: prefix + name };
    return h(
      "button",
      { type: "button", title: name, onclick: () => onChoose(place) },
      icon("folder"),
      h("span", { class: "name" }, name.replace(/(?<=.)\/$/, "")),
      best.length === total && h("span", { class: "quiet" }, number(count)),
    );
  });
  const legend = h("legend", {}, isSpread ? "Collections" : "Folders");
  return buttons.length > 0 && h("fieldset", {}, legend, h("div", {}, buttons));
}

/**
 * Shows the facets that have a chosen value, and the first few that would narrow the matches.
 * @param {Record<string, {value: string, count: number}[]>} facets
 * @param {Record<string, string[]>} chosen
 * @param {number} total The number of matches.
 * @param {(name: string, value: string) => void} onToggle
 */
export function facetsView(facets, chosen, total, onToggle) {
  const useful = Object.keys(facets)
    .filter((name) => name in chosen || facets[name].some(({ count }) => count < total))
    .slice(0, MAX_SHOWN);
  return [...new Set([...useful, ...Object.keys(chosen)])].map((name) => {
    const picked = chosen[name] ?? [];
    const counted = Object.hasOwn(facets, name) ? facets[name] : [];
    const counts = new Map(counted.map(({ value, count }) => [value, count]));
    const boxes = [...new Set([...counts.keys(), ...picked])].map((value) => {
      const onchange = () => onToggle(name, value);
      const box = h("input", { type: "checkbox", checked: picked.includes(value), onchange });
      box.dataset.facet = JSON.stringify([name, value]);
      const figure =
        counts.has(value) && h("span", { class: "quiet" }, number(counts.get(value) ?? 0));
      return h("label", { title: value }, box, h("span", { class: "name" }, value), figure);
    });
    return h("fieldset", {}, h("legend", {}, name.replaceAll("_", " ")), h("div", {}, boxes));
  });
}
