// What a page does when it is opened during an outage: say so, and load once the server is back.

import { ApiError } from "./api.js";
import { byId, h } from "./dom.js";
import { TIMEOUT_SECONDS, checkHealth } from "./health.js";
import { reload } from "./routes.js";
import { attempts, poll } from "./timing.js";

const RETRY_MILLISECONDS = 2000;
const WAITING = "The server is not responding. This page loads as soon as it does.";

const nextAttempt = attempts(new AbortController().signal);

/** @type {<Value>(loading: Promise<Value>) => Promise<Value>} */
export async function outlastingOutage(loading) {
  const attempt = nextAttempt();
  const warning = h("div", { class: "toast error" }, WAITING);
  const timer = setTimeout(() => byId("toasts").append(warning), TIMEOUT_SECONDS * 1000);
  const stopWarning = () => (clearTimeout(timer), warning.remove());
  attempt.addEventListener("abort", stopWarning);
  try {
    return await loading;
  } catch (error) {
    if (error instanceof ApiError && ["unreachable", "unavailable"].includes(error.code)) {
      const reloadIfUp = async () => (await checkHealth(attempt)).isUp && reload();
      poll(RETRY_MILLISECONDS, reloadIfUp, () => {}, attempt); // Until a page starts to load.
    }
    throw error;
  } finally {
    stopWarning();
  }
}
