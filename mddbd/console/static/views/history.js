// The history page: every change of one document, each with a way back.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { authorOf, count, time } from "../lib/format.js";
import { addressIn, href, hrefOf, reload } from "../lib/routes.js";
import { session } from "../lib/session.js";
import {
  documentName,
  effectView,
  isRemoval,
  kindBadge,
  linkedTitleOf,
  titleOf,
} from "../parts/change.js";
import { escapeInvisible } from "../parts/diff.js";
import { restoreButton, sentence, undoButton } from "../parts/undo.js";
import {
  badge,
  breadcrumbs,
  heading,
  linkButton,
  notice,
  paged,
  quiet,
  toast,
} from "../parts/widgets.js";

const PAGE = 20;

/** @type {View} */
export async function historyView(params, signal) {
  const asked = addressIn(params);
  const first = await get("history", { ...asked, limit: PAGE }, signal);
  const { collection, key, lang, deleted, revision: latest } = first;
  const address = { collection, key, lang };
  const mayChange = await session.mayChange(address);
  const wanted = Number(params.get("revision"));

  /** @param {Json} result */
  function onUndone({ warnings = [] }) {
    toast("Undone. The undo is now the latest change.");
    for (const warning of warnings) toast(sentence(warning), "warning");
    reload();
  }

  /** @param {Json} change */
  function item(change) {
    const { position, oldKey, changeSet, effect } = change;
    // A removal makes no revision, so its way back is the last one before it.
    const revision = isRemoval(change) ? effect.oldRevision : change.revision;
    const isCurrent = change.revision === latest && !deleted;
    const outcome = h("div", { class: "stack", role: "status" });
    const size = oldKey ? (change.count ?? 1) : 1;
    const actions = [
      revision &&
        linkButton(
          "View",
          hrefOf("document", address, { revision: !isCurrent && revision }),
          "small",
        ),
      mayChange &&
        revision &&
        (deleted || revision !== latest) &&
        restoreButton(address, revision, deleted ? 0 : latest),
      mayChange &&
        effect.undoable &&
        undoButton({ collection, change: position }, size, outcome, onUndone),
    ];
    const summary = change.summary ? titleOf(change) : "Change set";
    const whole =
      change.count > 1
        ? [
            "Part of ",
            h(
              "a",
              { href: href("changes", { changeSet }) },
              `${summary} (${count(change.count, "change")})`,
            ),
          ]
        : change.summary && !oldKey && linkedTitleOf(change);
    return h(
      "li",
      { class: `card change ${position === wanted ? "aimed" : ""}` },
      h(
        "div",
        { class: "top" },
        kindBadge(change),
        h("span", { class: "name" }, authorOf(change), " ", isCurrent && badge("Current", "good")),
        h(
          "span",
          { class: "quiet when", title: `Position ${position} in the change log` },
          time(change.at),
        ),
        h("div", { class: "row" }, actions),
      ),
      outcome,
      whole && quiet(whole),
      oldKey && h("p", {}, documentName({ key: change.key, oldKey })),
      effectView(change),
    );
  }

  /** @type {number | undefined} */
  let before;
  const list = await paged(h("ol", { class: "stack plain" }), async () => {
    const page = before ? await get("history", { ...address, before, limit: PAGE }, signal) : first;
    before = page.nextBefore;
    return { items: page.changes.map(item), hasMore: Boolean(before) };
  });
  const node = h(
    "div",
    { class: "page stack" },
    breadcrumbs(address),
    heading("History", !deleted && linkButton("Read", hrefOf("document", address))),
    quiet(
      `${count(first.totalRevisions, "version")}.`,
      mayChange &&
        " Undo reverses one change and keeps the later ones. Restore brings back a whole version.",
    ),
    key.normalize() !== asked.key.normalize() &&
      notice("info", `${escapeInvisible(asked.key)} was moved to ${escapeInvisible(key)}.`),
    deleted &&
      notice("warning", "This document is deleted.", mayChange && " Restore brings it back."),
    list,
  );
  const onShown = () => list.querySelector(".aimed")?.scrollIntoView({ block: "nearest" });
  return { title: `History of ${key}`, node, onShown };
}
