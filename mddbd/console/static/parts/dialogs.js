// Confirmation and input dialogs.

import { fill, h } from "../lib/dom.js";
import { acting, button, field, messageOf, notice } from "./widgets.js";

/**
 * Shows a form whose button runs some work. If that fails, the dialog stays, with the error.
 * Resolves to the work's result, or to null if the dialog is cancelled.
 * @template Result
 * @param {string} question @param {Child} detail @param {string} action
 * @param {() => Promise<Result>} work
 * @returns {Promise<Result | null>}
 */
export function submitted(question, detail, action, work, kind = "primary") {
  /** @type {Promise<Result | null>} */
  let outcome = Promise.resolve(null);
  const status = h("div");
  const onsubmit = acting(async () => {
    fill(status, h("progress", { "aria-label": "Working" }));
    try {
      await (outcome = work());
      dialog.close();
    } catch (error) {
      if (!dialog.open) throw error;
      fill(status, notice("error", messageOf(error)));
    }
  });
  const cancel = button("Cancel", () => dialog.close());
  const agree = h("button", { class: `button ${kind}` }, action);
  const actions = h("div", { class: "row end" }, cancel, agree);
  const parts = [h("h2", {}, question), h("div", { class: "stack" }, detail), status, actions];
  const form = h("form", { class: "stack", onsubmit }, parts);
  const dialog = h("dialog", { "aria-label": question }, form);
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input")?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(outcome.catch(() => null));
    };
  });
}

/** @type {(question: string, detail: Child, action: string, kind?: string) => Promise<boolean>} */
export async function confirmed(question, detail, action, kind = "danger") {
  return Boolean(await submitted(question, h("div", {}, detail), action, async () => true, kind));
}

/** Closes any dialog, which must not outlive the view that opened it. */
export function dismissDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** @type {(question: string, label: string, value: string, action: string) => Promise<string | null>} */
export function answered(question, label, value, action) {
  const notBlank = { required: true, pattern: ".*\\S.*", title: "It cannot be only spaces." };
  const input = h("input", { value, ...notBlank });
  return submitted(question, field(label, input), action, async () => input.value.trim());
}
