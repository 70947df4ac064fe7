// Timing helpers that are cancelled when the user leaves the view.

/** @type {(milliseconds: number, signal: AbortSignal) => Promise<void>} */
export function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", end);
  });
}

/**
 * Gives each attempt its own signal, and aborts the previous attempt.
 * @param {AbortSignal} signal Aborts every attempt.
 */
export function attempts(signal) {
  let latest = new AbortController();
  return () => {
    latest.abort();
    latest = new AbortController();
    return AbortSignal.any([signal, latest.signal]);
  };
}

/**
 * Runs work after each pause while the tab is visible, until the signal aborts. It outlives errors
 * that `onError` does not rethrow.
 * @type {(milliseconds: number, work: () => Promise<unknown>, onError: (error: unknown) => unknown, signal: AbortSignal) => Promise<void>}
 */
export async function poll(milliseconds, work, onError, signal) {
  while (await pause(milliseconds, signal).then(() => !signal.aborted)) {
    if (!document.hidden) await work().catch(onError);
  }
}
