// The parts that the admin and account pages share: a table of records, and a form in a dialog.

import { fill, h } from "../lib/dom.js";
import { acting, button, messageOf, notice, quiet, submit, table } from "./widgets.js";

/**
 * Builds a table whose rows become stacked cards on a phone. Its last column may be "Actions".
 * @type {(label: string, columns: string[], rows: Child[][], ifEmpty: string) => HTMLElement}
 */
export function records(label, columns, rows, ifEmpty) {
  if (!rows.length) return quiet(ifEmpty);
  const cells = rows.map((row) => row.map((cell) => h("div", { class: "cell" }, cell)));
  const whole = table(label, columns, cells);
  whole.classList.add("records");
  for (const cell of whole.querySelectorAll("td")) cell.dataset.label = columns[cell.cellIndex];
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
      // If its dialog was closed meanwhile, the failure is shown as a toast.
      if (!failure.isConnected) throw error;
      fill(failure, message && notice("error", message));
    }
  };
  return h("form", { class: "stack", onsubmit: acting(run) }, fields, failure, actions);
}

/**
 * Opens a form in a dialog, which stays open until its work has succeeded.
 * @type {(title: string, fields: Child, action: string, work: () => Promise<unknown>, kind?: string) => void}
 */
export function openForm(title, fields, action, work, kind = "primary") {
  const agree = submit(action);
  agree.className = `button ${kind}`;
  const cancel = button("Cancel", () => dialog.close());
  const actions = h("div", { class: "row end" }, cancel, agree);
  const run = async () => {
    cancel.textContent = "Close"; // A request that was sent cannot be taken back.
    await work().finally(() => (cancel.textContent = "Cancel"));
    dialog.close();
  };
  const content = form([h("h2", {}, title), fields], actions, run);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Builds a small button that asks before it does something that cannot be undone.
 * @type {(action: string, name: string, effect: Child, work: () => Promise<unknown>) => HTMLElement}
 */
export function dangerButton(action, name, effect, work) {
  const ask = () => openForm(`${action} ${name}?`, h("div", {}, effect), action, work, "danger");
  return button(action, ask, "small");
}
