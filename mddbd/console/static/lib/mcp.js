// A minimal MCP client for either era, which can also show its request as a curl command.

import { ApiError, authorization, reaching, request } from "./api.js";
import { eventsIn } from "./events.js";

export const STATELESS = "2026-07-28";
export const CLIENT = { name: "mddbd console", version: "" };
export const CANCELLED = { action: "cancel" };

const CAPABILITIES = { elicitation: { form: {} } };
const SESSION = "Mcp-Session-Id";

/** @typedef {{url: string, secret: string | null}} Port */
/** @typedef {{headers: Record<string, string>, body: string}} Call */
/** @typedef {(question: {message: string, requestedSchema: Json}) => Promise<object>} Ask */

/**
 * Builds a call. mddbd also serves the handshake era without a session, so curl needs no other.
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
      "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
      "io.modelcontextprotocol/clientInfo": CLIENT,
    };
    params = { ...params, _meta };
  }
  return { headers, body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }) };
}

/**
 * Sends a call and returns its result. `ask` answers each question that the server has meanwhile.
 * @type {(port: Port, call: Call, signal: AbortSignal, ask?: Ask) => Promise<Json>}
 */
export async function perform({ url, secret }, call, signal, ask = async () => CANCELLED) {
  const address = await withOriginToken(url, signal);
  const headers = { ...call.headers, ...authorization(secret) };
  const silence = new ApiError("mcp", `No MCP server answers this browser at ${url}.`);

  /** @param {object} message */
  const post = (message) => {
    const body = JSON.stringify({ jsonrpc: "2.0", ...message });
    return fetch(address, { method: "POST", headers, body, signal });
  };

  /** @param {Json} request */
  async function exchange(request) {
    const response = await post(request);
    const session = response.headers.get(SESSION);
    if (session) headers[SESSION] = session;
    const isStream = response.headers.get("Content-Type")?.includes("event-stream");
    for await (const { data } of isStream
      ? eventsIn(response)
      : [{ data: await response.json() }]) {
      if (data.method === "elicitation/create")
        await post({ id: data.id, result: await ask(data.params) });
      else if (data.result) return data.result;
      else if (data.error) throw new ApiError("mcp", data.error.message ?? data.error);
    }
    throw silence;
  }

  try {
    const request = JSON.parse(call.body);
    const protocolVersion = headers["MCP-Protocol-Version"];
    if (protocolVersion !== STATELESS) {
      const params = { protocolVersion, capabilities: CAPABILITIES, clientInfo: CLIENT };
      await exchange({ id: 0, method: "initialize", params });
      await post({ method: "notifications/initialized" });
    }
    let result = await exchange(request);
    while (result.resultType === "input_required") {
      /** @type {Json} */
      const inputResponses = {};
      for (const [key, { params }] of Object.entries(result.inputRequests)) {
        inputResponses[key] = await ask(params);
      }
      const params = { ...request.params, inputResponses, requestState: result.requestState };
      result = await exchange({ ...request, id: ++request.id, params });
    }
    return result;
  } catch (error) {
    throw error instanceof ApiError || signal.aborted ? error : silence;
  } finally {
    // A session that cannot be ended expires by itself.
    if (headers[SESSION]) fetch(address, { method: "DELETE", headers }).catch(() => {});
  }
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
