// The admin page, with a tab for each job.

import { h } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { heading, notice } from "../parts/widgets.js";
import { accountSections, accountView } from "./account.js";
import { auditSection } from "./admin/audit.js";
import { backupsSections } from "./admin/backups.js";
import { clientsSection } from "./admin/clients.js";
import { groupsSection } from "./admin/groups.js";
import { agentKeysSection, userKeysSection } from "./admin/keys.js";
import { usersSection } from "./admin/users.js";

/** @typedef {(signal: AbortSignal, params: URLSearchParams) => Promise<Child>} Section */

/** @type {{name: string, label: string, needsUsers?: boolean, build: Section}[]} */
const TABS = [
  { name: "users", label: "Users", needsUsers: true, build: usersSection },
  { name: "groups", label: "Groups", needsUsers: true, build: groupsSection },
  {
    name: "keys",
    label: "Keys",
    build: (signal) =>
      Promise.all([agentKeysSection(signal), session.isClosed && userKeysSection(signal, "all")]),
  },
  {
    name: "clients",
    label: "Clients",
    needsUsers: true,
    build: (signal) => clientsSection(signal, "all"),
  },
  { name: "audit", label: "Audit log", build: auditSection },
  { name: "backups", label: "Backups", build: backupsSections },
  { name: "account", label: "Account", needsUsers: true, build: accountSections },
];

/** @type {View} */
export async function adminView(params, signal) {
  if (!session.isAdmin) return accountView(params, signal);
  const tabs = TABS.filter((tab) => session.isClosed || !tab.needsUsers);
  const current = tabs.find((tab) => tab.name === params.get("tab")) ?? tabs[0];
  const links = tabs.map((tab) => {
    const address = href("admin", { tab: tab.name });
    return h("a", { href: address, "aria-current": tab === current && "page" }, tab.label);
  });
  const open =
    "Authentication is off, so anyone who reaches this port is an admin. For users, groups and grants, set MDDB_AUTH_ENABLED=true.";
  const node = h(
    "div",
    { class: "page stack admin" },
    heading("Admin"),
    h("nav", { class: "page-tabs", "aria-label": "Admin" }, links),
    !session.isClosed && current === tabs[0] && notice("info", open),
    await current.build(signal, params),
  );
  return { title: `${current.label} · Admin`, node };
}
