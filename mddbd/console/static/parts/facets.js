// Facets, which filter a search by meta values.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";

const MAX_SHOWN = 4;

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
