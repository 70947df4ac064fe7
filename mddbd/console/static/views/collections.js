// The list of collections that the user may read.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { heading, quiet } from "../parts/widgets.js";
import { newCollectionButton, welcome } from "./welcome.js";

/** @type {View} */
export async function collectionsView(_, signal) {
  const { collections } = await get("stats", {}, signal);
  if (!collections.length) return welcome();
  const tiles = collections.map(
    (/** @type {Json} */ { name, documentCount, description, folder }) =>
      h(
        "a",
        { class: "card tile", href: href("collection", { collection: name }) },
        h("h2", {}, name),
        quiet(count(documentCount, "document"), folder && ", watching a folder"),
        description && h("p", {}, description),
      ),
  );
  const top = heading("Collections", session.mayWrite() && newCollectionButton());
  return {
    title: "Collections",
    node: h("div", { class: "page stack" }, top, h("div", { class: "tiles" }, tiles)),
  };
}
