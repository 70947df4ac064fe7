// The MCP page: the tools, recent clients, and how to connect a client.

import { credential, get } from "../lib/api.js";
import { fill, h, update } from "../lib/dom.js";
import { number, time } from "../lib/format.js";
import { CLIENT, STATELESS, callOf, perform } from "../lib/mcp.js";
import { href, note } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { attempts, poll } from "../lib/timing.js";
import { records } from "../parts/records.js";
import { toolForm } from "../parts/tool-form.js";
import {
  acting,
  badge,
  button,
  card,
  choice,
  facts,
  field,
  heading,
  messageOf,
  notice,
  quiet,
  snippet,
  submit,
} from "../parts/widgets.js";

/** @typedef {import("../lib/mcp.js").Port} Port */

/** @type {Record<string, string>} */
const AUTH_LABELS = { none: "None", oauth: "OAuth", key: "A key" };
const APPROVED_URL = "mddbd.mcp-url";
const CLIENTS_POLL_MILLISECONDS = 5000;
const UNAPPROVED = "Check the URL above and choose Connect, which sends your credential there.";

/** @type {View} */
export async function mcpView(params, signal) {
  const { mcp } = session.config.protocols;
  if (!mcp.enabled) {
    const off = notice("info", "This daemon does not serve MCP, since MDDB_MCP_ENABLED is off.");
    return { title: "MCP", node: h("div", { class: "page stack" }, heading("MCP"), off) };
  }
  const approved = localStorage.getItem(APPROVED_URL);
  const url = h("input", { type: "url", required: true, value: approved ?? likelyUrl(mcp.addr) });
  const key = h("input", { type: "password", autocomplete: "off" });
  const [tools, configs] = [h("div"), h("div", { class: "stack" })];

  const nextAttempt = attempts(signal);

  /** @param {boolean} isChosen Whether the user has approved the URL. It is kept if it works. */
  async function show(isChosen) {
    // Behind a container or a tunnel, the guessed port may belong to another program.
    const mayCall = isChosen || !credential.get();
    const attempt = nextAttempt();
    const port = { url: url.value, secret: key.value || credential.get() };
    /** @param {HTMLElement} place @param {Promise<Child>} view */
    const put = async (place, view) => {
      const content = await view.catch((error) => notice("error", messageOf(error)));
      if (!attempt.aborted) fill(place, content);
    };
    fill(tools, quiet(mayCall ? "Connecting…" : UNAPPROVED));
    // This is not awaited, since a port that is not published may never respond.
    if (mayCall) {
      const listing = toolsView(port, mcp.supportedRevisions, params.get("tool"), attempt);
      put(
        tools,
        listing.then((view) => (isChosen && localStorage.setItem(APPROVED_URL, port.url), view)),
      );
    }
    await put(configs, configsView(mcp.publicUrl ? `${mcp.publicUrl}/mcp` : port.url, attempt));
  }

  function reset() {
    localStorage.removeItem(APPROVED_URL);
    [url.value, key.value] = [likelyUrl(mcp.addr), ""];
    return show(false);
  }

  const clients = session.isAdmin && (await clientsCard(signal));
  await show(Boolean(approved));
  const revisions = mcp.supportedRevisions.map((/** @type {string} */ revision) =>
    badge(`${revision} ${revision === STATELESS ? "stateless" : "handshake"}`),
  );
  const server = card(
    "Server",
    facts([
      ["Revisions", h("span", { class: "row" }, revisions)],
      [
        "Pin",
        mcp.revisionPinned
          ? `${mcp.revision}, by MDDB_MCP_PROTOCOL_VERSION`
          : "None: each request chooses",
      ],
    ]),
    h(
      "form",
      { class: "stack start", onsubmit: acting(() => show(true)) },
      field("URL", url, "Change the port if a container or a proxy publishes it as another."),
      field(
        "Key",
        key,
        session.isClosed
          ? "Without one, your own permissions are used."
          : "Only if the port asks for one.",
      ),
      h("div", { class: "row" }, submit("Connect"), button("Reset", reset)),
    ),
  );
  const top = h("div", { class: "halves" }, server, card("Connect an agent", configs));
  const node = h(
    "div",
    { class: "page stack" },
    heading("MCP"),
    top,
    clients,
    card("Tools", tools),
  );
  return { title: "MCP", node };
}

