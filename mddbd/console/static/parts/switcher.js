// The quick switcher: opens a document by part of its name, title, alias or path.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { go, hrefOf } from "../lib/routes.js";
import { attempts, pause } from "../lib/timing.js";
import { icon } from "./icons.js";
import { badge, messageOf, notice, quiet } from "./widgets.js";

const TYPING_MILLISECONDS = 80;

export function openSwitcher() {
  if (document.querySelector("dialog[open]")) return;
  const closing = new AbortController();
  const nextAttempt = attempts(closing.signal);
  const input = h("input", {
    role: "combobox",
    "aria-label": "Document name",
    "aria-controls": "suggestions",
    "aria-expanded": "true",
    placeholder: "Name, title or alias",
    autocomplete: "off",
    spellcheck: "false",
  });
  const list = h("div", { id: "suggestions", role: "listbox", "aria-label": "Documents" });
  const status = h("div", { role: "status" });
  const keys = [h("kbd", {}, "↑"), h("kbd", {}, "↓"), " choose ", h("kbd", {}, "Enter"), " open"];
  const dialog = h(
    "dialog",
    { class: "switcher", "aria-label": "Go to a document" },
    h("label", {}, icon("search"), input),
    status,
    list,
    h("footer", { class: "quiet keys" }, keys),
  );
  let selected = 0;

  /** @param {number} index */
  function select(index) {
    const options = [...list.children];
    selected = (index + options.length) % options.length || 0;
    options.forEach((option, place) => (option.ariaSelected = String(place === selected)));
    input.setAttribute("aria-activedescendant", options[selected]?.id ?? "");
    options[selected]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Json} suggestion @param {number} index */
  function option(suggestion, index) {
    const { collection, key, title, alias } = suggestion;
    const onclick = () => {
      dialog.close();
      go(hrefOf("document", suggestion));
    };
    return h(
      "div",
      { id: `suggestion-${index}`, role: "option", onclick },
      h("div", {}, h("b", {}, title), alias && [" ", badge(alias)]),
      h("div", { class: "quiet path" }, `${collection} / ${key}`),
    );
  }

  /** @param {unknown} [ready] A request waits for the last, which the server would finish anyway. */
  async function suggest(ready, delay = 0) {
    const attempt = nextAttempt();
    await Promise.all([ready, pause(delay, attempt)]);
    if (attempt.aborted) return;
    try {
      const { documents } = await get("suggest", { q: input.value }, closing.signal);
      const caption = input.value.trim() ? "" : "Recently changed";
      fill(
        status,
        documents.length ? caption && quiet(caption) : quiet("No document is named so."),
      );
      fill(list, documents.map(option));
      select(0);
    } catch (error) {
      const message = messageOf(error);
      if (!message) return;
      fill(status, notice("error", message));
      fill(list);
    }
  }

  let loading = suggest();
  input.oninput = () => (loading = suggest(loading, TYPING_MILLISECONDS));
  input.onkeydown = async (event) => {
    if (event.isComposing || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") await loading;
    const chosen = list.children[selected];
    if (event.key !== "Enter") select(selected + (event.key === "ArrowDown" ? 1 : -1));
    else if (dialog.open && chosen instanceof HTMLElement) chosen.click();
  };
  dialog.onclick = ({ target }) => target === dialog && dialog.close();
  dialog.onclose = () => {
    closing.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
}
