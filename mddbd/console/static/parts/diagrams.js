// Mermaid diagrams. A sandboxed frame draws each, and the page shows the result as an image.

import { fill, h } from "../lib/dom.js";
import { sandboxedFrame } from "../lib/frames.js";
import { svgUrl } from "./media.js";

const MAX_CACHED = 100;
const MIN_SCALE = 0.6;

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, Json>} */
const drawings = new Map();
/** @type {WeakMap<Element, () => void>} */
const redraws = new WeakMap();
/** @type {ReturnType<typeof sandboxedFrame> | null} */
let frame = null;
let queue = Promise.resolve();

/** Replaces a diagram's source with its picture. @type {(source: Element, signal: AbortSignal) => void} */
export function showDiagram(source, signal) {
  const text = source.textContent ?? "";
  const figure = h("figure", { class: "md-diagram", tabindex: 0, "aria-busy": "true" });
  source.replaceWith(figure);
  source.removeAttribute("class");
  figure.append(source);

  const show = (/** @type {Json} */ { svg, width, error }) => {
    figure.removeAttribute("aria-busy");
    if (error) {
      const reason = `This diagram cannot be drawn. ${error}`;
      fill(figure, source, h("figcaption", { class: "md-error" }, reason));
    } else {
      const image = h("img", { src: svgUrl(svg), alt: `Diagram: ${text.slice(0, 500)}` });
      image.style.minWidth = `${Number(width) * MIN_SCALE}px`;
      fill(figure, image);
    }
  };
  const redraw = () => {
    const theme = document.documentElement.dataset.theme;
    const isDark = theme === "dark" || (theme !== "light" && prefersDark.matches);
    const name = `${isDark}:${text}`;
    if (drawings.has(name)) show(drawings.get(name));
    // One at a time, since the theme is a global setting of Mermaid's.
    queue = queue.then(async () => {
      if (!signal.aborted) show(drawings.get(name) ?? (await draw(name, text, isDark)));
    });
  };
  redraws.set(figure, redraw);
  redraw();
}

/** @type {(name: string, text: string, isDark: boolean) => Promise<Json>} */
async function draw(name, text, isDark) {
  if (!frame) {
    frame = sandboxedFrame("diagram", { id: "diagrams", title: "Diagrams", inert: true });
    document.body.append(frame.element);
  }
  const drawing = await frame.ask({ text, isDark });
  if (drawing.isLate) {
    frame.element.remove();
    frame = null;
  } else {
    if (drawings.size >= MAX_CACHED) drawings.clear();
    drawings.set(name, drawing);
  }
  return drawing;
}

function redrawAll() {
  for (const figure of document.querySelectorAll("figure.md-diagram")) redraws.get(figure)?.();
}

prefersDark.addEventListener("change", redrawAll);
new MutationObserver(redrawAll).observe(document.documentElement, {
  attributeFilter: ["data-theme"],
});