/** @param {string} listensOn */
function likelyUrl(listensOn) {
  const port = /:(\d+)$/.exec(listensOn)?.[1];
  return `${location.protocol}//${port ? `${location.hostname}:${port}` : location.host}/mcp`;
}

/** Lists the recent clients, other than the console itself, for as long as the page is open. */
async function clientsCard(/** @type {AbortSignal} */ signal) {
  const listing = h("div");

  async function refresh() {
    /** @type {{clients: Json[]}} */
    const { clients } = await get("mcp/clients", {}, signal);
    const rows = clients
      .filter((client) => client.name !== CLIENT.name)
      .map((client) => [
        `${client.name} ${client.version}`.trim() || client.userAgent || "Unnamed",
        [
          badge(client.revision, client.usesHandshake || client.refused ? "" : "good"),
          client.refused && badge("Refused", "bad"),
        ],
        [client.principal, client.address].filter(Boolean).join(" at "),
        number(client.requests),
        time(client.lastSeen),
      ]);
    const columns = ["Client", "Revision", "From", "Requests", "Last seen"];
    const none = "No client has connected to the MCP port since the daemon started.";
    update(listing, records("Recent clients", columns, rows, none));
  }

  await refresh();
  poll(CLIENTS_POLL_MILLISECONDS, refresh, messageOf, signal);
  return card("Recent clients", listing);
}

/** @param {string} url @param {AbortSignal} signal */
async function configsView(url, signal) {
  const answers = await Promise.all(
    [undefined, "key"].map((auth) => get("mcp/client-configs", { url, auth }, signal)),
  );
  /** @type {Record<string, Json[]>} */
  const configs = Object.fromEntries(answers.map((answer) => [answer.auth, answer.configs]));
  const ways = Object.keys(configs).map((auth) => [auth, AUTH_LABELS[auth]]);
  const clients = configs.key.map((config) => [config.client, config.title]);
  const chosen = { client: clients[0][0], auth: ways[0][0] };
  const shown = h("div", { class: "stack" });
  const show = (/** @type {Partial<typeof chosen>} */ change) => {
    const { client, auth } = Object.assign(chosen, change);
    const { instructions, text } = configs[auth].find((config) => config.client === client);
    const parts = instructions
      .split("`")
      .map((/** @type {string} */ part, /** @type {number} */ n) =>
        n % 2 ? h("code", {}, part) : part,
      );
    const keysPage = session.isAdmin ? href("admin", { tab: "keys" }) : href("account");
    const orHere = auth === "key" && [" ", h("a", { href: keysPage }, "Or create one here.")];
    fill(
      shown,
      quiet(parts, instructions.includes("keys create") && orHere),
      text && snippet(text),
    );
  };
  show({});
  return [
    choice("Client", clients, chosen.client, (client) => show({ client })),
    choice("Authentication", ways, chosen.auth, (auth) => show({ auth })),
    shown,
  ];
}

/** @param {Port} port @param {string[]} revisions @param {string | null} wanted @param {AbortSignal} signal */
async function toolsView(port, revisions, wanted, signal) {
  /** @type {Json[]} */
  const tools = [];
  for (let page = { nextCursor: undefined, tools: [] }; !tools.length || page.nextCursor;) {
    page = await perform(
      port,
      callOf(revisions[0], "tools/list", { cursor: page.nextCursor }),
      signal,
    );
    if (!page.tools.length) return quiet("No tools are available to you.");
    tools.push(...page.tools);
  }
  const form = h("div");
  const links = tools.map((tool, place) => {
    const address = href("mcp", { tool: tool.name });
    const onclick = acting(() => (note(address), show(place)));
    return h("a", { href: address, onclick }, tool.name);
  });
  const show = (/** @type {number} */ chosen) => {
    links.forEach((link, place) => (link.ariaCurrent = place === chosen ? "true" : null));
    fill(form, toolForm(tools[chosen], port, revisions, signal));
  };
  show(
    Math.max(
      0,
      tools.findIndex((tool) => tool.name === wanted),
    ),
  );
  return h("div", { class: "tools" }, h("nav", { "aria-label": "Tools" }, links), form);
}
