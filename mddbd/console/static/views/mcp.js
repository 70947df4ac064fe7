// The MCP page: the tools, recent clients, and how to connect a client.

import { credential, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number, time } from "../lib/format.js";
import { STATELESS, callOf, perform } from "../lib/mcp.js";
import { href, note } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { attempts } from "../lib/timing.js";
import { toolForm } from "../parts/tool-form.js";
import {
  acting,
  badge,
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
  table,
} from "../parts/widgets.js";

/** @typedef {import("../lib/mcp.js").Port} Port */

const APPROVED_URL = "mddbd.mcp-url";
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

  /** @param {boolean} mayCall */
  async function show(mayCall) {
    const attempt = nextAttempt();
    const port = { url: url.value, secret: key.value || credential.get() };
    /** @param {HTMLElement} place @param {Promise<Child>} view */
    const put = async (place, view) => {
      const content = await view.catch((error) => notice("error", messageOf(error)));
      if (!attempt.aborted) fill(place, content);
    };
    fill(tools, quiet(mayCall ? "Connecting…" : UNAPPROVED));
    // This is not awaited, since a port that is not published may never respond.
    if (mayCall) put(tools, toolsView(port, mcp.supportedRevisions, params.get("tool"), attempt));
    await put(configs, configsView(mcp.publicUrl ? `${mcp.publicUrl}/mcp` : port.url, attempt));
  }

  function connect() {
    localStorage.setItem(APPROVED_URL, url.value);
    return show(true);
  }

  const clients = session.isAdmin && clientsView((await get("mcp/clients", {}, signal)).clients);
  // Behind a container or a tunnel, the guessed port may belong to another program.
  await show(Boolean(approved) || !credential.get());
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
      { class: "stack start", onsubmit: acting(connect) },
      field("URL", url, "Change the port if a container or a proxy publishes it as another."),
      field(
        "Key",
        key,
        session.isClosed
          ? "Without one, your own permissions are used."
          : "Only if the port asks for one.",
      ),
      submit("Connect"),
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

/** @param {Json[]} clients */
function clientsView(clients) {
  const rows = clients.map((client) => [
    `${client.name} ${client.version}`.trim() || client.userAgent || "Unnamed",
    badge(client.revision, client.usesHandshake ? "warning" : "good"),
    [client.principal, client.address].filter(Boolean).join(" at "),
    number(client.requests),
    time(client.lastSeen),
  ]);
  const columns = ["Client", "Revision", "From", "Requests", "Last seen"];
  const none = quiet("No client has connected to the MCP port since the daemon started.");
  return card("Recent clients", rows.length ? table("Recent clients", columns, rows) : none);
}

/** @param {string} url @param {AbortSignal} signal */
async function configsView(url, signal) {
  const ways = [session.isClosed ? ["oauth", "OAuth"] : ["none", "None"], ["key", "A key"]];
  /** @type {Record<string, Json[]>} */
  const configs = {};
  for (const [auth] of ways) {
    configs[auth] = (await get("mcp/client-configs", { url, auth }, signal)).configs;
  }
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
    fill(shown, quiet(parts), text && snippet(text));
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
