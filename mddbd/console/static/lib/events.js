// The SSE client of /v1/events. It parses the stream itself: EventSource cannot send a credential.

import { ApiError, queryOf, request } from "./api.js";
import { pause } from "./timing.js";

const RETRY_MILLISECONDS = 2000;

/**
 * Streams events until the signal aborts, and resumes after any disconnection.
 * @param {{collection: string, after: number}} start
 * @param {(name: string, data: Json) => void} onEvent Also gets `broken`, with a message.
 * @param {AbortSignal} signal
 */
export async function follow({ collection, after }, onEvent, signal) {
  while (!signal.aborted) {
    let reason = "The connection was lost.";
    try {
      const response = await request(`v1/events${queryOf({ collection, after })}`, { signal });
      for await (const { name, data } of eventsIn(response)) {
        after = data.position ?? after;
        onEvent(name, data);
      }
    } catch (error) {
      if (error instanceof ApiError) reason = error.message;
    }
    if (!signal.aborted) onEvent("broken", reason);
    await pause(RETRY_MILLISECONDS, signal);
  }
}

/** @param {Response} response */
export async function* eventsIn(response) {
  const body = /** @type {ReadableStream} */ (response.body);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done;) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      const lines = block.split("\n");
      const field = (/** @type {string} */ start) =>
        lines.find((line) => line.startsWith(start))?.slice(start.length);
      const data = field("data: ");
      if (data) yield { name: field("event: ") ?? "message", data: JSON.parse(data) };
    }
  }
}
