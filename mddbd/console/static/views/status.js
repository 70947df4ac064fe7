// The status page: health, sizes, backlogs and traffic, refreshed while it is open.

import { get, rateLimit, reaching } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count, number, size, time } from "../lib/format.js";
import { checkHealth, inTime } from "../lib/health.js";
import { between, readMetrics } from "../lib/metrics.js";
import { href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { poll } from "../lib/timing.js";
import { chart } from "../parts/chart.js";
import { healthReport } from "../parts/health.js";
import { records } from "../parts/records.js";
import { card, heading, messageOf, notice, quiet } from "../parts/widgets.js";

const POLL_MILLISECONDS = 2000;
/** Unlike health and metrics, the figures count against a rate limit, if there is one. */
const SLOW_POLL_MILLISECONDS = 10_000;

/** @typedef {{stats: Json, vectors: Json, causes: Record<string, string>}} Figures */

/** @type {View} */
export async function statusView(_, signal) {
  const report = h("div", { class: "stack", role: "status" });
  const [tiles, collections] = [h("div", { class: "tiles figures" }), h("div")];
  const traffic = session.isAdmin && session.config.metricsEnabled && trafficCharts();
  let health = await checkHealth(signal);
  /** @type {Figures | null} */
  let figures = null;
  /** @type {string | null} */
  let figuresError = null;
  let [figuresAt, explained] = [-Infinity, ""];

  function show() {
    const known = health.isUp ? figures : null;
    update(
      report,
      healthReport(health, known),
      health.isUp &&
        figuresError &&
        notice("warning", `The figures are not available. ${figuresError}`),
    );
    update(tiles, known && tilesOf(known, health));
    update(collections, known ? collectionsOf(known) : quiet("Unknown until the server answers."));
  }

  async function refreshHealth() {
    health = await checkHealth(signal);
    if (!health.isUp) figures = null;
    show();
  }

  async function refreshFigures() {
    const problems = health.problems.join();
    const isFresh = performance.now() - figuresAt < SLOW_POLL_MILLISECONDS;
    const canWait = isFresh && problems === explained && (figures || figuresError);
    if (!health.isUp || (canWait && rateLimit.isOn)) return;
    [figuresAt, explained] = [performance.now(), problems];
    try {
      figures = await inTime((limited) => loadFigures(health.problems, limited), signal);
      figuresError = null;
    } catch (error) {
      [figures, figuresError] = [null, messageOf(error)];
    }
    show();
  }

  await Promise.all([refreshFigures(), traffic && health.isUp && traffic.refresh(signal)]);
  show();
  // Each has its own loop, so that a slow one never delays the health check.
  for (const work of [
    refreshHealth,
    refreshFigures,
    async () => traffic && traffic.refresh(signal),
  ]) {
    poll(POLL_MILLISECONDS, work, messageOf, signal);
  }
  const top = heading("Status", quiet(`mddbd ${session.config.version}`));
  const parts = [top, report, tiles, traffic && traffic.nodes, card("Collections", collections)];
  return { title: "Status", node: h("div", { class: "page stack" }, parts) };
}

/** @type {(problems: string[], signal: AbortSignal) => Promise<Figures>} */
async function loadFigures(problems, signal) {
  const [stats, vectors, { causes }] = await Promise.all([
    get("stats", {}, signal),
    get("vector-stats", {}, signal),
    session.isAdmin && problems.length ? get("health/causes", {}, signal) : { causes: {} },
  ]);
  return { stats, vectors, causes };
}

function trafficCharts() {
  const charts = {
    rest: chart("REST requests", "/s"),
    mcp: chart("MCP calls", "/s"),
    p50: chart("Median latency", "ms"),
    p95: chart("95th percentile", "ms"),
  };
  /** @type {import("../lib/metrics.js").Reading | null} */
  let earlier = null;

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const scrape = inTime((limited) => reaching(readMetrics(limited)), signal);
    const reading = await scrape.catch((error) => (messageOf(error), null));
    if (earlier) {
      /** @type {Record<string, number | null>} */
      const values = reading ? between(earlier, reading) : {};
      for (const [name, { add }] of Object.entries(charts)) add(values[name] ?? null);
    }
    earlier = reading;
  }

  const about = quiet("REST and MCP requests while this page is open: up to two minutes");
  const nodes = [
    h("div", { class: "row" }, h("h2", {}, "Traffic"), about),
    h(
      "div",
      { class: "tiles" },
      Object.values(charts).map(({ node }) => node),
    ),
  ];
  return { nodes, refresh };
}

/** @param {Figures} figures @param {import("../lib/health.js").Health} health */
function tilesOf({ stats, vectors, causes }, { problems, lastBackupAt }) {
  const { totalDocuments, totalRevisions, databaseSize, indexQueue, uptime } = stats;
  /** @type {(label: string, figure: Child, detail: Child) => HTMLElement} */
  const tile = (label, figure, detail) =>
    h(
      "div",
      { class: "card tile" },
      h("span", { class: "quiet" }, label),
      h("strong", {}, figure),
      h("small", { class: "quiet" }, detail),
    );
  const waiting = vectors.backlog ? `${number(vectors.backlog)} pending` : "Up to date";
  const openFor = uptime.replace(/^(0h)?(0m)?/, "").replace(/(?<=[hm])(?=\d)/g, " ");
  const isIndexStuck = causes.worker_stuck?.includes("fulltext");
  return [
    tile("Documents", number(totalDocuments), count(totalRevisions, "revision")),
    databaseSize &&
      (problems.includes("writes_failing")
        ? tile("Database", "Failing", "The last write failed")
        : tile("Database", size(databaseSize), `Open for ${openFor}`)),
    indexQueue &&
      tile(
        "Text index",
        isIndexStuck ? "Stuck" : indexQueue.ready ? "Ready" : "Building",
        `${number(indexQueue.queueLen)} not yet flushed to disk`,
      ),
    tile("Embedding", vectors.enabled ? waiting : "Off", vectors.model ?? "No provider is set"),
    session.isAdmin &&
      tile(
        "Last backup",
        lastBackupAt ? time(lastBackupAt) : "None",
        h("a", { href: href("admin", { tab: "backups" }) }, "Backups and schedule"),
      ),
  ];
}

/** @param {Figures} figures */
function collectionsOf({ stats, vectors }) {
  const covered = new Map(Object.entries(vectors.collections));
  const rows = stats.collections.map(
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
        vectors.enabled && [share, number(embedded)],
        folder && `${folder.path} (${folder.state}${skipped}${unpushed})`,
      ];
    },
  );
  const columns = ["Name", "Documents", "Revisions", "Embedded", "Folder"];
  return records("Collections", columns, rows, "There are none yet.");
}
