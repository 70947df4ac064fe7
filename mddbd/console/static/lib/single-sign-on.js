// Signing in through the identity provider, which sends the browser back to this page.

import { credential, reaching, request } from "./api.js";

const PENDING = "mddbd.single-sign-on";

/** The identity provider's host, or an empty string if there is none. */
export const provider = document.documentElement.dataset.provider ?? "";

/** @type {(step: string, fields?: object) => Promise<Json>} */
async function call(step, fields) {
  const body = JSON.stringify({ redirectUri: location.origin + location.pathname, ...fields });
  return reaching((await request(`console/oidc/${step}`, { method: "POST", body })).json());
}

/** Leaves for the provider. Session storage binds the sign-in to this tab. */
export async function startSingleSignOn() {
  const { url, flow } = await call("start");
  sessionStorage.setItem(PENDING, JSON.stringify({ flow, hash: location.hash }));
  location.assign(url);
}

/** Signs in if the URL holds the provider's response, and returns to the view that was wanted. */
export async function finishSingleSignOn() {
  const response = Object.fromEntries(new URLSearchParams(location.search));
  if (!provider || !response.state) return;
  const { flow = "", hash = "" } = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", location.pathname + hash);
  // Neither a link from elsewhere nor a refusal may disturb a session.
  if (!credential.get()) credential.set((await call("finish", { flow, response })).token);
}
