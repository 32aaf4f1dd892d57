/** @import { Tenant } from "../api/tenant.js" */
/** @import { Measure, Queue } from "../api/types.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Problem } from "./diagnosis.js" */
import { h } from "../lib/dom.js";
import { count, duration, NOTHING, rate } from "../lib/format.js";
import { current } from "../lib/series.js";
import { badge, card, figure, link } from "../ui/blocks.js";
import { sparkline } from "../ui/chart.js";
import { filter, table } from "../ui/table.js";
import { LATE_MS } from "./diagnosis.js";

/** @param {Queue} queue */
export const queueBadges = ({ version, paused, held, canary }) => [
  version === null && badge("bad", "undeployed"),
  paused && badge("warn", "paused"),
  held && badge("bad", "held"),
  canary && badge("info", `canary ${canary.percent}%`),
];

/**
 * The table of queues, in which those with problems come first.
 * @param {Tenant} tenant
 * @param {Queue[]} queues
 * @param {Problem[]} problems
 */
export function queueTable(tenant, queues, problems) {
  const history = tenant.history("5m").value;
  const tones = new Map(problems.toReversed().map(({ queue, tone }) => [queue, tone]));
  const ordered = queues.toSorted((a, b) => Number(tones.has(b)) - Number(tones.has(a)));
  const [rows, box] = filter("queues", ordered, ({ name }) => name);

  /** @param {Queue} queue @param {Measure} name */
  const series = (queue, name) => history?.queues[queue.name]?.[name] ?? [];
  /** @param {Queue} queue @param {Measure} name */
  const now = (queue, name) => current(series(queue, name), history?.step_ms ?? 1);
  /** @param {number | null} value @param {(value: number) => string} format */
  const measure = (value, format) => (value ? format(value) : h("span.faint", NOTHING));
  const blocked = stuck("Blocked", "blocked", (name) =>
    tenant.href(`queues/${name}`, { state: "blocked" }),
  );

  return card(
    "Queues",
    { tools: box },
    table("queues", rows, ({ name }) => name, [
      {
        title: "Queue",
        cell: (queue) =>
          h(
            "div.name",
            h(`span.dot.${tones.get(queue) ?? "good"}`, {
              role: "img",
              "aria-label": tones.has(queue) ? "needs attention" : "well",
            }),
            link(tenant.href(`queues/${queue.name}`), queue.name),
            queueBadges(queue),
          ),
      },
      {
        title: "Throughput",
        kind: "number",
        rank: (queue) => now(queue, "done") ?? 0,
        cell: (queue) =>
          h(
            "div.trend",
            sparkline(series(queue, "done")),
            h("span.now", measure(now(queue, "done"), rate)),
          ),
      },
      { title: "Due", kind: "number", rank: ({ due }) => due, cell: ({ due }) => figure(due) },
      {
        title: "Oldest due",
        kind: "number",
        rank: ({ oldest_due_ms: ms }) => ms ?? 0,
        cell: ({ oldest_due_ms: ms }) =>
          h("span", { class: (ms ?? 0) >= LATE_MS && "toned warn" }, measure(ms, duration)),
      },
      {
        title: "Waiting",
        kind: "number",
        rank: ({ waiting }) => waiting,
        cell: ({ waiting }) => figure(waiting),
      },
      {
        title: "Running",
        kind: "number",
        rank: ({ running }) => running,
        cell: ({ running }) => figure(running),
      },
      {
        title: "Run time",
        kind: "number",
        rank: (queue) => now(queue, "run_ms") ?? 0,
        cell: (queue) => measure(now(queue, "run_ms"), duration),
      },
      {
        title: "Failures",
        kind: "number",
        rank: (queue) => now(queue, "failed") ?? 0,
        cell: (queue) => measure(now(queue, "failed"), rate),
      },
      ...(queues.some(({ blocked }) => blocked > 0) ? [blocked] : []),
      stuck("Dead", "dead", (name) => tenant.href(`dead/${name}`)),
    ]),
  );
}

/**
 * A column that counts the jobs that need an operator, and links to them.
 * @param {string} title
 * @param {"blocked" | "dead"} state
 * @param {(name: string) => string} hrefOf
 * @returns {Column<Queue>}
 */
const stuck = (title, state, hrefOf) => ({
  title,
  kind: "number",
  rank: (queue) => queue[state],
  cell: (queue) =>
    queue[state] > 0
      ? h("a.toned.bad", { href: hrefOf(queue.name) }, count(queue[state]))
      : figure(0),
});
