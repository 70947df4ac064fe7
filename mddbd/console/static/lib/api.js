// The client of the public REST API. The console has no other access to the database.

const CREDENTIAL = "mddbd.credential";

export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const credential = {
  get: () => localStorage.getItem(CREDENTIAL),
  /** @param {string} secret */
  set: (secret) => localStorage.setItem(CREDENTIAL, secret),
  clear: () => localStorage.removeItem(CREDENTIAL),
};

// Another tab has signed in or out.
addEventListener("storage", ({ key }) => {
  if (key === CREDENTIAL) dispatchEvent(new Event("mddbd:reload"));
});

/** @returns {Record<string, string>} */
export function authorization(secret = credential.get()) {
  // Without a credential, the server records the client's name as the author of a write.
  return secret ? { Authorization: `Bearer ${secret}` } : { "X-Client-Name": "mddbd-console" };
}

export function unreachable() {
  return new ApiError("unreachable", "The server cannot be reached. Is mddbd still running?");
}

/** @type {(status: number, text: string) => ApiError} */
export function refusal(status, text) {
  if (status === 401 && credential.get()) {
    credential.clear();
    dispatchEvent(new Event("mddbd:reload"));
  }
  try {
    const { code, error } = JSON.parse(text);
    if (error) return new ApiError(code, error);
  } catch {
    // The error came from a proxy, and is not JSON.
  }
  return new ApiError("unreachable", `The server answered with the status ${status}.`);
}

/**
 * Returns a successful response. Paths are relative, so that a proxy may add a path prefix.
 * @type {(path: string, options?: RequestInit) => Promise<Response>}
 */
export async function request(path, options = {}) {
  const response = await reaching(fetch(path, { headers: authorization(), ...options }));
  if (!response.ok) throw refusal(response.status, await reaching(response.text()));
  return response;
}

/** @type {(method: string, route: string, body?: object, signal?: AbortSignal) => Promise<Json>} */
export async function send(method, route, body, signal) {
  const response = await request(`v1/${route}`, { method, body: JSON.stringify(body), signal });
  return reaching(response.json());
}

/** @type {(route: string, body: object, signal?: AbortSignal) => Promise<Json>} */
export const post = (route, body, signal) => send("POST", route, body, signal);

/** @type {(route: string, fields?: Record<string, unknown>, signal?: AbortSignal) => Promise<Json>} */
export const get = (route, fields = {}, signal) =>
  send("GET", route + queryOf(fields), undefined, signal);

/** @param {Record<string, unknown>} fields Empty fields are omitted. */
export function queryOf(fields) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values].flat()) {
      if (value || value === 0) query.append(name, String(value));
    }
  }
  return query.size ? `?${query}` : "";
}

/** @template Value @param {Promise<Value>} network */
export async function reaching(network) {
  try {
    return await network;
  } catch (error) {
    throw error instanceof TypeError ? unreachable() : error;
  }
}
