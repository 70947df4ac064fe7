// Backups: making, downloading, uploading, restoring and deleting them.

import { ApiError, get, post, reaching, refusal, request, send, upload } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { size, time } from "../../lib/format.js";
import { session } from "../../lib/session.js";
import { submitted } from "../../parts/dialogs.js";
import { dangerButton, records, section } from "../../parts/records.js";
import { button, field, quiet, toast } from "../../parts/widgets.js";
import { scheduleSection } from "./backup-schedule.js";

const PAGE_SIZE = 50;

/** @param {string} name */
const routeOf = (name) => `backups/${encodeURIComponent(name)}`;

/** @param {AbortSignal} signal */
export async function backupsSections(signal) {
  const listing = h("div", { class: "stack start" });

  /** @param {Json[]} earlier The backups of the pages that are already shown. */
  async function load(earlier = []) {
    const page = await get("backups", { limit: PAGE_SIZE, offset: earlier.length }, signal);
    const backups = [...earlier, ...page.backups];
    const rows = backups.map(({ name, backup: path, size: bytes, createdAt }) => [
      h("b", { title: path }, name),
      size(bytes),
      time(createdAt),
      [
        button("Download", () => download(name), "small"),
        !session.isReadOnly && [
          button("Restore", () => restore(name), "small"),
          dangerButton("Delete", name, "The file is erased from the server.", () =>
            send("DELETE", routeOf(name)).then(() => load()),
          ),
        ],
      ],
    ]);
    fill(
      listing,
      records("Backups", ["File", "Size", "Created", "Actions"], rows, "There are no backups."),
      page.total > backups.length && button("Show more", () => load(backups), "small"),
    );
  }

  async function create() {
    toast(`Created ${(await post("backup", {})).name}`);
    await Promise.all([load(), schedule.refresh()]);
  }

  /** @param {string} name */
  function restore(name) {
    const accounts = h("input", { type: "checkbox" });
    const fields = [
      h("p", {}, "Every collection is replaced. What is there now is kept as another backup."),
      h("label", { class: "check" }, accounts, "Also restore its users, keys and grants"),
    ];
    async function work() {
      await post("restore", { from: name, accounts: accounts.checked });
      toast(`Restored ${name}`);
      await load();
    }
    submitted(`Restore ${name}?`, fields, "Restore", work, "danger");
  }

  const [schedule] = await Promise.all([scheduleSection(load, signal), load()]);
  const actions = !session.isReadOnly && [
    button("Upload backup", () => askForUpload(load)),
    button("Back up now", create, "primary"),
  ];
  return [schedule.node, section("Backups", actions, listing)];
}

/** Has the browser itself fetch the file, so that it goes to disk and not through the page. */
async function download(/** @type {string} */ name) {
  let address = `v1/${routeOf(name)}`;
  if (session.isClosed) {
    const signing = `console/download-token/${encodeURIComponent(name)}`;
    const { token } = await reaching((await request(signing, { method: "POST" })).json());
    address = `console/download?token=${token}`;
  }
  h("a", { href: address, download: name }).click();
}

/** @param {() => Promise<void>} refresh */
function askForUpload(refresh) {
  const picker = h("input", { type: "file", required: true });
  const name = h("input", { required: true, autocomplete: "off" });
  picker.onchange = () => (name.value = picker.files?.[0]?.name ?? "");
  const status = h("div", { class: "stack start", role: "status" });

  async function work() {
    const [phase, stopping] = [quiet("Uploading…"), new AbortController()];
    const stop = () => stopping.abort(new ApiError("stopped", "The upload was stopped."));
    fill(status, h("div", { class: "heading" }, phase, button("Stop", stop, "small")));
    const onProgress = (/** @type {number} */ share) =>
      fill(phase, share < 1 ? `Uploading: ${Math.floor(100 * share)}%` : "Verifying…");
    const [file] = /** @type {FileList} */ (picker.files);
    const sending = upload("PUT", routeOf(name.value), file, onProgress, stopping.signal);
    const call = await sending.finally(() => fill(status));
    if (call.status !== 200) throw refusal(call.status, call.response);
    toast(`Uploaded ${name.value}`);
    await refresh();
  }

  const about = quiet("It is verified and added to the list. Nothing is restored yet.");
  submitted(
    "Upload backup",
    [field("File", picker), field("Save as", name), about, status],
    "Upload",
    work,
  );
}
