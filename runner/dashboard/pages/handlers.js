/** @import { Tenant } from "../api/tenant.js" */
/** @import { Queue, Version } from "../api/types.js" */
import { can } from "../api/session.js";
import { h } from "../lib/dom.js";
import { duration, NOTHING } from "../lib/format.js";
import { togglePause } from "../parts/actions.js";
import { queueBadges } from "../parts/queues.js";
import { upload } from "../parts/upload.js";
import { badge, empty, figure, heading, link, time, when } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { filter, table } from "../ui/table.js";

/** @typedef {{ name: string, active?: Version, queue?: Queue }} Row */

/** @param {Tenant} tenant */
export function handlersPage(tenant) {
  // Pauses and canaries are only in the status, which a deploy token cannot read.
  const queues = (can("read") && tenant.status().value?.queues) || [];
  return when(tenant.handlers(), ({ handlers, undeployed }) => {
    const names = new Set([...handlers, ...undeployed, ...queues].map(({ name }) => name));
    const all = [...names].sort().map((name) => ({
      name,
      active: handlers.find((handler) => handler.name === name),
      queue: queues.find((queue) => queue.name === name),
    }));
    const [rows, box] = filter("handlers", all, ({ name }) => name);
    const none = empty(
      "handler",
      "No handler is deployed yet",
      h("p", "Upload a component here, or run duly deploy."),
    );
    return [
      heading("Handlers", { tools: [box, button(upload(tenant), "primary")] }),
      h("div.card", all.length > 0 ? handlerTable(tenant, rows) : none),
    ];
  });
}

/** @param {Tenant} tenant @param {Row[]} rows */
const handlerTable = (tenant, rows) =>
  table("handlers", rows, ({ name }) => name, [
    {
      title: "Handler",
      cell: ({ name, active, queue }) =>
        h(
          "div.name",
          link(tenant.href(`handlers/${name}`), name),
          queue ? queueBadges(queue) : !active && badge("bad", "undeployed"),
        ),
    },
    { title: "Active", cell: ({ active }) => (active ? `v${active.version}` : NOTHING) },
    {
      title: "Uploaded",
      rank: ({ active }) => (active ? Date.parse(active.deployed_at) : 0),
      cell: ({ active }) => (active ? time(active.deployed_at) : NOTHING),
    },
    {
      title: "Done",
      kind: "number",
      rank: ({ active }) => active?.done ?? 0,
      cell: ({ active }) => (active ? figure(active.done) : NOTHING),
    },
    {
      title: "Failed",
      kind: "number",
      rank: ({ active }) => active?.failed ?? 0,
      cell: ({ active }) => (active ? figure(active.failed) : NOTHING),
    },
    {
      title: "Run time",
      kind: "number",
      rank: ({ active }) => active?.mean_ms ?? 0,
      cell: ({ active }) => duration(active?.mean_ms ?? null),
    },
    {
      title: "Actions",
      kind: "actions",
      cell: ({ queue }) => h("div.tools", queue && button(togglePause(tenant, queue), "quiet")),
    },
  ]);
