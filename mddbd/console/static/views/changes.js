// The changes page: the live change log, grouped by author and change set, with undo.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { follow } from "../lib/events.js";
import { authorOf, count, time } from "../lib/format.js";
import { go, href, hrefOf, reload } from "../lib/routes.js";
import { session } from "../lib/session.js";
import { pause } from "../lib/timing.js";
import { refreshProposalCount } from "../parts/bar.js";
import {
  currentAddress,
  effectView,
  kindBadge,
  onwardName,
  linkedTitleOf,
} from "../parts/change.js";
import { restoreButton, undoButton, undoSinceButton } from "../parts/undo.js";
import {
  badge,
  collectionChoice,
  linkButton,
  messageOf,
  notice,
  paged,
  quiet,
} from "../parts/widgets.js";

const PAGE = 30;
const MAX_LIVE_ENTRIES = 300;
/** Further behind than this, the page starts again from the latest change. */
const MAX_CATCH_UP_PAGES = 4;
/** The least time between two live updates, and between a pointer's movement and one. */
const CALM_MILLISECONDS = 700;
/** A longer pause between an author's changes starts a new group. */
const GROUP_GAP_SECONDS = 30 * 60;
/** A change set of at most this many changes is shown open. */
const MAX_OPEN_CHANGES = 3;
const PERIODS = [
  ["", "Any time"],
  ["10m", "Last 10 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
];

/** @typedef {{collection: string, author: string, since: string, changeSet: string}} Filter */
/** @typedef {{node: HTMLElement, list: HTMLElement, changes: Json[]}} Group Its newest change is first. */

/** @type {View} */
export async function changesView(params, signal) {
  const [collection, author, since, changeSet] = ["collection", "author", "since", "changeSet"].map(
    (name) => params.get(name) ?? "",
  );
  const filter = { collection, author, since, changeSet };
  const feed = new Feed(filter, signal);
  const [{ collections }, { authors }] = await Promise.all([
    get("collections", {}, signal),
    get("changes", { collection, authors: true, limit: 1 }, signal),
    paged(feed.list, () => feed.older()),
  ]);
  const [state, errorBox] = [h("span", { role: "status" }), h("div")];
  const catchUp = () =>
    feed.catchUp().catch((error) => {
      const message = messageOf(error);
      if (message) fill(errorBox, notice("error", message));
    });

  /** @param {string} name @param {Json} data */
  function onEvent(name, data) {
    if (name === "gap") return reload();
    if (name === "proposal.created") return refreshProposalCount();
    if (name === "connected" || name === "broken") {
      fill(state, name === "broken" ? badge("Reconnecting", "bad") : badge("Live", "good"));
      fill(errorBox, name === "broken" && notice("error", data));
    } else if (!author || data.author === author) {
      feed.announced = data.position;
      fill(errorBox);
    }
    if (name !== "broken") catchUp();
  }

  if (!changeSet) follow({ collection, after: feed.head }, onEvent, signal);
  const show = (/** @type {object} */ changed) => go(href("changes", { ...filter, ...changed }));
  const names = collections.map((/** @type {Json} */ { name }) => name);
  const authorOptions = [
    ["", "All authors"],
    ...authors.map((/** @type {string} */ name) => [name, name]),
  ];
  const controls = changeSet
    ? linkButton("All changes", href("changes"))
    : [
        selectOf("Author", authorOptions, author, (author) => show({ author })),
        collectionChoice(names, collection, (collection) => show({ collection })),
        selectOf("Period", PERIODS, since, (since) => show({ since })),
      ];
  const isFiltered = Object.values(filter).some(Boolean);
  const empty = quiet(
    isFiltered ? "No change matches." : "No recent changes. New changes will appear here.",
  );
  const node = h(
    "div",
    { class: "page stack" },
    h(
      "div",
      { class: "heading" },
      h("div", { class: "row" }, h("h1", {}, "Changes"), state),
      h("div", { class: "row change-filters" }, controls),
    ),
    errorBox,
    feed.list,
    h("div", { class: "card no-changes" }, empty),
  );
  return { title: "Changes", node };
}

/** The list of changes, which grows at both ends. */
class Feed {
  /** @param {Filter} filter @param {AbortSignal} signal */
  constructor(filter, signal) {
    this.filter = filter;
    this.signal = signal;
    /** The position up to which the list is complete. */
    this.head = 0;
    /** The latest position that an event has announced. */
    this.announced = 0;
    /** Newest first. @type {Group[]} */
    this.groups = [];
    /** @type {Map<string, Promise<boolean>>} */
    this.rights = new Map();
    this.isCatchingUp = false;
    this.hasPointerMoved = false;
    this.liveEntries = 0;
    const onpointermove = () => (this.hasPointerMoved = true);
    this.list = h("ol", { class: "feed stack plain", onpointermove });
  }

  /** Loads the next older page, and returns the groups that it starts. */
  async older() {
    const before = this.groups.at(-1)?.changes.at(-1).position;
    const { page, entries } = await this.load({ before });
    this.head ||= page.head;
    const items = [];
    for (const [change, entry] of entries) {
      let group = this.groups.at(-1);
      if (!group || !belongTogether(group.changes.at(-1), change)) {
        this.groups.push((group = await this.group(change)));
        items.push(group.node);
      }
      group.changes.push(change);
      group.list.append(entry);
    }
    return { items, hasMore: Boolean(page.nextBefore) };
  }

  /** Adds the changes that events have announced, in few requests however many they are. */
  async catchUp() {
    if (this.isCatchingUp) return;
    this.isCatchingUp = true;
    try {
      for (let behind = 0; this.head < this.announced && !this.signal.aborted;) {
        // Rows must not shift under a pointer that is on its way to an Undo button.
        const isBusy = this.hasPointerMoved || document.querySelector("dialog");
        this.hasPointerMoved = false;
        if (!isBusy) behind = (await this.newer()) ? behind + 1 : 0;
        if (behind > MAX_CATCH_UP_PAGES) return void reload();
        if (isBusy || !behind) await pause(CALM_MILLISECONDS, this.signal);
      }
    } finally {
      this.isCatchingUp = false;
    }
  }

  /** Adds the next newer page, and returns whether there is another. */
  async newer() {
    const { page, entries } = await this.load({ after: this.head });
    for (const [change, entry] of entries) {
      if (!this.groups.length || !belongTogether(change, this.groups[0].changes[0])) {
        this.groups.unshift(await this.group(change));
        this.list.prepend(this.groups[0].node);
      }
      this.groups[0].changes.unshift(change);
      this.groups[0].list.prepend(entry);
      if (++this.liveEntries > MAX_LIVE_ENTRIES) this.dropOldest();
    }
    this.head = page.nextAfter ?? page.head;
    return Boolean(page.nextAfter);
  }

  dropOldest() {
    const group = this.groups[this.groups.length - 1];
    group.changes.pop();
    group.list.lastElementChild?.remove();
    if (!group.changes.length) this.groups.pop()?.node.remove();
    if (!this.list.querySelector(":scope > .more")) reload(); // Only a fresh list can page on.
  }

  /** @param {{before?: number, after?: number}} cursor */
  async load(cursor) {
    const { changeSet, ...filter } = this.filter;
    const only = changeSet && { since: String(Number(changeSet) - 1), until: changeSet };
    const query = { ...filter, ...only, ...cursor, group: true, diff: true, limit: PAGE };
    const page = await get("changes", query, this.signal);
    /** @type {[Json, HTMLElement][]} */
    const entries = [];
    for (const change of page.changes) entries.push([change, await this.entry(change)]);
    return { page, entries };
  }

  /** @param {string} collection */
  mayChange(collection) {
    if (!this.rights.has(collection)) {
      this.rights.set(collection, session.mayChange({ collection, key: "" }));
    }
    return this.rights.get(collection);
  }

  /** Starts the group of an author's consecutive changes. @param {Json} change @returns {Promise<Group>} */
  async group(change) {
    const [list, outcome] = [h("ol", { class: "plain" }), outcomeBox()];
    /** @type {Json[]} */
    const changes = [];
    const { author } = change;
    const collection =
      this.filter.collection || (session.mayWrite("*") ? undefined : change.collection);
    const first = () => ({
      ...changes.at(-1),
      position: changes.at(-1).changeSet ?? changes.at(-1).position,
    });
    const mayUndo =
      !this.filter.changeSet &&
      change.transport !== "expiry" &&
      (await this.mayChange(change.collection));
    const name = h(
      "a",
      { href: href("changes", { ...this.filter, changeSet: "", author }) },
      authorOf(change),
    );
    const top = h(
      "div",
      { class: "heading" },
      h("h2", {}, name),
      mayUndo && undoSinceButton({ author, collection }, first, outcome),
    );
    return {
      node: h("li", { class: "card author" }, h("header", { class: "stack" }, top, outcome), list),
      list,
      changes,
    };
  }

  /** @param {Json} change A change, or a change set. */
  async entry(change) {
    return change.effect ? this.changeEntry(change, false) : this.changeSetEntry(change);
  }

  /** @param {Json} change @param {boolean} isInSet */
  async changeEntry(change, isInSet) {
    const { kind, collection, position, summary, oldKey, effect } = change;
    const [address, outcome] = [currentAddress(change), outcomeBox()];
    const mayChange = await this.mayChange(collection);
    const actions = [
      address && linkButton("History", hrefOf("history", address, { revision: position }), "small"),
      // A move is undone only together with the links that it rewrote.
      mayChange &&
        effect.undoable &&
        !(isInSet && oldKey) &&
        undoButton({ collection, change: position }, 1, outcome),
      mayChange &&
        kind === "expired" &&
        address &&
        effect.deleted &&
        restoreButton(address, effect.oldRevision, 0),
    ];
    return h(
      "li",
      { class: "change" },
      topRow(kindBadge(change), onwardName(change), !isInSet && change.at, actions),
      outcome,
      summary && !oldKey && quiet(linkedTitleOf(change)),
      effectView(change),
    );
  }

  /** @param {Json} set */
  async changeSetEntry(set) {
    const { changeSet, collections = [set.collection] } = set;
    const key = `change-set-${changeSet}`;
    const [list, outcome] = [h("ol", { class: "plain", "data-key": key }), outcomeBox()];
    const collection = collections.length > 1 ? undefined : set.collection;
    const mayUndo = (collection || session.mayWrite("*")) && (await this.mayChange(set.collection));
    let after = 0;
    const nextPage = async () => {
      const query = { collection, changeSet, after, diff: true, limit: PAGE };
      const page = await get("changes", query, this.signal);
      after = page.nextAfter;
      /** @type {Json[]} */
      const changes = page.changes;
      const items = await Promise.all(changes.map((change) => this.changeEntry(change, true)));
      return { items, hasMore: Boolean(after) };
    };
    const status = h("div");
    let isLoaded = false;
    async function ontoggle() {
      if (isLoaded || !details.open) return;
      isLoaded = true;
      fill(status, quiet("Loading…"));
      try {
        await paged(list, nextPage);
        fill(status);
      } catch (error) {
        isLoaded = false;
        fill(status, notice("error", messageOf(error)));
      }
    }
    const open = set.count <= MAX_OPEN_CHANGES || Boolean(this.filter.changeSet);
    const details = h(
      "details",
      { open, ontoggle, "data-key": key },
      h("summary", {}, count(set.count, "change")),
      status,
      list,
    );
    const name = h(
      "span",
      { class: "name" },
      h("span", { class: "quiet" }, `${collections.join(", ")} / `),
      h("b", {}, linkedTitleOf(set)),
    );
    const undo = mayUndo && undoButton({ collection, changeSet }, set.count, outcome);
    return h(
      "li",
      { class: "change" },
      topRow(badge("Change set"), name, set.at, undo),
      outcome,
      details,
    );
  }
}

/** @type {(newer: Json, older: Json) => boolean} */
const belongTogether = (newer, older) =>
  authorOf(newer) === authorOf(older) &&
  newer.at - older.at <= GROUP_GAP_SECONDS &&
  // Without a grant on every collection, an undo covers one.
  (session.mayWrite("*") || newer.collection === older.collection);

const outcomeBox = () => h("div", { class: "stack", "aria-live": "polite" });

/** @type {(kind: Child, name: Child, at: number | false, actions: Child) => HTMLElement} */
function topRow(kind, name, at, actions) {
  const when = h("span", { class: "quiet when" }, at && time(at));
  return h("div", { class: "top" }, kind, name, when, h("div", { class: "row" }, actions));
}

/** @type {(label: string, options: string[][], chosen: string, onChange: (value: string) => void) => HTMLElement} */
function selectOf(label, options, chosen, onChange) {
  const all = options.some(([value]) => value === chosen)
    ? options
    : [...options, [chosen, chosen]];
  const items = all.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  const select = h("select", { "aria-label": label }, items);
  select.onchange = () => onChange(select.value);
  return select;
}
