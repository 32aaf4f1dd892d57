/** @import { Tenant } from "../api/tenant.js" */
/** @import { History } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { compact, duration, rate, timeUnit } from "../lib/format.js";
import { ceiling, current, peak, sum } from "../lib/series.js";
import { choice, chosen, when } from "../ui/blocks.js";
import { chart } from "../ui/chart.js";

const RANGES = /** @type {const} */ (["5m", "1h", "24h"]);
const RANGE_NAMES = { "5m": "5 min", "1h": "1 hour", "24h": "24 hours" };

/**
 * The four activity charts, for one queue or for all of the tenant's queues.
 * @param {Tenant} tenant
 * @param {string} [queue]
 */
export function activity(tenant, queue) {
  const queues = tenant.status().value?.queues.filter(({ name }) => !queue || name === queue) ?? [];
  const due = sum(queues.map(({ due }) => due));
  const ranges = choice("range", RANGES, (range) => RANGE_NAMES[range]);
  return h(
    "section.activity",
    { "aria-label": "Activity" },
    h("header", h("h2", "Activity"), ranges),
    h(
      "div.charts",
      when(tenant.history(chosen("range", RANGES), queue), (history) => charts(history, due)),
    ),
  );
}

/** @param {History} history @param {number} due */
function charts({ total, start_ms: startMs, step_ms: stepMs }, due) {
  const { done, backlog, lateness_ms: lateness, failed } = total;
  /** @param {(number | null)[]} values */
  const plot = (values) => ({
    values,
    startMs,
    stepMs,
    now: current(values, stepMs),
    top: ceiling(peak(values)),
  });
  const [, unitMs] = timeUnit(peak(lateness));
  return [
    chart({ ...plot(done), title: "Throughput", caption: "jobs done", tone: "info", format: rate }),
    chart({
      ...plot(backlog),
      title: "Backlog",
      caption: "due to run",
      tone: "calm",
      format: compact,
      now: due,
      top: ceiling(Math.max(2, peak(backlog))),
    }),
    chart({
      ...plot(lateness),
      title: "Lateness",
      caption: "from due to start",
      tone: "warn",
      format: duration,
      top: unitMs * ceiling(peak(lateness) / unitMs),
    }),
    chart({
      ...plot(failed),
      title: "Failures",
      caption: "attempts failed",
      tone: "bad",
      format: rate,
    }),
  ];
}
