// The health check, under a time limit: a hung server accepts a connection and never answers.

import { ApiError, reaching } from "./api.js";

/** The server gives up on its own check after five seconds, and then says why. */
export const TIMEOUT_SECONDS = 6;

/**
 * @typedef {object} Health
 * @property {string} status The server's own, or "unreachable".
 * @property {boolean} isUp
 * @property {string[]} problems
 * @property {string} [error]
 * @property {number} [lastBackupAt]
 */

/** @type {(signal: AbortSignal) => Promise<Health>} */
export async function checkHealth(signal) {
  try {
    const { status, problems = [], error, lastBackupAgeSeconds: age } = await inTime(read, signal);
    const lastBackupAt = age === undefined ? undefined : Date.now() / 1000 - age;
    return { status, isUp: !error, problems, error, lastBackupAt };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return { status: "unreachable", isUp: false, problems: [], error: error.message };
  }
}

/** @type {<Value>(work: (signal: AbortSignal) => Promise<Value>, signal: AbortSignal) => Promise<Value>} */
export async function inTime(work, signal) {
  const timeout = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  try {
    return await work(AbortSignal.any([signal, timeout]));
  } catch (error) {
    if (!timeout.aborted || signal.aborted) throw error;
    throw new ApiError(
      "unreachable",
      `The server has not answered for ${TIMEOUT_SECONDS} seconds.`,
    );
  }
}

/** @param {AbortSignal} signal */
async function read(signal) {
  // The browser's cache would make other tabs wait behind this request.
  const response = await reaching(fetch("v1/health", { signal, cache: "no-store" }));
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const health = isJson && (await reaching(response.json()));
  if (typeof health?.status === "string") return health;
  throw new ApiError("unreachable", `A proxy answered for the server, with ${response.status}.`);
}
