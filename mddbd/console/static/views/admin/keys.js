// Keys: agent keys, which have grants of their own, and API keys, which act for a user.

import { ApiError, credential, get, post, send } from "../../lib/api.js";
import { append, fill, h } from "../../lib/dom.js";
import { time } from "../../lib/format.js";
import { session } from "../../lib/session.js";
import { checklist, dangerButton, form, records, section, select } from "../../parts/records.js";
import { badge, button, field, notice, quiet, snippet, submit } from "../../parts/widgets.js";
import { collectionNames } from "./grants.js";

const DAY_SECONDS = 86400;
const LIFETIMES = [
  [0, "Never"],
  [1, "In 1 day"],
  [7, "In 7 days"],
  [30, "In 30 days"],
  [90, "In 90 days"],
  [365, "In 1 year"],
];
const ACCESS = [
  ["read", "Read"],
  ["propose", "Propose changes"],
  ["write", "Read and write"],
];
const FINGERPRINT_LENGTH = 8;
const LOSS = "Clients that use it lose access at once.";

/** @param {AbortSignal} signal */
export async function agentKeysSection(signal) {
  const [listing, secrets] = [h("div"), newSecrets()];

  async function refresh() {
    const { keys } = await get("mcp/keys", {}, signal);
    const rows = keys.map((/** @type {Json} */ key) => {
      const body = { key: key.fingerprint };
      const verb = key.propose ? "Proposes to" : key.readOnly ? "Reads" : "Reads and writes";
      return [
        [h("b", {}, key.name), key.disabled && badge("Disabled", "bad")],
        h("code", {}, key.fingerprint),
        `${verb} ${key.collections?.join(", ") ?? "all collections"}`,
        expiryOf(key),
        !session.isReadOnly && [
          !key.disabled &&
            dangerButton(
              "Disable",
              key.name,
              `${LOSS} It stays listed, and cannot be enabled.`,
              () => post("mcp/keys/disable", body).then(refresh),
            ),
          dangerButton("Revoke", key.name, LOSS, () =>
            send("DELETE", "mcp/keys", body).then(refresh),
          ),
        ],
      ];
    });
    const columns = ["Name", "Fingerprint", "Access", "Expires", "Actions"];
    fill(listing, records("Agent keys", columns, rows, "There are no agent keys."));
  }

  const [names] = await Promise.all([collectionNames(signal), refresh()]);
  const name = h("input", { required: true, placeholder: "support-bot", autocomplete: "off" });
  const [access, lifetime] = [select(ACCESS), select(LIFETIMES)];
  const collections = checklist("Limit to collections", names);
  const another = h("input", { autocomplete: "off" });

  async function create() {
    const { keys } = await get("mcp/keys", {}, signal);
    if (keys.some((/** @type {Json} */ key) => key.name === name.value)) {
      throw new ApiError("conflict", `A key is already named ${name.value}: choose another name.`);
    }
    const chosen = [...collections.chosen(), another.value].filter(Boolean);
    const { key } = await post("mcp/keys", {
      name: name.value,
      readOnly: access.value === "read",
      propose: access.value === "propose",
      collections: chosen.length ? chosen : null,
      expiresAt: expiryAfter(lifetime),
    });
    secrets.add(name.value, key);
    name.value = "";
    await refresh();
  }

  const fields = [
    h(
      "div",
      { class: "fields" },
      field("Name", name),
      field("Access", access),
      field("Expires", lifetime),
    ),
    h(
      "div",
      { class: "fields" },
      names.length > 0 && collections.node,
      field(names.length ? "Another collection" : "Limit to a collection", another),
    ),
  ];
  const actions = h(
    "div",
    { class: "row" },
    submit("Create key"),
    quiet("With no collection chosen, the key has them all."),
  );
  const unused = " Keys take effect once MDDB_AUTH_ENABLED or MDDB_MCP_API_KEY_ENABLED is on.";
  return section(
    "Agent keys",
    null,
    quiet(
      "An agent key has its own access, and its changes carry its name.",
      !session.isClosed && unused,
    ),
    !session.isReadOnly && h("div", { class: "inset" }, form(fields, actions, create)),
    secrets.node,
    listing,
  );
}

/** @param {AbortSignal} signal @param {"own" | "all"} whose */
export async function userKeysSection(signal, whose) {
  const [listing, secrets, isOwn] = [h("div"), newSecrets(), whose === "own"];

  async function refresh() {
    const { keys } = await get("auth/api-keys", { all: !isOwn }, signal);
    const rows = keys.map((/** @type {Json} */ key) => {
      const fingerprint = key.keyHash.slice(0, FINGERPRINT_LENGTH);
      const effect = `${LOSS} Agent keys that it created are revoked too.`;
      const revoke = () => send("DELETE", `auth/api-keys/${key.keyHash}`).then(refresh);
      return [
        h("b", {}, key.description || "Unnamed"),
        ...(isOwn ? [] : [key.username]),
        h("code", {}, fingerprint),
        time(key.createdAt),
        expiryOf(key),
        !session.isReadOnly &&
          dangerButton("Revoke", key.description || fingerprint, effect, revoke),
      ];
    });
    const columns = [
      "Name",
      ...(isOwn ? [] : ["User"]),
      "Fingerprint",
      "Created",
      "Expires",
      "Actions",
    ];
    fill(listing, records("API keys", columns, rows, "There are no API keys."));
  }

  const name = h("input", { required: true, placeholder: "laptop", autocomplete: "off" });
  const lifetime = select(LIFETIMES);

  async function create() {
    const request = { description: name.value, expiresAt: expiryAfter(lifetime) };
    secrets.add(name.value, (await post("auth/api-key", request)).key);
    name.value = "";
    await refresh();
  }

  await refresh();
  if (!isOwn) {
    const about = "Each acts as its user, who creates it on the Account page.";
    return section("Users' API keys", null, quiet(about), listing);
  }
  const fields = h("div", { class: "fields" }, field("Name", name), field("Expires", lifetime));
  const creation = credential.isToken()
    ? h("div", { class: "inset" }, form(fields, h("div", {}, submit("Create key")), create))
    : quiet("A key cannot create another. Sign in with your password to create one.");
  return section(
    "Your API keys",
    null,
    quiet("An API key acts as you, with all of your access."),
    !session.isReadOnly && creation,
    secrets.node,
    listing,
  );
}

/** Shows each new key until the user dismisses it, whatever else happens in the list. */
function newSecrets() {
  const node = h("div", { class: "stack", role: "status" });
  /** @param {string} name @param {string} secret */
  function add(name, secret) {
    const done = button("Done", () => shown.remove(), "small");
    const advice = h("p", {}, "Copy the key ", h("b", {}, name), " now. It is never shown again.");
    const shown = notice("info", h("div", { class: "heading" }, advice, done), snippet(secret));
    append(node, shown);
  }
  return { node, add };
}

/** @param {HTMLSelectElement} lifetime */
function expiryAfter(lifetime) {
  const days = Number(lifetime.value);
  return days && Math.round(Date.now() / 1000) + days * DAY_SECONDS;
}

/** @param {{expiresAt: number}} key */
function expiryOf({ expiresAt }) {
  if (!expiresAt) return "Never";
  return [expiresAt * 1000 <= Date.now() && badge("Expired", "bad"), time(expiresAt)];
}
