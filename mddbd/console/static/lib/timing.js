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
