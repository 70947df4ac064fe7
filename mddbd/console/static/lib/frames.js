// Sandboxed frames, for what the console's own Content Security Policy forbids.

import { h } from "./dom.js";

const TIMEOUT_MILLISECONDS = 60_000;

/**
 * Builds a frame with an opaque origin, which loads once it is in the page.
 * @param {"diagram" | "image"} name
 * @param {Record<string, unknown>} attributes
 */
export function sandboxedFrame(name, attributes) {
  const src = `console/frames/${name}.html`;
  const element = h("iframe", { ...attributes, src, sandbox: "allow-scripts" });
  const loaded = new Promise((resolve) => element.addEventListener("load", resolve));
  /** Returns the frame's answer, which has `error` if it failed. @type {(message: object) => Promise<Json>} */
  const ask = (message) =>
    new Promise((resolve) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data }) => resolve(data);
      setTimeout(resolve, TIMEOUT_MILLISECONDS, { error: "It took too long.", isLate: true });
      loaded.then(() => element.contentWindow?.postMessage(message, "*", [port2]));
    });
  return { element, ask };
}
