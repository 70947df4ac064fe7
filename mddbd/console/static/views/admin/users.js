// Users: adding and deleting them, their passwords and their grants.

import { get, post, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { session } from "../../lib/session.js";
import { submitted } from "../../parts/dialogs.js";
import { dangerButton, records, section } from "../../parts/records.js";
import { badge, button, field, quiet, toast } from "../../parts/widgets.js";
import { grantButton, grantChips } from "./grants.js";

/** @param {AbortSignal} signal */
export async function usersSection(signal) {
  const listing = h("div");

  async function refresh() {
    const [{ users }, { permissions }] = await Promise.all([
      get("auth/users", {}, signal),
      get("auth/grants", {}, signal),
    ]);
    const rows = users.map((/** @type {Json} */ { username, admin, issuer, groups }) => [
      [h("b", {}, username), admin && badge("Admin", "good"), issuer && badge("Single sign-on")],
      groups.join(", ") || h("span", { class: "quiet" }, "None"),
      grantChips({ username }, permissions, refresh),
      !session.isReadOnly && [
        grantButton({ username }, refresh, signal),
        username !== session.me.username && [
          !issuer && button("Set password", () => setPassword(username), "small"),
          dangerButton("Delete", username, "Their keys, grants and clients go too.", () =>
            send("DELETE", `auth/users/${encodeURIComponent(username)}`).then(refresh),
          ),
        ],
      ],
    ]);
    const columns = ["User", "Groups", "Own grants", "Actions"];
    fill(listing, records("Users", columns, rows, "There are no users."));
  }

  function add() {
    const username = h("input", { required: true, autocomplete: "off", autocapitalize: "none" });
    const { node, input } = newPasswordField("Password");
    const next = quiet("A new user has no access until you grant some, or add them to a group.");
    submitted("Add user", [field("Username", username), node, next], "Add", async () => {
      await post("auth/register", { username: username.value, password: input.value });
      await refresh();
    });
  }

  await refresh();
  return section("Users", !session.isReadOnly && button("Add user", add, "primary"), listing);
}

/** @param {string} label */
export function newPasswordField(label) {
  const input = h("input", { type: "password", required: true, autocomplete: "new-password" });
  const node = h(
    "div",
    {},
    field(label, input),
    h("small", { class: "quiet" }, "At least 8 characters."),
  );
  return { node, input };
}

/** @param {string} username */
function setPassword(username) {
  const { node, input } = newPasswordField("New password");
  const effect = quiet("This signs them out and disconnects their clients. Their API keys stay.");
  submitted(`Set the password of ${username}`, [node, effect], "Save", async () => {
    await post("auth/password", { username, password: input.value });
    toast(`Set the password of ${username}`);
  });
}
