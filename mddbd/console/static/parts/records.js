// The parts that the admin and account pages share: tables of records, and forms.

import { fill, h } from "../lib/dom.js";
import { submitted } from "./dialogs.js";
import { acting, button, messageOf, notice, quiet, table } from "./widgets.js";

/**
 * Builds a table whose rows become stacked cards on a phone. Empty columns are left out.
 * @type {(label: string, columns: string[], rows: Child[][], ifEmpty: string) => HTMLElement}
 */
export function records(label, columns, rows, ifEmpty) {
  if (!rows.length) return quiet(ifEmpty);
  const isUsed = (/** @type {unknown} */ _, /** @type {number} */ place) =>
    rows.some((row) => row[place]);
  const names = columns.filter(isUsed);
  const cells = rows.map((row) =>
    row.filter(isUsed).map((cell) => h("div", { class: "cell" }, cell)),
  );
  const whole = table(label, names, cells);
  whole.classList.add("records");
  for (const cell of whole.querySelectorAll("td")) cell.dataset.label = names[cell.cellIndex];
  return whole;
}

/** @type {(title: string, actions: Child, ...content: Child[]) => HTMLElement} */
export function section(title, actions, ...content) {
  const top = [h("h2", {}, title), h("div", { class: "row" }, actions)];
  return h("section", { class: "card stack" }, h("div", { class: "heading" }, top), content);
}

/**
 * Builds a list of checkboxes.
 * @type {(label: string, names: string[], checked?: string[]) => {node: HTMLElement, chosen: () => string[]}}
 */
export function checklist(label, names, checked = []) {
  const boxes = names.map((name) =>
    h("input", { type: "checkbox", checked: checked.includes(name) }),
  );
  const labels = names.map((name, place) => h("label", { class: "check" }, boxes[place], name));
  const node = h("fieldset", { class: "checklist" }, h("legend", {}, label), h("div", {}, labels));
  return { node, chosen: () => names.filter((_, place) => boxes[place].checked) };
}

/** @type {(options: (string | number)[][], chosen?: string | number) => HTMLSelectElement} */
export function select(options, chosen) {
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h("select", {}, items);
}

/**
 * Builds a form that shows a failure of its work in place, and keeps what was typed.
 * @type {(fields: Child, actions: Child, work: () => Promise<unknown>) => HTMLFormElement}
 */
export function form(fields, actions, work) {
  const failure = h("div");
  const run = async () => {
    fill(failure);
    try {
      await work();
    } catch (error) {
      const message = messageOf(error);
      fill(failure, message && notice("error", message));
    }
  };
  return h("form", { class: "stack", onsubmit: acting(run) }, fields, failure, actions);
}

/**
 * Builds a small button that asks before it does something that cannot be undone.
 * @type {(action: string, name: string, effect: Child, work: () => Promise<unknown>) => HTMLElement}
 */
export function dangerButton(action, name, effect, work) {
  const ask = () => submitted(`${action} ${name}?`, h("div", {}, effect), action, work, "danger");
  return button(action, ask, "small");
}
