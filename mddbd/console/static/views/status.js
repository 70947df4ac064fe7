// The status page: sizes, backlogs and traffic, refreshed while it is open.

import { get, reaching } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, number, size } from "../lib/format.js";
import { between, readMetrics } from "../lib/metrics.js";
import { href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { pause } from "../lib/timing.js";
import { chart } from "../parts/chart.js";
import { card, heading, messageOf, notice, quiet, table } from "../parts/widgets.js";

const REFRESH_MILLISECONDS = 2000;

/** @type {View} */
export async function statusView(_, signal) {
  const [errorBox, tiles, collections] = [h("div"), h("div", { class: "tiles" }), h("div")];
  const seesTraffic = session.isAdmin && session.config.metricsEnabled;
  const charts = {
    rest: chart("REST requests", "/s"),
    mcp: chart("MCP calls", "/s"),
    p50: chart("Median latency", "ms"),
    p95: chart("95th percentile", "ms"),
  };
  /** @type {import("../lib/metrics.js").Reading | undefined} */
  let earlier;

  async function refresh() {
    const [stats, vectors] = await Promise.all([
      get("stats", {}, signal),
      get("vector-stats", {}, signal),
    ]);
    fill(
      errorBox,
      vectors.error && notice("warning", `Embedding is stalled: ${vectors.error}`),
      stats.collections.flatMap(gitNoticesOf),
    );
    fill(tiles, tilesOf(stats, vectors));
    if (!collections.contains(document.activeElement))
      fill(collections, collectionsOf(stats, vectors));
    if (!seesTraffic) return;
    const reading = await reaching(readMetrics(signal));
    if (earlier) {
      const { rest, mcp, p50, p95 } = between(earlier, reading);
      charts.rest.add(rest);
      charts.mcp.add(mcp);
      charts.p50.add(p50);
      charts.p95.add(p95);
    }
    earlier = reading;
  }

  async function keepRefreshing() {
    while (await pause(REFRESH_MILLISECONDS, signal).then(() => !signal.aborted)) {
      if (!document.hidden)
        await refresh().catch((error) => fill(errorBox, notice("error", messageOf(error))));
    }
  }

  await refresh();
  keepRefreshing();
  const traffic = seesTraffic && [
    h(
      "div",
      { class: "row" },
      h("h2", {}, "Traffic"),
      quiet("REST and MCP requests while this page is open: up to two minutes"),
    ),
    h(
      "div",
      { class: "tiles" },
      Object.values(charts).map((chart) => chart.node),
    ),
  ];
  const top = heading("Status", quiet(`mddbd ${session.config.version}`));
  const node = h(
    "div",
    { class: "page stack" },
    top,
    errorBox,
    tiles,
    traffic,
    card("Collections", collections),
  );
  return { title: "Status", node };
}

/** Returns what is wrong with a collection's git repository. @param {Json} collection */
function gitNoticesOf({ name, folder }) {
  if (!folder?.git) return [];
  const { unpushed, pushError, conflictCount, conflicts } = folder.git;
  const copies = conflicts.flatMap((/** @type {string} */ key) => [
    " ",
    h("a", { href: href("document", { collection: name, key }) }, key),
  ]);
  return [
    folder.state === "failing" && notice("warning", `Git: ${folder.hint}`),
    pushError &&
      notice("warning", `${count(unpushed, "change")} to ${name} cannot be pushed: ${pushError}`),
    conflictCount > 0 &&
      notice(
        "warning",
        `${name} has ${count(conflictCount, "conflict")} with its repository. Merge each copy into its document, then delete the copy:`,
        ...copies,
      ),
  ];
}

/** @param {Json} stats @param {Json} vectors */
function tilesOf({ totalDocuments, totalRevisions, databaseSize, indexQueue, uptime }, vectors) {
  /** @type {(label: string, figure: string, detail: string) => HTMLElement} */
  const tile = (label, figure, detail) =>
    h(
      "div",
      { class: "card tile" },
      h("span", { class: "quiet" }, label),
      h("strong", {}, figure),
      h("small", { class: "quiet" }, detail),
    );
  const waiting = vectors.backlog ? `${number(vectors.backlog)} pending` : "Up to date";
  return [
    tile("Documents", number(totalDocuments), count(totalRevisions, "revision")),
    databaseSize &&
      tile(
        "Database",
        size(databaseSize),
        `Open for ${uptime.replace(/^(0h)?(0m)?/, "").replace(/(?<=[hm])(?=\d)/g, " ")}`,
      ),
    indexQueue &&
      tile(
        "Text index",
        indexQueue.ready ? "Ready" : "Building",
        `${number(indexQueue.queueLen)} not yet flushed to disk`,
      ),
    tile("Embedding", vectors.enabled ? waiting : "Off", vectors.model ?? "No provider is set"),
  ];
}

/** @param {Json} stats @param {Json} vectors */
function collectionsOf({ collections }, vectors) {
  if (!collections.length) return quiet("There are none yet.");
  const covered = new Map(Object.entries(vectors.collections));
  const rows = collections.map(
    (/** @type {Json} */ { name, documentCount, revisionCount, folder }) => {
      const embedded = covered.get(name)?.embedded_documents ?? 0;
      const share = h("progress", {
        value: embedded,
        max: documentCount || 1,
        "aria-label": `Embedded documents in ${name}`,
      });
      const skipped = folder?.skippedCount ? `, ${number(folder.skippedCount)} skipped` : "";
      const unpushed = folder?.git?.unpushed ? `, ${number(folder.git.unpushed)} to push` : "";
      return [
        h("a", { href: href("collection", { collection: name }) }, name),
        number(documentCount),
        number(revisionCount),
        vectors.enabled ? h("span", { class: "row" }, share, number(embedded)) : "–",
        folder ? `${folder.path} (${folder.state}${skipped}${unpushed})` : "–",
      ];
    },
  );
  return table("Collections", ["Name", "Documents", "Revisions", "Embedded", "Folder"], rows);
}
