// The admin page: API keys and backups.

import { get, post, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { size, time } from "../lib/format.js";
import { session } from "../lib/session.js";
import { confirmed } from "../parts/dialogs.js";
import {
  acting,
  badge,
  button,
  card,
  collectionChoice,
  field,
  heading,
  notice,
  quiet,
  snippet,
  submit,
  table,
  toast,
} from "../parts/widgets.js";

/** @type {View} */
export async function adminView(_, signal) {
  const cards = await Promise.all([keysCard(signal), backupsCard(signal)]);
  return { title: "Admin", node: h("div", { class: "page stack" }, heading("Admin"), cards) };
}

/** @param {AbortSignal} signal */
async function keysCard(signal) {
  const [listing, made] = [h("div"), h("div", { role: "status" })];
  const name = h("input", { required: true, placeholder: "support-bot" });
  const readOnly = h("input", { type: "checkbox", checked: true });
  let collection = "";

  async function list() {
    const { keys } = await get("mcp/keys", {}, signal);
    const rows = keys.map((/** @type {Json} */ key) => [
      [key.name, " ", key.disabled && badge("Disabled", "bad")],
      h("code", {}, key.fingerprint),
      `${key.readOnly ? "Reads" : "Reads and writes"} ${key.collections?.join(", ") ?? "everything"}`,
      key.expiresAt ? time(key.expiresAt) : "Never",
      !session.isReadOnly && button("Revoke", () => revoke(key), "small"),
    ]);
    const columns = ["Name", "Fingerprint", "Permissions", "Expires", "Action"];
    fill(listing, rows.length ? table("Keys", columns, rows) : quiet("There are no keys."));
  }

  async function create() {
    const request = {
      name: name.value,
      readOnly: readOnly.checked,
      collections: collection || null,
    };
    const { key } = await post("mcp/keys", request);
    fill(
      made,
      notice("info", h("p", {}, "Copy this key now. It is never shown again."), snippet(key)),
    );
    name.value = "";
    await list();
  }

  /** @param {Json} key */
  async function revoke(key) {
    if (
      !(await confirmed(
        `Revoke ${key.name}?`,
        "Clients that use it lose access at once.",
        "Revoke",
      ))
    )
      return;
    await send("DELETE", "mcp/keys", { key: key.fingerprint });
    fill(made);
    await list();
  }

  const [{ collections }] = await Promise.all([get("stats", {}, signal), list()]);
  const names = collections.map((/** @type {Json} */ collection) => collection.name);
  const form = h(
    "form",
    { class: "row bottom", onsubmit: acting(create) },
    field("Name", name),
    field(
      "Collection",
      collectionChoice(names, "", (chosen) => (collection = chosen)),
    ),
    h("label", { class: "check" }, readOnly, "Read only"),
    submit("Create key"),
  );
  const unused =
    "Authentication is off, so anyone who reaches REST can use it. Keys take effect once MDDB_AUTH_ENABLED or MDDB_MCP_API_KEY_ENABLED is on.";
  return card(
    "Keys",
    !session.isClosed && quiet(unused),
    !session.isReadOnly && form,
    made,
    listing,
  );
}

/** @param {AbortSignal} signal */
async function backupsCard(signal) {
  const listing = h("div");

  async function list() {
    const { backups, total } = await get("backups", { limit: 100 }, signal);
    const rows = backups.map((/** @type {Json} */ backup) => [
      h("span", { title: backup.backup }, backup.name),
      size(backup.size),
      time(backup.createdAt),
      !session.isReadOnly && button("Restore", () => restore(backup.name), "small"),
    ]);
    const whole = table("Backups", ["File", "Size", "Created", "Action"], rows);
    fill(
      listing,
      rows.length ? whole : quiet("There are no backups."),
      total > rows.length && quiet("Older ones are not listed."),
    );
  }

  async function create() {
    toast(`Created ${(await post("backup", {})).name}`);
    await list();
  }

  /** @param {string} name */
  async function restore(name) {
    const effect =
      "Every collection is replaced. What is there now is kept as another backup, and users and keys stay.";
    if (!(await confirmed(`Restore ${name}?`, effect, "Restore"))) return;
    await post("restore", { from: name });
    toast(`Restored ${name}`);
    await list();
  }

  await list();
  return card(
    "Backups",
    !session.isReadOnly && h("div", { class: "row" }, button("Back up now", create, "primary")),
    listing,
  );
}
