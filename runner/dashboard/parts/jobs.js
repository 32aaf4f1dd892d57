/** @import { Tenant } from "../api/tenant.js" */
/** @import { Job, State } from "../api/types.js" */
/** @import { Tone } from "../ui/blocks.js" */
/** @import { Column } from "../ui/table.js" */
import { h } from "../lib/dom.js";
import { NOTHING } from "../lib/format.js";
import { badge, figure, link, time } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { table } from "../ui/table.js";
import { excerpt } from "../ui/text.js";
import { jobActions } from "./actions.js";

/** @type {Record<State, { tone: Tone, since: string }>} */
export const STATES = {
  waiting: { tone: "plain", since: "Due" },
  running: { tone: "info", since: "Started" },
  blocked: { tone: "bad", since: "Blocked" },
  dead: { tone: "bad", since: "Died" },
  done: { tone: "good", since: "Done" },
  cancelled: { tone: "plain", since: "Cancelled" },
};

/** @param {State} state */
export const stateBadge = (state) => badge(STATES[state].tone, state);

/**
 * @param {Tenant} tenant
 * @param {Job[]} jobs
 * @param {State} [state] Pass it if all the jobs share a queue and this state.
 */
export function jobTable(tenant, jobs, state) {
  /** @type {Column<Job>[]} */
  const whereabouts = [
    { title: "Queue", cell: ({ queue }) => link(tenant.href(`queues/${queue}`), queue) },
    { title: "State", cell: (job) => stateBadge(job.state) },
  ];
  return table("jobs", jobs, ({ id }) => id, [
    { title: "Job", cell: ({ id }) => h("a.id", { href: tenant.href(`jobs/${id}`) }, id) },
    ...(state ? [] : whereabouts),
    {
      title: "Payload",
      kind: "wide",
      cell: ({ payload, key, error }) => [
        payload ? excerpt(payload) : h("span.faint", payload === null ? "not listed" : NOTHING),
        state && key !== null && h("div.aside", "key", excerpt(key)),
        error && h("div.aside.bad", excerpt(error)),
      ],
    },
    { title: "Attempts", kind: "number", cell: ({ attempts }) => figure(attempts) },
    {
      title: state ? STATES[state].since : "When",
      kind: "number",
      cell: ({ since, due }) => time(since ?? due),
    },
    {
      title: "Actions",
      kind: "actions",
      cell: (job) =>
        h(
          "div.tools",
          rowActions(tenant, job).map((action) => button(action, "quiet")),
        ),
    },
  ]);
}

/**
 * The actions for a job's table row. Skip and purge lose a blocked job's effects, so they are
 * offered only on the job's page, which shows the whole error.
 * @param {Tenant} tenant
 * @param {Job} job
 */
function rowActions(tenant, job) {
  if (job.state === "done") return [];
  return jobActions(tenant, job).filter(({ question }) => job.state !== "blocked" || !question);
}
