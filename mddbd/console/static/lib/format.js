// Human-readable formatting of numbers and times.

import { h } from "./dom.js";

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const SPANS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];
const RELATIVE = new Intl.RelativeTimeFormat("en", { numeric: "auto" });

/** @param {number} value */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

/** @type {(value: number, one: string, many?: string) => string} */
export const count = (value, one, many = `${one}s`) =>
  `${number(value)} ${value === 1 ? one : many}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${number(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {number} seconds A Unix time. */
export function time(seconds) {
  const date = new Date(seconds * 1000);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, inWords(date));
}

/** Refreshes relative times, or a page left open would say "just now" forever. */
export function refreshTimes() {
  for (const element of document.querySelectorAll("time[datetime]")) {
    element.textContent = inWords(new Date(element.getAttribute("datetime") ?? ""));
  }
}

/** @param {Date} date */
function inWords(date) {
  const ahead = (date.getTime() - Date.now()) / 1000;
  if (Math.abs(ahead) > 30 * 86400)
    return date.toLocaleDateString(undefined, { dateStyle: "medium" });
  const [unit, length] = SPANS.find(([, span]) => Math.abs(ahead) >= span) ?? [];
  return unit && length ? RELATIVE.format(Math.trunc(ahead / length), unit) : "just now";
}

/** The programs that are part of mddbd, by author or else by transport. */
const OWN_AUTHORS = new Map([
  ["mddbd-console", "Web console"],
  ["mddbd-cli", "Command line"],
  ["watch", "Files on disk"],
  ["expiry", "Expiry"],
  ["language", "Language detection"],
]);
const TRANSPORTS = new Map([
  ["mcp", "MCP"],
  ["rest", "REST"],
  ["cli", "the command line"],
]);

/** @type {(change: {author: string, selfReported?: boolean, transport: string, reviewer?: string, commit?: {hash: string}}) => string} */
export function authorOf({ author, selfReported, transport, reviewer, commit }) {
  const isOwn = selfReported ? author.startsWith("mddbd-") : author === "mddbd";
  const own = isOwn && OWN_AUTHORS.get(selfReported ? author : transport);
  const name = author === "anonymous" ? "An unnamed client" : author;
  return (
    (own ? `${own} (${author})` : `${name} via ${TRANSPORTS.get(transport) ?? transport}`) +
    (selfReported && !own ? ", not signed in" : "") +
    (reviewer ? `, accepted by ${reviewer}` : "") +
    (commit ? `, commit ${commit.hash.slice(0, 7)}` : "")
  );
}
