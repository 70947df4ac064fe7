// The top bar: navigation, the colour scheme and the signed-in user.

import { byId, fill, h } from "../lib/dom.js";
import { drafted, dropDrafts } from "../lib/drafts.js";
import { count } from "../lib/format.js";
import { go, href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { confirmed } from "./dialogs.js";
import { icon } from "./icons.js";
import { openSwitcher } from "./switcher.js";
import { badge, button, messageOf } from "./widgets.js";

const THEME = "mddbd.theme";
/** Each page's label and icon, and then its views. @type {[string, IconName, ...string[]][]} */
const PAGES = [
  ["Search", "search", ""],
  ["Collections", "folder", "collections", "collection", "document", "edit", "history"],
  ["Changes", "clock", "changes"],
  ["Review", "check", "review"],
  ["MCP", "plug", "mcp"],
  ["Status", "pulse", "status"],
  ["Admin", "shield", "admin"],
  ["Account", "person", "account"],
];

/** @typedef {import("./icons.js").IconName} IconName */

const proposalCount = h("span", { class: "count" });
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

/** @param {string} view */
export function showBar(view) {
  showProposalCount();
  const isIn = !session.mustSignIn;
  const links = PAGES.filter(([, , name]) => name !== (session.isAdmin ? "account" : "admin")).map(
    ([label, picture, ...names]) =>
      h(
        "a",
        { href: href(names[0]), "aria-current": names.includes(view) && "page" },
        icon(picture),
        label,
        names[0] === "review" && proposalCount,
      ),
  );
  const logo = h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 });
  fill(
    byId("bar"),
    h("a", { class: "brand", href: href("") }, logo, "mddbd"),
    isIn && h("nav", { "aria-label": "Pages" }, links),
    h(
      "div",
      { class: "row" },
      isIn && session.me && session.isReadOnly && badge("Read-only", "warning"),
      isIn && switcherButton(),
      themeButton(),
      isIn && session.isClosed && h("span", { class: "quiet user" }, session.me?.username),
      isIn && session.isClosed && button("Sign out", signOut, "small"),
    ),
  );
}

/** Shows how many proposals are open, from the session. */
function showProposalCount() {
  const total = session.openProposals;
  fill(proposalCount, total > 0 && [" ", badge(String(total), "warning")]);
}

export async function refreshProposalCount() {
  if (session.mustSignIn || !session.me || document.hidden) return;
  await session.countProposals().catch(messageOf);
  showProposalCount();
}

function switcherButton() {
  const keys = /Mac|iPhone|iPad/.test(navigator.userAgent) ? "⌘K" : "Ctrl K";
  const element = button("", openSwitcher, "small go-to");
  element.title = "Go to a document by its name";
  element.ariaKeyShortcuts = "Control+K Control+O Meta+K Meta+O";
  return fill(element, icon("document"), "Go to", h("kbd", {}, keys));
}

function themeButton() {
  const isDark = () =>
    root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
  const show = () => {
    element.ariaLabel = element.title = isDark() ? "Light" : "Dark";
    return fill(element, icon(isDark() ? "sun" : "moon"));
  };
  const change = () => {
    localStorage.setItem(THEME, (root.dataset.theme = isDark() ? "light" : "dark"));
    show();
  };
  const element = button("", change, "icon-only");
  return show();
}

async function signOut() {
  const unsaved = drafted().length;
  const loss = `This discards the unsaved text of ${count(unsaved, "document")}.`;
  if (unsaved && !(await confirmed("Sign out?", loss, "Sign out"))) return;
  dropDrafts();
  const revoking = session.signOut();
  go(href(""));
  await revoking;
}
