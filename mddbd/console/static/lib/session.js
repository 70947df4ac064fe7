// The console's session: the current user and their permissions.

import { authentication, credential, get, present } from "./api.js";
import { outlastingOutage } from "./outage.js";

const EVERY_RIGHT = { admin: true, mayWrite: ["*"] };

export const session = {
  /** @type {Json} */
  config: null,
  /** @type {Json} */
  me: null,
  isReadOnly: true,
  openProposals: 0,

  get isClosed() {
    return authentication.isOn;
  },

  get mustSignIn() {
    return this.isClosed && !credential.get();
  },

  get isAdmin() {
    return Boolean(this.me?.admin);
  },

  /**
   * Loads the session for each view, since permissions and the model can change at any time.
   * @returns {Promise<void>}
   */
  async load() {
    const [config, health, me] = await outlastingOutage(
      Promise.all([
        get("config"),
        get("health"),
        this.isClosed ? get("auth/me").catch(unlessAuthenticationIsOff) : EVERY_RIGHT,
        this.countProposals(),
      ]),
    );
    if (config.authEnabled && me === EVERY_RIGHT) {
      authentication.isOn = true; // It was turned on, and a credential from before is still valid.
      return this.load();
    }
    authentication.isOn = config.authEnabled;
    Object.assign(this, { config, me, isReadOnly: health.mode === "read" });
  },

  /** Forgets the credential, and revokes it if it is a login token. A key stays valid. */
  async signOut() {
    const [secret, isToken] = [credential.get(), credential.isToken()];
    credential.clear();
    if (!isToken) return;
    await present("auth/logout", secret, {}).catch((error) => {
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

/** Without authentication, its routes do not exist. @param {Json} error */
function unlessAuthenticationIsOff(error) {
  if (error.code === "not_found") return EVERY_RIGHT;
  throw error;
}
