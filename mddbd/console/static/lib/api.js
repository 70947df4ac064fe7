// The client of the public REST API. The console has no other access to the database.

const CREDENTIAL = "mddbd.credential";
const SIGN_IN_REASON = "mddbd.sign-in-reason";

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
  set(secret) {
    localStorage.removeItem(SIGN_IN_REASON);
    localStorage.setItem(CREDENTIAL, secret);
  },
  /** @param {string} [reason] What the sign-in form of every tab then says. */
  clear(reason = "") {
    localStorage.setItem(SIGN_IN_REASON, reason);
    localStorage.removeItem(CREDENTIAL);
  },
  reasonCleared: () => localStorage.getItem(SIGN_IN_REASON),
  /** Returns whether it is a login token, and not a key. */
  isToken: () => credential.get()?.split(".").length === 3,
};

/** Whether the server requires authentication. A restart can change that under an open tab. */
export const authentication = { isOn: document.documentElement.dataset.signIn === "true" };

/** Whether a response has shown that requests count against a rate limit. */
export const rateLimit = { isOn: false };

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

/**
 * Returns the error of a response. If the current credential was refused, the user must sign in.
 * @type {(status: number, text: string, sent?: string | null) => ApiError}
 */
export function refusal(status, text, sent = credential.get()) {
  const error = errorOf(status, text);
  if (status === 401 && sent === credential.get() && (sent || !authentication.isOn)) {
    credential.clear(
      authentication.isOn
        ? `You were signed out: ${error.message}.`
        : "This server now requires you to sign in.",
    );
    authentication.isOn = true;
    dispatchEvent(new Event("mddbd:reload"));
  }
  return error;
}

/** @type {(status: number, text: string) => ApiError} */
function errorOf(status, text) {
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
  const sent = credential.get();
  const response = await reaching(fetch(path, { headers: authorization(sent), ...options }));
  rateLimit.isOn ||= response.headers.has("X-RateLimit-Limit");
  if (!response.ok) throw refusal(response.status, await reaching(response.text()), sent);
  return response;
}

/**
 * Presents a password or a credential, whose refusal does not end the session.
 * @type {(route: string, secret: string | null, body?: object) => Promise<Json>}
 */
export async function present(route, secret, body) {
  const options = { method: body ? "POST" : "GET", body: JSON.stringify(body), keepalive: true };
  const response = await reaching(
    fetch(`v1/${route}`, { ...options, headers: authorization(secret) }),
  );
  if (!response.ok) throw errorOf(response.status, await reaching(response.text()));
  return reaching(response.json());
}

/**
 * Streams a file or a form from disk, and returns the finished call, whatever its status. `fetch`
 * would report no progress.
 * @type {(method: string, route: string, body: Blob | FormData, onProgress: (share: number) => void, signal?: AbortSignal) => Promise<XMLHttpRequest>}
 */
export function upload(method, route, body, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, `v1/${route}`);
    for (const [name, value] of Object.entries(authorization())) call.setRequestHeader(name, value);
    call.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
    call.onload = () => resolve(call);
    call.onerror = () => reject(unreachable());
    call.onabort = () => reject(signal?.reason);
    signal?.addEventListener("abort", () => call.abort());
    call.send(body);
  });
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
