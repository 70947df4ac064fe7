// A form that calls one MCP tool, generated from its input schema.

import { ApiError } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { CANCELLED, STATELESS, asCurl, callOf, perform } from "../lib/mcp.js";
import { confirmed } from "./dialogs.js";
import {
  acting,
  badge,
  choice,
  field,
  messageOf,
  notice,
  quiet,
  snippet,
  submit,
} from "./widgets.js";

const LEADING_FIELDS = 3;
const LONG_TEXTS = ["content_md", "content", "text", "schema"];
const KEY_HELP = "Before you run this, set the variable KEY to an API key: KEY=…";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/** @type {(tool: Json, port: import("../lib/mcp.js").Port, revisions: string[], signal: AbortSignal) => HTMLElement} */
export function toolForm(tool, port, revisions, signal) {
  const { properties = {}, required = [] } = tool.inputSchema;
  const controls = new Map(
    Object.keys(properties).map((name) => [name, controlFor(name, properties[name])]),
  );
  const [curl, answer] = [
    h("div", { class: "stack" }),
    h("div", { class: "stack", role: "status" }),
  ];
  let revision = revisions[0];

  const call = () => {
    const params = { name: tool.name, arguments: valuesOf(controls, properties) };
    return callOf(revision, "tools/call", params, tool);
  };
  const showCurl = () => {
    try {
      fill(curl, snippet(asCurl(port, call())), port.secret && quiet(KEY_HELP));
    } catch (error) {
      fill(curl, quiet(messageOf(error)));
    }
  };
  const run = async () => {
    const warning = "This tool deletes data, and this is a real call.";
    if (
      tool.annotations?.destructiveHint &&
      !(await confirmed(`Call ${tool.name}?`, warning, "Call it"))
    )
      return;
    try {
      const started = performance.now();
      fill(
        answer,
        resultView(await perform(port, call(), signal, ask), performance.now() - started),
      );
    } catch (error) {
      fill(answer, notice("error", messageOf(error)));
    }
  };

  /** @type {Child[][]} */
  const [leading, others] = [[], []];
  for (const [place, [name, control]] of [...controls].entries()) {
    control.required = required.includes(name);
    const label = [h("code", {}, name), control.required && " (required)"];
    const group = control.required || place < LEADING_FIELDS ? leading : others;
    group.push(field(label, control, properties[name].description));
  }
  const eras = revisions.map((supported) => [
    supported,
    `${supported} (${supported === STATELESS ? "stateless" : "handshake"})`,
  ]);
  const more = h(
    "details",
    {},
    h("summary", {}, "More arguments"),
    h("div", { class: "stack" }, others),
  );
  showCurl();
  return h(
    "form",
    { class: "stack", "aria-label": tool.name, onsubmit: acting(run), oninput: showCurl },
    h(
      "div",
      { class: "row" },
      h("h3", {}, h("code", {}, tool.name)),
      !tool.annotations?.readOnlyHint && badge("Writes", "warning"),
    ),
    h("p", {}, tool.description),
    leading,
    others.length > 0 && more,
    h(
      "div",
      { class: "row" },
      submit("Call"),
      choice("Revision", eras, revision, (chosen) => ((revision = chosen), showCurl())),
    ),
    answer,
    curl,
  );
}

/** Puts a tool's question to the user. A lone yes or no needs no field. @type {import("../lib/mcp.js").Ask} */
async function ask({ message, requestedSchema: { properties, required = [] } }) {
  const names = Object.keys(properties);
  if (names.length === 1 && properties[names[0]].type === "boolean") {
    const isAgreed = await confirmed("The tool asks you to confirm", message, "Confirm");
    return isAgreed ? { action: "accept", content: { [names[0]]: true } } : CANCELLED;
  }
  const controls = new Map(names.map((name) => [name, controlFor(name, properties[name])]));
  const fields = [...controls].map(([name, control]) => {
    control.required = required.includes(name);
    return field(properties[name].title ?? name, control, properties[name].description);
  });
  const detail = h("div", { class: "stack" }, h("p", {}, message), fields);
  if (!(await confirmed("The tool has a question", detail, "Answer", "primary"))) return CANCELLED;
  return { action: "accept", content: valuesOf(controls, properties) };
}

/** @type {(name: string, schema: Json) => Control} */
function controlFor(name, schema) {
  const usual =
    schema.default === undefined ? "" : JSON.stringify(schema.default).replace(/^"|"$/g, "");
  const options = schema.enum ?? (schema.type === "boolean" && ["true", "false"]);
  if (options) {
    const blank = h("option", { value: "" }, usual && `Default: ${usual}`);
    return h(
      "select",
      {},
      blank,
      options.map((/** @type {string} */ option) => h("option", {}, option)),
    );
  }
  if (["integer", "number"].includes(schema.type)) {
    return h("input", {
      type: "number",
      step: schema.type === "number" ? "any" : 1,
      placeholder: usual,
    });
  }
  if (schema.type === "string" && !LONG_TEXTS.includes(name))
    return h("input", { placeholder: usual });
  return h("textarea", {
    rows: 3,
    class: "source",
    placeholder: schema.type === "string" ? usual : `JSON ${schema.type ?? ""}`,
  });
}

/** @param {Map<string, Control>} controls @param {Json} properties */
function valuesOf(controls, properties) {
  const given = [...controls].filter(([, control]) => control.value !== "");
  const values = given.map(([name, control]) => {
    const { type } = properties[name];
    try {
      const read =
        type === "string" ? String : ["integer", "number"].includes(type) ? Number : JSON.parse;
      return [name, read(control.value)];
    } catch {
      throw new ApiError("invalid_request", `${name} is not valid JSON.`);
    }
  });
  return Object.fromEntries(values);
}

/** @param {Json} result @param {number} milliseconds */
function resultView(result, milliseconds) {
  const said = result.content
    ?.map((/** @type {Json} */ block) => block.text ?? `[${block.type}]`)
    .join("\n");
  if (result.isError) return notice("error", said);
  const whole = result.structuredContent ?? result;
  return [
    quiet(
      `The model reads ${size(new Blob([said ?? ""]).size)}. It took ${Math.round(milliseconds)} ms.`,
    ),
    h("pre", { class: "result", tabindex: 0 }, JSON.stringify(whole, null, 2)),
  ];
}
