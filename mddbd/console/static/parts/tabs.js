// Tabs in a document. The server writes each as a titled block, and adjacent ones form a group.

import { h } from "../lib/dom.js";

let count = 0;

/** @param {DocumentFragment} content */
export function groupTabs(content) {
  for (const first of content.querySelectorAll(".md-tab:not(.md-tab + .md-tab)")) {
    const panels = [first];
    for (let next; (next = panels.at(-1)?.nextElementSibling)?.matches(".md-tab");) {
      panels.push(next);
    }
    const group = h("div", { class: "md-tab-group" });
    first.before(group);
    group.append(tabList(panels), ...panels);
  }
}

/** Selects the tab whose panel this is. @param {Element} panel */
export function selectTab(panel) {
  document.getElementById(panel.getAttribute("aria-labelledby") ?? "")?.click();
}

/** @param {Element[]} panels */
function tabList(panels) {
  const tabs = panels.map((panel, index) => {
    const id = `tab-${++count}`;
    const title = panel.querySelector(":scope > .md-title");
    title?.remove();
    panel.setAttribute("role", "tabpanel");
    panel.setAttribute("aria-labelledby", id);
    const attributes = { type: "button", role: "tab", id, onclick: () => select(index) };
    return h("button", attributes, title?.textContent || "Tab");
  });
  const select = (/** @type {number} */ chosen) => {
    for (const [index, tab] of tabs.entries()) {
      tab.ariaSelected = String(index === chosen);
      tab.tabIndex = index === chosen ? 0 : -1;
      panels[index].toggleAttribute("hidden", index !== chosen);
    }
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const at = tabs.findIndex((tab) => tab === event.target);
    const next = { ArrowLeft: at - 1, ArrowRight: (at + 1) % tabs.length, Home: 0, End: -1 }[
      event.key
    ];
    if (next === undefined) return;
    event.preventDefault();
    tabs.at(next)?.click();
    tabs.at(next)?.focus();
  };
  select(0);
  return h("div", { role: "tablist", onkeydown }, tabs);
}
