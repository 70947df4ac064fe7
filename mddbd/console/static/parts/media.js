// Pictures, players and files in a document. Nothing is asked of another host without a click.

import { credential, queryOf, reaching, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { sandboxedFrame } from "../lib/frames.js";
import { acting, button, messageOf, toast } from "./widgets.js";

const EAGER_PICTURES = 20;
const RETRY_MILLISECONDS = 15_000;
const DOWNLOAD_MILLISECONDS = 60_000;
const OWN_COLOR = /#[\da-f]{3,8}["';]|rgb\(|<image|["':]\s*(?:black|white)\b/i;
const DARK_TEXT = "<style>@media (prefers-color-scheme: dark) { :root { color: #e4e9eb } }</style>";

/** The URLs of the attachments that this view has fetched. @type {Map<string, Promise<string>>} */
const fetched = new Map();

for (const name of ["hashchange", "mddbd:reload"]) {
  addEventListener(name, () => {
    for (const url of fetched.values()) url.then(URL.revokeObjectURL, () => {});
    fetched.clear();
  });
}

/** A `data:` URL has no origin, so its SVG gains none if it is opened in a tab. @param {string} svg */
export const svgUrl = (svg) => `data:image/svg+xml,${encodeURIComponent(svg)}`;

/**
 * Prepares the media of content that is still inert, and so has loaded nothing.
 * @type {(content: DocumentFragment, collection: string, signal: AbortSignal) => void}
 */
export function showMedia(content, collection, signal) {
  const pathOf = (/** @type {HTMLElement} */ element) =>
    `v1/attachment${queryOf({ collection, key: element.dataset.attachment })}`;
  const nearby = new IntersectionObserver(
    (entries) => {
      for (const { isIntersecting, target } of entries) {
        if (!isIntersecting || !(target instanceof HTMLImageElement)) continue;
        nearby.unobserve(target);
        loadPicture(target, pathOf(target));
      }
    },
    { rootMargin: "100%" },
  );
  signal.addEventListener("abort", () => nearby.disconnect());

  for (const [index, image] of content.querySelectorAll("img").entries()) {
    const url = image.getAttribute("src") ?? "";
    if (/^data:/i.test(url)) continue;
    image.removeAttribute("src");
    if (!image.dataset.attachment) image.replaceWith(placeholderFor(image, url));
    else if (index < EAGER_PICTURES) loadPicture(image, pathOf(image));
    else nearby.observe(image);
  }
  for (const player of content.querySelectorAll("audio, video")) {
    if (player instanceof HTMLMediaElement) preparePlayer(player, pathOf(player));
  }
  for (const link of content.querySelectorAll("a")) {
    if (!link.dataset.attachment) continue;
    link.setAttribute("href", pathOf(link));
    link.download = link.dataset.attachment.split("/").at(-1) ?? "";
    if (credential.get()) link.onclick = acting(() => download(pathOf(link), link.download));
  }
}

/** Fetches an attachment with the user's credential, which an element cannot send. */
function fetchAttachment(/** @type {string} */ path) {
  const load = async () => {
    const blob = await reaching((await request(path)).blob());
    if (!blob.type.startsWith("image/svg")) return URL.createObjectURL(blob);
    const svg = (await blob.text()).replace(/^\s+/, "");
    // An icon in the color of the text would be black on a dark page.
    const isIcon = svg.includes("currentColor") && !OWN_COLOR.test(svg);
    return svgUrl(isIcon ? svg.replace(/<\/svg>\s*$/, `${DARK_TEXT}$&`) : svg);
  };
  const url = fetched.get(path) ?? load();
  fetched.set(path, url);
  url.catch(() => fetched.delete(path));
  return url;
}

/** @type {(image: HTMLImageElement, path: string) => void} */
function loadPicture(image, path) {
  const fail = (/** @type {string | null} */ reason) =>
    image.replaceWith(h("span", { class: "md-missing", title: reason }, image.alt));
  image.onerror = () => fail("The browser cannot show this picture.");
  fetchAttachment(path).then(
    (url) => (image.src = url),
    (error) => {
      if (error.code !== "rate_limited") return fail(messageOf(error));
      setTimeout(() => image.isConnected && loadPicture(image, path), RETRY_MILLISECONDS);
    },
  );
}

/** With a credential, the whole file has to be fetched, so that waits for a click. */
function preparePlayer(/** @type {HTMLMediaElement} */ player, /** @type {string} */ path) {
  player.removeAttribute("src");
  player.preload = "metadata";
  if (!player.dataset.attachment) return player.remove();
  if (!credential.get()) return player.setAttribute("src", path);
  const label = `Play ${player.title}`;
  const play = button(label, async () => {
    play.textContent = "Loading…";
    player.src = await fetchAttachment(path).finally(() => (play.textContent = label));
    player.autoplay = true;
    play.replaceWith(player);
  });
  player.replaceWith(play);
}

/** @type {(path: string, name: string) => Promise<void>} */
async function download(path, name) {
  const content = await reaching((await request(path)).blob());
  // With its own type, an SVG or a PDF could be opened with the console's origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MILLISECONDS);
}

/** Loading a remote image tells its host who is reading, so a button stands in its place. */
function placeholderFor(/** @type {HTMLImageElement} */ image, /** @type {string} */ written) {
  const address = written.replace(/^\/\//, "https://");
  if (!/^https?:/i.test(address) || !URL.canParse(address)) {
    return h("span", { class: "md-missing" }, image.alt || "Image");
  }
  const { href: url, host } = new URL(address);
  const load = async () => {
    const frame = sandboxedFrame("image", { class: "md-remote", title: image.alt || "Image" });
    placeholder.setAttribute("aria-busy", "true");
    placeholder.after(frame.element);
    const { width, height, error } = await frame.ask({ url, alt: image.alt });
    placeholder.removeAttribute("aria-busy");
    if (error) toast(`The image from ${host} was not loaded. ${error}`, "error");
    (error ? frame.element : placeholder).remove();
    frame.element.style.width = `${image.width || Number(width) || 300}px`;
    frame.element.style.aspectRatio = `${Number(width) || 2} / ${Number(height) || 1}`;
  };
  const placeholder = h(
    "button",
    { type: "button", class: "md-remote", title: url, onclick: acting(load) },
    image.alt && h("span", {}, image.alt, " "),
    h("small", {}, `Load image from ${host}`),
  );
  // A button cannot be inside a link, as a badge's image is.
  const link = image.closest("a");
  if (!link) return placeholder;
  link.before(placeholder, " ");
  return link.textContent?.trim() ? "" : image.alt || "Link";
}
