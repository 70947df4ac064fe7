// The top bar: navigation, the colour scheme and the signed-in user.

import { byId, fill, h } from "../lib/dom.js";
import { drafted, dropDrafts } from "../lib/drafts.js";
import { count } from "../lib/format.js";
import { go, href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { confirmed } from "./dialogs.js";
import { badge, button, messageOf } from "./widgets.js";

const THEME = "mddbd.theme";
const PAGES = [
  ["Search", ""],
  ["Collections", "collections", "collection", "document", "edit", "history"],
  ["Changes", "changes"],
  ["Review", "review"],
  ["MCP", "mcp"],
  ["Status", "status"],
  ["Admin", "admin"],
];

const proposalCount = h("span", {});
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(THEME) ?? "";

/** @param {string} view */
export function showBar(view) {
  showProposalCount();
  const isIn = !session.mustSignIn;
  const links = PAGES.filter(([, name]) => name !== "admin" || session.isAdmin).map(
    ([label, ...names]) =>
      h(
        "a",
        { href: href(names[0]), "aria-current": names.includes(view) && "page" },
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

function themeButton() {
  const isDark = () =>
    root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
  const label = () => (isDark() ? "Light" : "Dark");
  const change = () => {
    localStorage.setItem(THEME, (root.dataset.theme = isDark() ? "light" : "dark"));
    element.textContent = label();
  };
  const element = button(label(), change, "small");
  return element;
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
