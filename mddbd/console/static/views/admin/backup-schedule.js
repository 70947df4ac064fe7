// The backup schedule: its state, and the form that changes it.

import { get, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { count, time } from "../../lib/format.js";
import { session } from "../../lib/session.js";
import { poll } from "../../lib/timing.js";
import { submitted } from "../../parts/dialogs.js";
import { section, select } from "../../parts/records.js";
import { button, facts, field, messageOf, notice, quiet } from "../../parts/widgets.js";

const [HOUR, DAY] = [3600, 86400];
const INTERVALS = [0, HOUR, 6 * HOUR, 12 * HOUR, DAY, 7 * DAY];
/** @type {[string, number][]} */
const UNITS = [
  ["day", DAY],
  ["hour", HOUR],
  ["minute", 60],
];
const DUE_POLL_MILLISECONDS = 3000;

/** @param {() => Promise<void>} onBackup Called after the schedule made one. @param {AbortSignal} signal */
export async function scheduleSection(onBackup, signal) {
  const [state, actions] = [h("div", { class: "stack" }), h("div")];
  /** @type {Json} */
  let schedule;

  async function refresh() {
    schedule = await get("backup-schedule", {}, signal);
    const { intervalSeconds, keep, fixedBy, nextAt, lastGoodAt, failing, overdue, error } =
      schedule;
    fill(
      state,
      failing &&
        notice("error", `The last scheduled backup failed: ${error ?? "see the server's log"}`),
      overdue && !failing && notice("warning", "A scheduled backup is overdue."),
      facts([
        ["Runs", describe(intervalSeconds)],
        ["Keeps", intervalSeconds > 0 && `The newest ${count(keep, "scheduled backup")}`],
        ["Next backup", nextAt && (isDue() ? "Due now" : time(nextAt))],
        ["Last good backup", lastGoodAt ? time(lastGoodAt) : "None"],
      ]),
      fixedBy.length > 0 &&
        quiet(`Set on the server by ${fixedBy.join(" and ")}, which takes precedence.`),
    );
    if (!session.isReadOnly && fixedBy.length < 2 && !actions.hasChildNodes()) {
      fill(actions, button("Change schedule", change));
    }
  }

  const isDue = () => schedule.nextAt * 1000 < Date.now() + DUE_POLL_MILLISECONDS;

  function change() {
    const { intervalSeconds, keep: kept, fixedBy } = schedule;
    const choices = [...new Set([...INTERVALS, intervalSeconds])].sort((a, b) => a - b);
    const interval = select(
      choices.map((seconds) => [seconds, describe(seconds)]),
      intervalSeconds,
    );
    const keep = h("input", { type: "number", required: true, min: 1, value: kept });
    interval.disabled = fixedBy.includes("MDDB_BACKUP_INTERVAL");
    keep.disabled = fixedBy.includes("MDDB_BACKUP_KEEP");
    const fields = [
      field("Interval", interval),
      field("Backups to keep", keep),
      quiet("Older scheduled backups are deleted. No other backup ever is."),
    ];
    submitted("Backup schedule", fields, "Save", async () => {
      const valueOf = (/** @type {{disabled: boolean, value: string}} */ control) =>
        control.disabled ? undefined : Number(control.value);
      await send("PUT", "backup-schedule", {
        intervalSeconds: valueOf(interval),
        keep: valueOf(keep),
      });
      await refresh();
      await onBackup();
    });
  }

  async function followDueBackup() {
    if (!isDue()) return;
    await refresh();
    if (!isDue()) await onBackup();
  }

  await refresh();
  poll(DUE_POLL_MILLISECONDS, followDueBackup, messageOf, signal);
  return { node: section("Schedule", actions, state), refresh };
}

/** @param {number} seconds */
function describe(seconds) {
  if (!seconds) return "Never";
  const [unit, length] = UNITS.find(([, span]) => seconds % span === 0) ?? ["second", 1];
  return `Every ${seconds === length ? unit : count(seconds / length, unit)}`;
}
