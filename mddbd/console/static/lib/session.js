// The console's session: the current user and their permissions.

import { authorization, credential, get, request } from "./api.js";

const EVERY_RIGHT = { admin: true, mayWrite: ["*"] };

export const session = {
  isClosed: document.documentElement.dataset.signIn === "true",
  /** @type {Json} */
  config: null,
  /** @type {Json} */
  me: null,
  isReadOnly: true,
  openProposals: 0,

  get mustSignIn() {
    return this.isClosed && !credential.get();
  },

  get isAdmin() {
    return Boolean(this.me?.admin);
  },

  /** Loads the session for each view, since permissions and the model can change at any time. */
  async load() {
    const [config, health, me] = await Promise.all([
      get("config"),
      get("health"),
      this.isClosed ? get("auth/me") : EVERY_RIGHT,
      this.countProposals(),
    ]);
    Object.assign(this, { config, me, isReadOnly: health.mode === "read" });
  },

  /** Forgets the credential, and revokes it if it is a login token. A key stays valid. */
  async signOut() {
    const secret = credential.get();
    credential.clear();
    if (secret?.split(".").length !== 3) return;
    const headers = authorization(secret);
    await request("v1/auth/logout", { method: "POST", headers, keepalive: true }).catch((error) => {
      if (error.code === "unauthorized") return;
      error.message = `Signed out here, but the token was not revoked. ${error.message}`;
      throw error;
    });
  },

  async countProposals() {
    this.openProposals = (await get("proposals", { diffs: "false", limit: 1 })).total;
  },

  /** @param {string} [collection] If omitted, any collection counts. */
  mayWrite(collection) {
    /** @type {string[]} */
    const granted = this.isAdmin ? ["*"] : (this.me?.mayWrite ?? []);
    const isGranted = (/** @type {string} */ name) =>
      !collection || [collection, "*"].includes(name);
    return !this.isReadOnly && granted.some(isGranted);
  },

  /**
   * Returns whether a document can be changed. One in a watched folder may be read-only.
   * @param {Address} address
   */
  async mayChange({ collection, key }) {
    if (!this.mayWrite(collection)) return false;
    return (await get("browse", { collection, keyPrefix: key, limit: 1 })).takesWrites;
  },
};
