/** @import { Tenant } from "../api/tenant.js" */
/** @import { History } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { compact, duration, rate, timeUnit } from "../lib/format.js";
import { ceiling, current, peak } from "../lib/series.js";
import { choice, chosen, when } from "../ui/blocks.js";
import { chart } from "../ui/chart.js";

const RANGES = /** @type {const} */ (["5m", "1h", "24h"]);
const RANGE_NAMES = { "5m": "5 min", "1h": "1 hour", "24h": "24 hours" };

/** The four charts, of one queue or of all. @param {Tenant} tenant @param {string} [queue] */
export function activity(tenant, queue) {
  const ranges = choice("range", RANGES, (range) => RANGE_NAMES[range]);
  return h(
    "section.activity",
    { "aria-label": "Activity" },
    h("header", h("h2", "Activity"), ranges),
    h(
      "div.charts",
      when(tenant.history(chosen("range", RANGES), queue), (history) => charts(history, queue)),
    ),
  );
}

/** @param {History} history @param {string} [queue] */
function charts({ total, queues, start_ms: startMs, step_ms: stepMs }, queue) {
  const { done, backlog, lateness_ms: lateness, failed } = (queue && queues[queue]) || total;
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
      caption: "jobs due",
      tone: "calm",
      format: compact,
      now: backlog.at(-1) ?? null,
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
