// The MCP clients that users have connected through OAuth.

import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { time } from "../../lib/format.js";
import { session } from "../../lib/session.js";
import { dangerButton, records, section } from "../../parts/records.js";
import { button, quiet } from "../../parts/widgets.js";
import { collectionLabel } from "./grants.js";

/** @type {Record<string, string>} */
const SCOPES = { read: "Read", propose: "Propose", write: "Read and write" };

/** @param {AbortSignal} signal @param {"own" | "all"} whose */
export async function clientsSection(signal, whose) {
  const [listing, username] = [
    h("div", { class: "stack start" }),
    whose === "own" && session.me.username,
  ];

  /** @param {Json[]} earlier The clients of the pages that are already shown. */
  async function load(earlier) {
    const page = await get("auth/clients", { username, offset: earlier.length }, signal);
    const clients = [...earlier, ...page.clients];
    const rows = clients.map((client) => [
      h(
        "div",
        {},
        h("b", {}, client.clientName),
        h("div", { class: "quiet" }, client.redirectHost),
      ),
      ...(username ? [] : [client.username]),
      `${SCOPES[client.scope]}: ${client.collections.map(collectionLabel).join(", ")}`,
      time(client.createdAt),
      time(client.refreshedAt),
      !session.isReadOnly &&
        dangerButton(
          "Disconnect",
          client.clientName,
          "It loses access until it signs in again.",
          () => send("DELETE", `auth/clients/${client.id}`).then(() => load([])),
        ),
    ]);
    const columns = [
      "Client",
      ...(username ? [] : ["User"]),
      "Access",
      "Connected",
      "Renewed",
      "Actions",
    ];
    fill(
      listing,
      records("Connected clients", columns, rows, "No client is connected."),
      page.hasMore && button("Show more", () => load(clients), "small"),
    );
  }

  await load([]);
  const about = `MCP clients that signed in through OAuth, and act for ${username ? "you" : "a user"}.`;
  return section("Connected clients", null, quiet(about), listing);
}
