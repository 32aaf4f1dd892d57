// The pages that only the admin token opens.

/** @import { Queue, Runner, Status } from "../api/types.js" */
/** @import { Column } from "../ui/table.js" */
import { fleet, Tenant } from "../api/tenant.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { sum } from "../lib/series.js";
import { diagnose } from "../parts/diagnosis.js";
import { badge, empty, figure, heading, link, time, when } from "../ui/blocks.js";
import { filter, table } from "../ui/table.js";
import { untrusted } from "../ui/text.js";

/** @param {Status} status */
function examine(status) {
  const tenant = new Tenant(status.tenant);
  return { tenant, queues: status.queues, problems: diagnose(tenant, status) };
}

/** @typedef {ReturnType<typeof examine>} Row */

export function tenantsPage() {
  return when(fleet.tenants(), ({ tenants }) => {
    const all = tenants
      .map(examine)
      .sort((a, b) => Math.sign(b.problems.length) - Math.sign(a.problems.length));
    const [rows, box] = filter("tenants", all, ({ tenant }) => tenant.name);
    return [heading("Tenants", { tools: box }), h("div.card", tenantTable(rows))];
  });
}

/** @param {Row[]} rows */
function tenantTable(rows) {
  /** @param {string} title @param {(queue: Queue) => number} of @returns {Column<Row>} */
  const total = (title, of) => ({
    title,
    kind: "number",
    rank: ({ queues }) => sum(queues.map(of)),
    cell: ({ queues }) => figure(sum(queues.map(of))),
  });
  return table("tenants", rows, ({ tenant }) => tenant.name, [
    {
      title: "Tenant",
      cell: ({ tenant, problems }) =>
        h(
          "div.name",
          h(`span.dot.${problems[0]?.tone ?? "good"}`),
          link(tenant.href(), tenant.name),
        ),
    },
    {
      title: "State",
      kind: "wide",
      cell: ({ problems: [gravest, ...others] }) =>
        gravest
          ? [
              gravest.title,
              others.length > 0 && h("span.muted", `, and ${count(others.length)} more`),
            ]
          : h("span.muted", "All is well"),
    },
    total("Queues", () => 1),
    total("Due", ({ due }) => due),
    total("Running", ({ running }) => running),
    total("Blocked", ({ blocked }) => blocked),
    total("Dead", ({ dead }) => dead),
  ]);
}

export function runnersPage() {
  const none = empty("runner", "No runner has reported lately");
  return [
    heading("Runners"),
    h(
      "div.card",
      when(fleet.runners(), ({ runners }) => (runners.length > 0 ? runnerTable(runners) : none)),
    ),
  ];
}

/** @param {Runner[]} runners */
const runnerTable = (runners) =>
  table("runners", runners, ({ id }) => id, [
    { title: "Host", cell: ({ host }) => untrusted(host) },
    {
      title: "State",
      cell: ({ draining }) => (draining ? badge("warn", "stopping") : badge("good", "serving")),
    },
    {
      title: "Load",
      kind: "wide",
      cell: ({ running, concurrency }) =>
        h(
          "label.share.info",
          h("progress", { max: concurrency, value: running }),
          `${count(running)} of ${count(concurrency)} slots`,
        ),
    },
    { title: "Process", kind: "number", cell: ({ pid }) => pid },
    { title: "Version", kind: "number", cell: ({ version }) => version },
    {
      title: "Up for",
      kind: "number",
      cell: ({ started_at, seen_at }) => duration(Date.parse(seen_at) - Date.parse(started_at)),
    },
    { title: "Seen", kind: "number", cell: ({ seen_at }) => time(seen_at) },
  ]);
