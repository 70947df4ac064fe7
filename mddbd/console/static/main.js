// The entry point and router: shows the view that the URL names.

import { ApiError } from "./lib/api.js";
import { byId, h } from "./lib/dom.js";
import { refreshTimes } from "./lib/format.js";
import { currentRoute } from "./lib/routes.js";
import { session } from "./lib/session.js";
import { finishSingleSignOn } from "./lib/single-sign-on.js";
import { leaveView, restoreView } from "./lib/view-state.js";
import { refreshProposalCount, showBar } from "./parts/bar.js";
import { dismissDialogs } from "./parts/dialogs.js";
import { openSwitcher } from "./parts/switcher.js";
import { button, notice } from "./parts/widgets.js";
import { accountView } from "./views/account.js";
import { adminView } from "./views/admin.js";
import { changesView } from "./views/changes.js";
import { collectionView } from "./views/collection.js";
import { collectionsView } from "./views/collections.js";
import { documentView } from "./views/document.js";
import { editorView } from "./views/editor.js";
import { historyView } from "./views/history.js";
import { mcpView } from "./views/mcp.js";
import { reviewView } from "./views/review.js";
import { searchView } from "./views/search.js";
import { rememberFailure, signInView } from "./views/sign-in.js";
import { statusView } from "./views/status.js";

/** @type {Map<string, View>} */
const VIEWS = new Map([
  ["", searchView],
  ["collections", collectionsView],
  ["collection", collectionView],
  ["document", documentView],
  ["edit", editorView],
  ["history", historyView],
  ["changes", changesView],
  ["review", reviewView],
  ["mcp", mcpView],
  ["status", statusView],
  ["admin", adminView],
  ["account", accountView],
]);

let leaving = new AbortController();

async function show() {
  leaveView();
  leaving.abort();
  dismissDialogs();
  const { signal } = (leaving = new AbortController());
  const { name, params } = currentRoute();
  const main = byId("view");
  main.setAttribute("aria-busy", "true");
  const shown = await build(name, params, signal).catch(failed);
  if (signal.aborted) return;
  showBar(name);
  document.title = `${shown.title} · mddbd`;
  main.replaceChildren(shown.node);
  main.removeAttribute("aria-busy");
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  shown.onShown?.();
  restoreView(shown.title, signal);
}

/** @type {(name: string, params: URLSearchParams, signal: AbortSignal) => Promise<Shown>} */
async function build(name, params, signal) {
  if (session.mustSignIn) return signInView(params, signal);
  await session.load();
  const view = VIEWS.get(name);
  if (!view) throw new ApiError("not_found", "The console has no such page.");
  return view(params, signal);
}

/** @type {(error: Error) => Shown} */
function failed(error) {
  if (!(error instanceof ApiError) && error.name !== "AbortError") reportError(error);
  const isMissing = error instanceof ApiError && error.code === "not_found";
  const title = isMissing ? "Not found" : "Something went wrong";
  const parts = [h("h1", {}, title), notice("error", error.message), button("Try again", show)];
  return { title, node: h("div", { class: "page stack start" }, parts) };
}

addEventListener("hashchange", show);
addEventListener("mddbd:reload", show);
addEventListener("keydown", (event) => {
  const isTyping =
    event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const box = document.getElementById("query");
  if (box) box.focus();
  else location.hash = "#/";
});
addEventListener("keydown", (event) => {
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.altKey;
  if (!isShortcut || !/^[ko]$/i.test(event.key) || session.mustSignIn) return;
  event.preventDefault();
  openSwitcher();
});
// A file dropped outside its target would otherwise replace the console in the tab.
for (const name of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(name, (event) => {
    if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  });
}
setInterval(refreshTimes, 30_000);
setInterval(refreshProposalCount, 30_000);
finishSingleSignOn().catch(rememberFailure).then(show);
