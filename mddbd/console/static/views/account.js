// The account page: the user's own access, password, API keys and connected clients.

import { credential, present } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { reload } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { provider } from "../lib/single-sign-on.js";
import { form, section } from "../parts/records.js";
import { facts, field, heading, quiet, submit, toast } from "../parts/widgets.js";
import { clientsSection } from "./admin/clients.js";
import { collectionLabel } from "./admin/grants.js";
import { userKeysSection } from "./admin/keys.js";
import { newPasswordField } from "./admin/users.js";

/** @type {View} */
export async function accountView(_, signal) {
  const sections = session.isClosed
    ? await accountSections(signal)
    : quiet("Authentication is off, so there are no accounts.");
  const node = h("div", { class: "page stack admin" }, heading("Account"), sections);
  return { title: "Account", node };
}

/** @param {AbortSignal} signal */
export async function accountSections(signal) {
  if (!session.me.createdAt) return accessSection(); // An agent key has no user.
  const lists = await Promise.all([userKeysSection(signal, "own"), clientsSection(signal, "own")]);
  return [
    h("div", { class: "halves" }, accessSection(), !session.isReadOnly && passwordSection()),
    lists,
  ];
}

function accessSection() {
  const { username, admin, mayRead, mayWrite, mayPropose = [] } = session.me;
  const listed = (/** @type {string[]} */ names) => names.map(collectionLabel).join(", ");
  const hasNone = !admin && ![...mayRead, ...mayWrite, ...mayPropose].length;
  return section(
    "Your access",
    null,
    facts([
      ["Signed in as", username],
      ["Role", admin && "Admin"],
      ["Read", listed(mayRead)],
      ["Write", listed(mayWrite)],
      ["Propose", listed(mayPropose)],
    ]),
    hasNone && quiet("You have no access to any collection yet. Ask an admin for a grant."),
  );
}

function passwordSection() {
  const { username } = session.me;
  const current = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const { node, input } = newPasswordField("New password");

  async function change() {
    const [password, isToken] = [input.value, credential.isToken()];
    await present("auth/password", credential.get(), { currentPassword: current.value, password });
    // The change revokes every login token, this one included.
    if (isToken) {
      credential.set((await present("auth/login", null, { username, password })).token);
    }
    toast("Your password is changed, and your other sessions are signed out.");
    reload();
  }

  const actions = h("div", { class: "row" }, submit("Change password"));
  const external =
    provider && quiet(`If you sign in with ${provider}, change your password there.`);
  return section(
    "Password",
    null,
    external,
    form([field("Current password", current), node], actions, change),
  );
}
