// The list of collections that the user may read.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { heading } from "../parts/widgets.js";
import { collectionTiles, newCollectionButton, welcome } from "./welcome.js";

/** @type {View} */
export async function collectionsView(_, signal) {
  const { collections } = await get("collections", {}, signal);
  if (!collections.length) return welcome(collections, signal);
  const top = heading("Collections", newCollectionButton());
  const node = h("div", { class: "page stack" }, top, collectionTiles(collections));
  return { title: "Collections", node };
}
