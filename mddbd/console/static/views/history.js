// The history page: a document's revisions as diffs, any of which can be restored.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { authorOf, time } from "../lib/format.js";
import { addressIn, go, hrefOf } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { diffView } from "../parts/diff.js";
import {
  badge,
  breadcrumbs,
  button,
  heading,
  linkButton,
  notice,
  paged,
  toast,
} from "../parts/widgets.js";

const PAGE = 10;

/** @type {View} */
export async function historyView(params, signal) {
  const address = addressIn(params);
  const mayChange = await session.mayChange(address);
  const wanted = Number(params.get("revision"));
  let [offset, latest, isDeleted] = [0, 0, false];

  /** @param {number} revision */
  async function restore(revision) {
    await post("revisions/restore", {
      ...address,
      revision,
      expectedRevision: isDeleted ? 0 : latest,
    });
    toast(`Restored revision ${revision}`);
    go(hrefOf("document", address));
  }

  /** @param {Json} entry */
  function item(entry) {
    const { revision } = entry;
    const isCurrent = revision === latest && !isDeleted;
    const title = [h("h2", {}, `Revision ${revision}`), isCurrent && badge("Current", "good")];
    const origin = h("span", { class: "quiet" }, authorOf(entry), ", ", time(entry.timestamp));
    const actions = [
      linkButton(
        "View",
        hrefOf("document", address, { revision: !isCurrent && revision }),
        "small",
      ),
      mayChange && !isCurrent && button("Restore", () => restore(revision), "small"),
    ];
    const top = h(
      "div",
      { class: "heading" },
      h("div", { class: "row" }, title, origin),
      h("div", { class: "row" }, actions),
    );
    return h(
      "li",
      { class: `card stack ${revision === wanted ? "aimed" : ""}` },
      top,
      diffView(entry.diff),
    );
  }

  const list = await paged(h("ol", { class: "stack plain" }), async () => {
    const page = await post("revisions", { ...address, diff: true, limit: PAGE, offset }, signal);
    if (!offset) [latest, isDeleted] = [page.revisions[0].revision, page.deleted];
    offset = page.nextOffset;
    return { items: page.revisions.map(item), hasMore: Boolean(offset) };
  });
  const node = h(
    "div",
    { class: "page stack" },
    breadcrumbs(address),
    heading("History", !isDeleted && linkButton("Read", hrefOf("document", address))),
    isDeleted &&
      notice("warning", "This document is deleted. Restoring a revision brings it back."),
    list,
  );
  const onShown = () => list.querySelector(".aimed")?.scrollIntoView({ block: "nearest" });
  return { title: `History of ${address.key}`, node, onShown };
}
