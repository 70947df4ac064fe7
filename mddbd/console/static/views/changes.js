// The live change feed: what changed, and who changed it.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { follow } from "../lib/events.js";
import { authorOf, time } from "../lib/format.js";
import { go, href, hrefOf, reload } from "../lib/routes.js";
import { refreshProposalCount } from "../parts/bar.js";
import { badge, collectionChoice, heading, notice, paged, quiet } from "../parts/widgets.js";

const MAX_ROWS = 500;
/** @type {Record<string, string>} */
const COLOURS = { added: "good", deleted: "bad", expired: "bad", purged: "bad", moved: "warning" };

/** @type {View} */
export async function changesView(params, signal) {
  const collection = params.get("collection") ?? "";
  const { collections } = await get("stats", {}, signal);
  /** @type {number | undefined} */
  let head;
  const list = await paged(h("ol", { class: "feed plain" }), async () => {
    // Continue from the last row shown, since a busy feed drops its oldest rows.
    const oldest = head === undefined ? null : [...list.querySelectorAll("[data-position]")].at(-1);
    const before = oldest?.getAttribute("data-position");
    /** @type {Json} */
    const page = await get("changes", { collection, before, limit: 50 }, signal);
    head ??= page.head;
    return { items: page.changes.map(row), hasMore: Boolean(page.nextBefore) };
  });
  const [state, errorBox] = [h("span", { role: "status" }), h("div")];
  const empty = quiet("No recent changes. New changes will appear here.");

  /** @param {string} name @param {Json} data */
  function onEvent(name, data) {
    if (name === "gap") return reload();
    if (name === "proposal.created") return refreshProposalCount();
    if (name === "connected" || name === "broken") {
      fill(state, name === "broken" ? badge("Reconnecting", "bad") : badge("Live", "good"));
      return fill(errorBox, name === "broken" && notice("error", data));
    }
    empty.remove();
    list.prepend(row(data));
    if (list.childElementCount > MAX_ROWS) {
      const last = list.lastElementChild;
      (last?.matches(".more") ? last.previousElementSibling : last)?.remove();
    }
  }

  follow({ collection, after: head ?? 0 }, onEvent, signal);
  const names = collections.map((/** @type {Json} */ collection) => collection.name);
  const chooser = collectionChoice(names, collection, (name) =>
    go(href("changes", { collection: name })),
  );
  const feed = h("div", { class: "card flush" }, !list.childElementCount && empty, list);
  return {
    title: "Changes",
    node: h("div", { class: "page stack" }, heading("Changes", state, chooser), errorBox, feed),
  };
}

/** @param {Json} change */
function row(change) {
  const { kind, collection, key, oldKey, revision, position } = change;
  const name =
    kind === "purged" || kind === "attachments_moved"
      ? key
      : h("a", { href: hrefOf("history", change, { revision }) }, key);
  return h(
    "li",
    { "data-position": position },
    h("span", {}, badge(kind, COLOURS[kind])),
    h(
      "span",
      { class: "name" },
      h("span", { class: "quiet" }, `${collection} / `),
      oldKey && `${oldKey} → `,
      name,
    ),
    h("span", { class: "quiet" }, authorOf(change)),
    h("span", { class: "quiet figure" }, time(change.at ?? change.timestamp)),
  );
}
