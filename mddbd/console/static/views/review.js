// The review page: each open proposal as diffs, to accept or reject, or for its author to revise.

import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { authorOf, count, time } from "../lib/format.js";
import { hrefOf, reload } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { documentName, kindBadge } from "../parts/change.js";
import { confirmed } from "../parts/dialogs.js";
import { diffView, metaDiffView } from "../parts/diff.js";
import {
  button,
  field,
  heading,
  linkButton,
  messageOf,
  notice,
  paged,
  quiet,
  toast,
} from "../parts/widgets.js";

const PAGE = 10;

/** @type {View} */
export async function reviewView(params, signal) {
  let offset = 0;
  const list = await paged(h("ol", { class: "stack plain" }), async () => {
    const page = await get("proposals", { limit: PAGE, offset }, signal);
    offset = page.nextOffset;
    return { items: page.proposals.map(proposalCard), hasMore: Boolean(offset) };
  });
  const empty = quiet(
    "No proposal is waiting. With MDDB_MCP_MODE=propose, or a key that may only propose, an " +
      "agent's writes wait here for your review.",
  );
  const content = list.childElementCount ? list : h("div", { class: "card" }, empty);
  return { title: "Review", node: h("div", { class: "page stack" }, heading("Review"), content) };
}

/** @param {Json} proposal */
function proposalCard(proposal) {
  const { id, version, note } = proposal;
  const mayReview = proposal.mayReview && !session.isReadOnly;
  // The list has only the proposals that the user may review, and their own.
  const mayRevise = !proposal.mayReview && !session.isReadOnly;
  /** @type {Json[]} */
  const open = proposal.documents.filter((/** @type {Json} */ item) => item.status === "open");
  const boxes = open.map(() => h("input", { type: "checkbox", checked: true }));
  const comment = h("input", { maxlength: 4000, value: mayRevise && note });
  const errorBox = h("div");

  /** @param {"accept" | "reject"} verb */
  async function decide(verb) {
    const items = open.filter((_, index) => boxes[index].checked).map(({ item }) => item);
    if (open.length && !items.length) {
      return fill(errorBox, notice("error", `Choose at least one document to ${verb}.`));
    }
    // The version makes the server refuse if the proposal is no longer what this page shows.
    const request = { id, version, comment: comment.value, items: open.length ? items : null };
    try {
      const { keys, warnings = [] } = await post(`proposals/${verb}`, request);
      toast(`${verb === "accept" ? "Accepted" : "Rejected"} ${count(keys.length, "document")}`);
      for (const warning of warnings) toast(warning, "error");
      reload();
    } catch (error) {
      fill(errorBox, notice("error", messageOf(error), button("Reload", reload, "small")));
    }
  }

  async function saveNote() {
    await post("proposals/update", { note: comment.value });
    toast("Saved");
    reload();
  }

  const origin = h("span", { class: "quiet" }, authorOf(proposal), ", ", time(proposal.updatedAt));
  const moves = (proposal.attachmentMoves ?? []).map((/** @type {Json} */ move) =>
    quiet(`Moves ${count(move.attachments, "attachment")} from ${move.oldKey} to ${move.key}`),
  );
  const actions = [
    button("Reject", () => decide("reject")),
    button("Accept", () => decide("accept"), "primary"),
  ];
  return h(
    "li",
    { class: "card stack proposal" },
    h("div", { class: "heading" }, h("h2", {}, `Proposal ${id}`), origin),
    note && h("p", { class: "note" }, note),
    open.map((item, index) =>
      documentPart(
        item,
        mayReview && open.length > 1 && boxes[index],
        mayRevise && (() => withdraw(item.key, open)),
      ),
    ),
    moves,
    errorBox,
    mayReview && [field("Comment", comment), h("div", { class: "row end" }, actions)],
    mayRevise && [
      field("Note for the reviewer", comment),
      h("div", { class: "row end" }, button("Save note", saveNote)),
    ],
  );
}

/** @type {(item: Json, box: HTMLElement | false, onWithdraw: (() => unknown) | false) => HTMLElement} */
function documentPart(item, box, onWithdraw) {
  const { collection, key, oldKey, lang, kind, conflict, meta, oldMeta, ttl, diff } = item;
  if (box) box.setAttribute("aria-label", `Include ${key}`);
  const live = hrefOf("document", { collection, key: oldKey ?? key, lang });
  const name = documentName(item, !onWithdraw && kind !== "added" && live);
  name.append(h("span", { class: "quiet" }, ` (${lang})`));
  const actions = onWithdraw && [
    kind !== "deleted" && linkButton("Edit", hrefOf("edit", item), "small"),
    button("Withdraw", onWithdraw, "small"),
  ];
  const expiry = ttl ? `It expires ${count(ttl, "second")} after acceptance.` : "It never expires.";
  return h(
    "div",
    { class: "change" },
    h(
      "div",
      { class: "top" },
      h("span", { class: "kind" }, box, kindBadge(item)),
      name,
      actions && h("div", { class: "row" }, actions),
    ),
    conflict && notice("warning", `Conflict: ${conflict}`),
    meta && metaDiffView(oldMeta, meta),
    ttl !== undefined && notice("info", expiry),
    diff && diffView(diff, Infinity),
  );
}

/** Withdraws the changes at a key, in any collection or language. @param {string} key @param {Json[]} open */
async function withdraw(key, open) {
  const items = open.filter((item) => [item.key, item.oldKey].includes(key));
  const detail = [
    items.map((item) => h("p", {}, kindBadge(item), " ", documentName(item))),
    items.some(({ oldKey }) => oldKey) &&
      h("p", {}, "The edits that update its links are separate changes: withdraw those too."),
    quiet("A withdrawn change cannot be restored."),
  ];
  if (!(await confirmed(`Withdraw ${count(items.length, "change")}?`, detail, "Withdraw"))) return;
  await post("proposals/update", { withdraw: [key] });
  reload();
}
