// The getting-started page, shown when there are no documents.

import { h } from "../lib/dom.js";
import { go, href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { answered } from "../parts/dialogs.js";
import { button, card, linkButton, quiet, snippet } from "../parts/widgets.js";

/** @returns {Shown} */
export function welcome() {
  const title = "No documents yet";
  if (!session.mayWrite()) {
    const why = quiet(
      "The collections that you may read are empty, and you cannot add to them here.",
    );
    return { title, node: h("div", { class: "page narrow stack" }, h("h1", {}, title), why) };
  }
  const key = session.isClosed ? ' -H "Authorization: Bearer $KEY"' : "";
  const body = `'{"collection": "notes", "key": "hello.md", "contentMd": "# Hello"}'`;
  const node = h(
    "div",
    { class: "page narrow stack" },
    h("h1", {}, title),
    quiet("Add some Markdown in any of these ways. It can be searched at once."),
    card("Write or upload here", h("div", { class: "row" }, newCollectionButton())),
    card(
      "Import a folder",
      quiet(
        "Run this on the daemon's machine. To keep the folder in sync, start the daemon with --watch notes=~/notes.",
      ),
      snippet("mddbd import ~/notes --collection notes"),
    ),
    card("Use the API", snippet(`curl ${new URL("v1/add", location.href)}${key} \\\n  -d ${body}`)),
    card(
      "Let an agent write",
      h("div", { class: "row" }, linkButton("Connect an agent", href("mcp"))),
    ),
  );
  return { title, node };
}

export function newCollectionButton() {
  const create = async () => {
    const collection = await answered("New collection", "Name", "notes", "Continue");
    if (collection) go(href("collection", { collection }));
  };
  return button("New collection", create, "primary");
}
