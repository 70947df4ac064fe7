// Groups: their members and their grants.

import { get, post, send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { session } from "../../lib/session.js";
import { submitted } from "../../parts/dialogs.js";
import { checklist, dangerButton, records, section } from "../../parts/records.js";
import { button, field } from "../../parts/widgets.js";
import { grantButton, grantChips } from "./grants.js";

/** @param {string} name */
const routeOf = (name) => `auth/groups/${encodeURIComponent(name)}`;

/** @param {AbortSignal} signal */
export async function groupsSection(signal) {
  const listing = h("div");

  async function refresh() {
    const [{ groups }, { permissions }] = await Promise.all([
      get("auth/groups", {}, signal),
      get("auth/grants", {}, signal),
    ]);
    const rows = groups.map((/** @type {Json} */ { name, description, members }) => [
      h("div", {}, h("b", {}, name), h("div", { class: "quiet" }, description)),
      members.join(", ") || h("span", { class: "quiet" }, "None"),
      grantChips({ groupName: name }, permissions, refresh),
      !session.isReadOnly && [
        grantButton({ groupName: name }, refresh, signal),
        button("Edit", () => edit(name), "small"),
        dangerButton("Delete", name, "Its members lose the access that it gave them.", () =>
          send("DELETE", routeOf(name)).then(refresh),
        ),
      ],
    ]);
    const none = "There are no groups. A group gives the same access to each of its members.";
    fill(listing, records("Groups", ["Group", "Members", "Grants", "Actions"], rows, none));
  }

  /** @param {string} [existing] The group's name. Without it, a group is added. */
  async function edit(existing) {
    const [{ users }, group] = await Promise.all([
      get("auth/users", {}, signal),
      existing ? get(routeOf(existing), {}, signal) : { description: "", members: [] },
    ]);
    const name = h("input", { required: true, autocomplete: "off" });
    const description = h("input", { value: group.description, autocomplete: "off" });
    const usernames = users.map((/** @type {Json} */ user) => user.username);
    const members = checklist("Members", usernames, group.members);
    const fields = [
      !existing && field("Name", name),
      field("Description", description),
      members.node,
    ];
    async function save() {
      const body = { description: description.value, members: members.chosen() };
      if (existing) await send("PUT", routeOf(existing), body);
      else await post("auth/groups", { name: name.value, ...body });
      await refresh();
    }
    submitted(existing ? `Edit ${existing}` : "Add group", fields, existing ? "Save" : "Add", save);
  }

  await refresh();
  return section("Groups", !session.isReadOnly && button("Add group", edit, "primary"), listing);
}
