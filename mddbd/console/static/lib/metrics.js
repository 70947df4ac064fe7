// Request rates and latencies, computed from two scrapes of /metrics.

import { request } from "./api.js";

const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)$/;
/** Requests to exclude: streams, which last for minutes, and the console's own polling. */
const UNCOUNTED =
  /path="\/(console\/.*|(v1\/)?(events|health.*|metrics|stats|vector-stats)|)"|method="GET",path="\/(mcp|sse)"/;

/** @typedef {{at: number, rest: number, mcp: number, buckets: Map<number, number>}} Reading */

/** @type {(signal: AbortSignal) => Promise<Reading>} */
export async function readMetrics(signal) {
  const text = await (await request("metrics", { signal })).text();
  const reading = { at: performance.now() / 1000, rest: 0, mcp: 0, buckets: new Map() };
  for (const line of text.split("\n")) {
    const [, name, labels = "", value] = SAMPLE.exec(line) ?? [];
    if (UNCOUNTED.test(labels)) continue;
    if (name === "mddb_mcp_calls_total") reading.mcp += Number(value);
    if (name === "mddb_http_requests_total" && labels.includes('path="/v1/')) {
      reading.rest += Number(value);
    }
    if (name === "mddb_http_request_duration_seconds_bucket") {
      const bound = Number(/le="([^"]+)"/.exec(labels)?.[1].replace("+Inf", "Infinity"));
      reading.buckets.set(bound, (reading.buckets.get(bound) ?? 0) + Number(value));
    }
  }
  return reading;
}

/**
 * Compares two scrapes. A latency is null if there was no request.
 * @param {Reading} before @param {Reading} after
 */
export function between(before, after) {
  const seconds = after.at - before.at;
  const buckets = [...after.buckets]
    .map(([bound, total]) => [bound, total - (before.buckets.get(bound) ?? 0)])
    .sort(([a], [b]) => a - b);
  return {
    rest: Math.max(0, after.rest - before.rest) / seconds,
    mcp: Math.max(0, after.mcp - before.mcp) / seconds,
    p50: quantile(buckets, 0.5),
    p95: quantile(buckets, 0.95),
  };
}

/** Estimates a quantile in milliseconds, by linear interpolation within its bucket. */
function quantile(/** @type {number[][]} */ buckets, /** @type {number} */ share) {
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (rank <= 0) return null;
  const place = buckets.findIndex(([, total]) => total >= rank);
  const [low, below] = buckets[place - 1] ?? [0, 0];
  const [high, total] = buckets[place];
  return 1000 * (high === Infinity ? low : low + ((high - low) * (rank - below)) / (total - below));
}
