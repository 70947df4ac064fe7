// The audit log, with its filter in the URL.

import { ApiError, get } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { count } from "../../lib/format.js";
import { href, note } from "../../lib/routes.js";
import { form, records, section, select } from "../../parts/records.js";
import { badge, button, field, linkButton, notice, quiet, submit } from "../../parts/widgets.js";

const PAGE_SIZE = 50;
const SHOWN_HITS = 3;
/** Most events are reads, the console's own among them. */
const WITHOUT_READS = "write,propose,account,backup,auth";
const KINDS = [
  ["", "Any"],
  ["write,propose", "Changes to documents"],
  ["read,search", "Reads and searches"],
  ["auth", "Sign-ins"],
  ["account", "Accounts and keys"],
  ["backup", "Backups"],
];
const RESULTS = [
  ["", "Any"],
  ["ok", "Succeeded"],
  ["fail", "Failed"],
];
const OFF = "The audit log is off. It is on with authentication, or with MDDB_AUDIT_ENABLED=true.";

/** @param {AbortSignal} signal @param {URLSearchParams} params */
export async function auditSection(signal, params) {
  /** @type {(name: string, attributes?: object) => HTMLInputElement} */
  const input = (name, attributes) => h("input", { value: params.get(name), ...attributes });
  /** @type {[string, string, HTMLInputElement | HTMLSelectElement][]} */
  const filters = [
    ["actor", "Actor", input("actor", { placeholder: "Name" })],
    ["action", "Action", select(KINDS, params.get("action") ?? "")],
    ["result", "Result", select(RESULTS, params.get("result") ?? "")],
    ["client", "Client", input("client")],
    ["collection", "Collection", input("collection")],
    ["key", "Key", input("key")],
    ["from", "From", input("from", { type: "datetime-local" })],
    ["to", "To", input("to", { type: "datetime-local" })],
  ];
  const scope = quiet("Reads and searches are left out until you set a filter.");
  const listing = h("div", { class: "stack start" });

  /** @param {object} query @param {Child[][]} earlier The rows that are already shown. */
  async function load(query, earlier) {
    const { events, nextCursor, dropped } = await get(
      "audit",
      { ...query, limit: PAGE_SIZE },
      signal,
    );
    const rows = [...earlier, ...events.map(rowOf)];
    const columns = ["Time", "Actor", "Action", "Subject", "Source"];
    fill(
      listing,
      dropped > 0 && notice("warning", `${count(dropped, "event")} could not be saved.`),
      records("Audit log", columns, rows, "No event matches."),
      nextCursor &&
        button("Show more", () => load({ ...query, cursor: nextCursor }, rows), "small"),
    );
  }

  function apply() {
    const values = Object.fromEntries(filters.map(([name, , control]) => [name, control.value]));
    note(href("admin", { tab: "audit", ...values }));
    const [from, to] = [values.from, values.to].map(
      (local) => local && new Date(local).toISOString(),
    );
    const isFiltered = Object.values(values).some(Boolean);
    scope.hidden = isFiltered;
    return load(isFiltered ? { ...values, from, to } : { action: WITHOUT_READS }, []);
  }

  try {
    await apply();
  } catch (error) {
    if (!(error instanceof ApiError && error.code === "not_found")) throw error;
    return section("Audit log", null, quiet(OFF));
  }
  const fields = filters.map(([, label, control]) => field(label, control));
  const actions = h(
    "div",
    { class: "row" },
    submit("Filter"),
    linkButton("Clear", href("admin", { tab: "audit" })),
  );
  const filter = form(h("div", { class: "fields compact" }, fields), actions, apply);
  return section("Audit log", null, h("div", { class: "inset" }, filter), scope, listing);
}

/** Shortens each long word, such as a signed client ID. @param {string} detail */
function abridged(detail) {
  return h("span", { title: detail }, detail.replace(/([\w.-]{12})[\w.-]{68,}/g, "$1…"));
}

/** @param {Json} event */
function rowOf({ ts, actor, action, operation, error, resource, hits = [], detail, ...source }) {
  const others = hits.length - SHOWN_HITS;
  const found = hits.slice(0, SHOWN_HITS).join(", ") + (others > 0 ? ` and ${others} more` : "");
  /** @type {(main: Child, ...more: Child[]) => HTMLElement} */
  const lines = (main, ...more) =>
    h(
      "div",
      {},
      main,
      more.map((line) => line && h("div", { class: "quiet" }, line)),
    );
  const when = new Date(ts / 1e6).toLocaleString(undefined, {
    dateStyle: "short",
    timeStyle: "medium",
  });
  return [
    h("span", { class: "unbroken" }, when),
    lines(actor ?? "–", source.client),
    [h("code", {}, operation ?? action), error && badge(error, "bad")],
    (resource || detail) && lines(resource, found, detail && abridged(detail)),
    h(
      "span",
      { class: "unbroken", title: source.userAgent },
      [source.transport, source.ip].filter(Boolean).join(" "),
    ),
  ];
}
