// Line icons on a grid of 24 by 24. They are decorative, so each needs a label beside it.

import { svg } from "../lib/dom.js";

const PATHS = {
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  folder: "M3.5 7q0-2 2-2h4l2 2.5h7q2 0 2 2V17q0 2-2 2h-13q-2 0-2-2z",
  document: "M13.5 3.5H8q-2 0-2 2v13q0 2 2 2h8q2 0 2-2V8zM13.5 3.5V8H18M9.5 13h5M9.5 16.5h3",
  clock: "M3.5 12a8.5 8.5 0 1 0 17 0a8.5 8.5 0 1 0-17 0M12 7.5V12l3 2",
  check:
    "M4 6.5Q4 4 6.5 4h11Q20 4 20 6.5v11q0 2.5-2.5 2.5h-11Q4 20 4 17.5zM8.5 12.5l2.5 2.5l4.5-5.5",
  plug: "M9 3.5V8M15 3.5V8M6 8h12v3a6 6 0 0 1-12 0zM12 17v3.5",
  pulse: "M3 12h4l2.5-6.5l5 13L17 12h4",
  shield: "M12 3.5l7 2.5v6q0 5.5-7 8.5Q5 17.5 5 12V6z",
  person: "M8.5 8a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0M5 20q0-5.5 7-5.5t7 5.5",
  moon: "M19.5 14.5A8 8 0 1 1 9.5 4.5a7.5 7.5 0 0 0 10 10z",
  sun: "M8.5 12a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0M12 3v2M12 19v2M3 12h2M19 12h2M5.5 5.5L7 7M17 17l1.5 1.5M5.5 18.5L7 17M17 7l1.5-1.5",
  upload: "M12 15V4.5M8 8.5l4-4l4 4M4.5 15v2.5q0 2 2 2h11q2 0 2-2V15",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
