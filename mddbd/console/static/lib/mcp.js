// A minimal MCP client for either era, which can also show its request as a curl command.

import { ApiError, authorization, reaching, request } from "./api.js";
import { eventsIn } from "./events.js";

export const STATELESS = "2026-07-28";

/** @typedef {{url: string, secret: string | null}} Port */
/** @typedef {{headers: Record<string, string>, body: string}} Call */

/**
 * Builds a call. mddbd also serves the handshake era without a session, so one request is enough.
 * @type {(revision: string, method: string, params: Json, tool?: Json) => Call}
 */
export function callOf(revision, method, params, tool) {
  /** @type {Record<string, string>} */
  const headers = {
    "Content-Type": "application/json",
    Accept: "application/json, text/event-stream",
    "MCP-Protocol-Version": revision,
  };
  if (revision === STATELESS) {
    headers["Mcp-Method"] = method;
    if (tool) headers["Mcp-Name"] = forHeader(tool.name);
    for (const [name, value] of Object.entries(params.arguments ?? {})) {
      const mark = tool.inputSchema.properties[name]["x-mcp-header"];
      if (mark) headers[`Mcp-Param-${mark}`] = forHeader(String(value));
    }
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": revision,
      "io.modelcontextprotocol/clientCapabilities": {},
      "io.modelcontextprotocol/clientInfo": { name: "mddbd console", version: "" },
    };
    params = { ...params, _meta };
  }
  return { headers, body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }) };
}

/**
 * Sends a call and returns its result.
 * @type {(port: Port, call: Call, signal: AbortSignal) => Promise<Json>}
 */
export async function perform({ url, secret }, { headers, body }, signal) {
  const address = await withOriginToken(url, signal);
  let message;
  try {
    const all = { ...headers, ...authorization(secret) };
    const response = await fetch(address, { method: "POST", headers: all, body, signal });
    if (response.headers.get("Content-Type")?.includes("event-stream")) {
      for await (const { data } of eventsIn(response)) if (data.id === 1) message = data;
    } else {
      message = await response.json();
    }
  } catch (error) {
    if (signal.aborted) throw error;
  }
  if (message?.result) return message.result;
  const said = message?.error?.message ?? message?.error;
  throw new ApiError("mcp", said ?? `No MCP server answers this browser at ${url}.`);
}

/**
 * Adds a CSRF token, which proves to the MCP port (another origin) that this page is the console.
 * @type {(url: string, signal: AbortSignal) => Promise<string>}
 */
async function withOriginToken(url, signal) {
  const response = await request("console/origin-token", { method: "POST", signal });
  const { token } = await reaching(response.json());
  return `${url}${url.includes("?") ? "&" : "?"}origin_token=${token}`;
}

/** @type {(port: Port, call: Call) => string} */
export function asCurl({ url, secret }, { headers, body }) {
  const quoted = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(url)}`,
    ...(secret ? ['-H "Authorization: Bearer $KEY"'] : []),
    ...Object.entries(headers).map(([name, value]) => `-H ${quoted(`${name}: ${value}`)}`),
    `-d ${quoted(body)}`,
  ].join(" \\\n  ");
}

/** @param {string} text */
function forHeader(text) {
  if (/^[!-~]([ -~]*[!-~])?$/.test(text) && !text.startsWith("=?base64?")) return text;
  return `=?base64?${btoa(String.fromCharCode(...new TextEncoder().encode(text)))}?=`;
}
