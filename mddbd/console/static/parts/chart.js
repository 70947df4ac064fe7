// A sparkline of one metric's latest values.

import { fill, h, svg } from "../lib/dom.js";
import { number } from "../lib/format.js";

const POINTS = 60;
const WIDTH = 200;
const HEIGHT = 40;

/** @param {string} label @param {string} unit */
export function chart(label, unit) {
  /** @type {(number | null)[]} */
  const values = [];
  const latest = h("strong", {}, "–");
  const peak = h("small", { class: "quiet" }, "Measuring…");
  const [area, line] = [svg("polygon", {}), svg("polyline", {})];
  const box = { viewBox: `0 -2 ${WIDTH} ${HEIGHT + 4}`, preserveAspectRatio: "none" };
  const picture = svg("svg", { ...box, "aria-hidden": "true" }, area, line);

  /** @param {number | null} value Null if there was nothing to measure. */
  function add(value) {
    values.push(value);
    values.splice(0, values.length - POINTS);
    const top = Math.max(...values.map((sample) => sample ?? 0));
    // Stretch the points over the full width, or the first minute would show almost nothing.
    const points = (values.length > 1 ? values : [value, value]).map(
      (sample, n, all) =>
        `${(WIDTH * n) / (all.length - 1)},${HEIGHT * (1 - (sample ?? 0) / (top || 1))}`,
    );
    line.setAttribute("points", points.join(" "));
    area.setAttribute("points", `0,${HEIGHT} ${points.join(" ")} ${WIDTH},${HEIGHT}`);
    fill(latest, value === null ? "–" : [number(value), h("small", {}, ` ${unit}`)]);
    fill(peak, `Peak ${number(top)} ${unit}`);
  }

  const node = h(
    "div",
    { class: "card tile chart" },
    h("span", { class: "quiet" }, label),
    latest,
    picture,
    peak,
  );
  return { node, add };
}
