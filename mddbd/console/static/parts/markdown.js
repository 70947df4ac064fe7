// Markdown display. The server renders and sanitises it, and only this module inserts HTML.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";

const ID_PREFIX = "md-";
const NEAREST_FIRST = [0, 1, -1, 2, -2, 3, -3, 4, -4];
const QUERY = /^([^#]*?)\?\w+=[^#]*/;
const policy = globalThis.trustedTypes?.createPolicy("sanitised", { createHTML: (html) => html });

/** @typedef {{level: number, name: string, text: string, anchors: string[], line: number, index: number, element: Element}} Heading */
/** @typedef {(path: string, anchor: string) => string | null} Resolve Resolves a link. */

/** @type {(text: string, address: Address | (() => null), signal: AbortSignal, resolve?: Resolve) => Promise<{body: HTMLElement, headings: Heading[]}>} */
export async function rendered(text, address, signal, resolve = () => null) {
  const { html, headings } = await post("render", { contentMd: text }, signal);
  const inert = document.createElement("template"); // A template's content loads no resources.
  inert.innerHTML = policy?.createHTML(html) ?? html;
  const { content } = inert;
  for (const link of content.querySelectorAll("a[href]")) aim(link, resolve);
  for (const image of content.querySelectorAll("img")) image.replaceWith(inPlaceOf(image));
  for (const wide of content.querySelectorAll("pre, table")) wide.setAttribute("tabindex", "0");
  const located = withElements(headings, [...content.querySelectorAll("h1, h2, h3, h4, h5, h6")]);
  return { body: h("div", { class: "markdown" }, content), headings: located };
}

/** Finds the heading or other element that an anchor names. */
export function anchored(/** @type {string} */ anchor, /** @type {Heading[]} */ headings) {
  const fold = (/** @type {string} */ text) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const last = fold(anchor.split("#").at(-1) ?? "");
  const heading =
    headings.find(({ anchors }) => anchors.includes(anchor)) ??
    headings.find(({ text }) => fold(text) === last);
  return document.getElementById(ID_PREFIX + anchor) ?? heading?.element;
}

/** @param {Element} link @param {Resolve} resolve */
function aim(link, resolve) {
  const target = link.getAttribute("href") ?? "";
  if (/^(https?:|mailto:|\/\/)/i.test(target)) {
    link.setAttribute("target", "_blank");
    return;
  }
  const [path, ...anchor] = target.replace(QUERY, "$1").split("#").map(decoded);
  const address = resolve(path, anchor.join("#"));
  if (address) link.setAttribute("href", address);
  else
    link.replaceWith(
      h("span", { class: "dead-link", title: decoded(target) }, [...link.childNodes]),
    );
}

/**
 * Builds a placeholder for an image, since loading it would tell its host who is reading.
 * @param {HTMLImageElement} image
 */
function inPlaceOf(image) {
  const source = image.getAttribute("src") ?? "";
  const label = `Image: ${image.alt || decoded(source.split("/").at(-1) ?? "")}`;
  if (!/^https?:/i.test(source) || image.closest("a")) return h("span", { class: "image" }, label);
  return h(
    "a",
    { class: "image", href: source, target: "_blank", rel: "noopener noreferrer" },
    label,
  );
}

/** Pairs headings with elements. Broken HTML can add or lose one, so neighbors are tried too. */
function withElements(/** @type {Json[]} */ headings, /** @type {Element[]} */ elements) {
  const squeezed = (/** @type {string | null | undefined} */ text) => text?.replace(/\s/g, "");
  return headings.flatMap((heading) => {
    const nearby = NEAREST_FIRST.map((distance) => elements[heading.index + distance]);
    const element =
      nearby.find((candidate) => squeezed(candidate?.textContent) === squeezed(heading.text)) ??
      nearby[0];
    return element ? [{ ...heading, element }] : [];
  });
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
