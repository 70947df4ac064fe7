// Who is using the console, and what they may do.

import { credential, get } from "./api.js";

const EVERY_RIGHT = { admin: true, mayWrite: ["*"] };

export const session = {
  isClosed: document.documentElement.dataset.signIn === "true",
  /** @type {Json} */
  config: null,
  /** @type {Json} */
  me: null,
  isReadOnly: true,

  get mustSignIn() {
    return this.isClosed && !credential.get();
  },

  get isAdmin() {
    return Boolean(this.me?.admin);
  },

  /** For each view, since rights and the model can change at any time. */
  async load() {
    const [config, health, me] = await Promise.all([
      get("config"),
      get("health"),
      this.isClosed ? get("auth/me") : EVERY_RIGHT,
    ]);
    Object.assign(this, { config, me, isReadOnly: health.mode === "read" });
  },

  /** @param {string} [collection] Without it, whether there is any. */
  mayWrite(collection) {
    /** @type {string[]} */
    const granted = this.isAdmin ? ["*"] : (this.me?.mayWrite ?? []);
    const isGranted = (/** @type {string} */ name) =>
      !collection || [collection, "*"].includes(name);
    return !this.isReadOnly && granted.some(isGranted);
  },

  /**
   * Whether its documents can be changed, which those of a watched folder may not be.
   * @param {Address} address
   */
  async mayChange({ collection, key }) {
    if (!this.mayWrite(collection)) return false;
    return (await get("browse", { collection, keyPrefix: key, limit: 1 })).takesWrites;
  },
};
