// Confirmation and input dialogs.

import { h } from "../lib/dom.js";
import { button, field } from "./widgets.js";

/** @type {(question: string, detail: Child, action: string, kind?: string) => Promise<boolean>} */
export function confirmed(question, detail, action, kind = "danger") {
  const cancel = button("Cancel", () => dialog.close());
  const agree = h("button", { class: `button ${kind}`, value: "yes" }, action);
  const actions = h("div", { class: "row end" }, cancel, agree);
  const parts = [h("h2", {}, question), h("div", {}, detail), actions];
  const form = h("form", { method: "dialog", class: "stack" }, parts);
  const dialog = h("dialog", { "aria-label": question }, form);
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** Closes any dialog, which must not outlive the view that opened it. */
export function dismissDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** @type {(question: string, label: string, value: string, action: string) => Promise<string | null>} */
export async function answered(question, label, value, action) {
  const input = h("input", { value, required: true });
  return (await confirmed(question, field(label, input), action, "primary")) ? input.value : null;
}
