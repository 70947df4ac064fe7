// The health check in words: a summary, and a notice for each problem.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { href } from "../lib/routes.js";
import { notice } from "./widgets.js";

/** @type {Record<string, string>} */
const STATUSES = {
  unreachable: "Not responding",
  unhealthy: "Unhealthy",
  warming_up: "Starting",
  stopping: "Stopping",
};
/** @type {Record<string, string>} */
const PROBLEMS = {
  writes_failing: "Writes are failing",
  indexing: "Search is waiting for the text index",
  embedding_failing: "Embedding is failing",
  rerank_failing: "Reranking is failing",
  worker_failing: "A background worker is failing",
  worker_stuck: "A worker is stuck",
  git_failing: "A git repository cannot be fetched or pushed",
  git_conflict: "A git repository has a conflict",
  backup_failing: "The scheduled backup is failing",
  backup_overdue: "The scheduled backup is overdue",
};

/** @type {(health: import("../lib/health.js").Health, figures: import("../views/status.js").Figures | null) => Child} */
export function healthReport({ status, isUp, problems, error }, figures) {
  if (!isUp) return summary("bad", STATUSES[status] ?? status, `${error} This page keeps trying.`);
  /** @type {Json[]} */
  const watched =
    figures?.stats.collections.filter((/** @type {Json} */ { folder }) => folder) ?? [];
  /** @type {Record<string, HTMLElement[]>} */
  const detailed = {
    git_failing: watched.flatMap(folderNoticesOf),
    git_conflict: watched.flatMap(conflictNoticesOf),
  };
  /** @type {Record<string, string>} */
  const causes = { embedding_failing: figures?.vectors.error, ...figures?.causes };
  const notices = problems
    .filter((problem) => !detailed[problem]?.length)
    .map((problem) => warning(PROBLEMS[problem] ?? problem, causes[problem]))
    .concat(...Object.values(detailed));
  if (!notices.length)
    return summary("good", "Healthy", "The server answers, and knows of no problem.");
  return [
    summary("warning", "Degraded", `The server answers, with ${count(notices.length, "problem")}.`),
    notices,
  ];
}

/** @type {(kind: string, title: string, detail: string) => HTMLElement} */
function summary(kind, title, detail) {
  return h("div", { class: `card health ${kind}` }, h("strong", {}, title), h("span", {}, detail));
}

/** @type {(title: string, ...detail: Child[]) => HTMLElement} */
function warning(title, ...detail) {
  return notice("warning", h("p", {}, h("b", {}, title), detail[0] && [": ", detail]));
}

/** @param {Json} collection */
function folderNoticesOf({ name, folder: { state, hint, git } }) {
  const isOutOfSync = state === "failing" || state === "missing";
  const unpushed = () => `${count(git.unpushed, "change")} to ${name} cannot be pushed`;
  return [
    ...(isOutOfSync ? [warning(`${name} is not in sync`, hint)] : []),
    ...(git?.pushError ? [warning(unpushed(), git.pushError)] : []),
  ];
}

/** @param {Json} collection */
function conflictNoticesOf({ name, folder: { git } }) {
  if (!git?.conflictCount) return [];
  const copies = git.conflicts.map((/** @type {string} */ key) => [
    " ",
    h("a", { href: href("document", { collection: name, key }) }, key),
  ]);
  const title = `${name} has ${count(git.conflictCount, "conflict")} with its repository`;
  return [warning(title, "merge each copy into its document, then delete the copy.", copies)];
}
