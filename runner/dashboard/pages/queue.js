/** @import { Tenant } from "../api/tenant.js" */
/** @import { Queue } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { compact } from "../lib/format.js";
import { togglePause } from "../parts/actions.js";
import { activity } from "../parts/activity.js";
import { diagnose } from "../parts/diagnosis.js";
import { jobTable } from "../parts/jobs.js";
import { problemList } from "../parts/problems.js";
import { queueBadges } from "../parts/queues.js";
import { sourceTable } from "../parts/sources.js";
import { card, choice, chosen, empty, heading, link, missing, when } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";

const STATES = /** @type {const} */ ([
  "waiting",
  "running",
  "blocked",
  "dead",
  "done",
  "cancelled",
]);
const LISTED = 25;

/** @param {Tenant} tenant @param {string} name */
export function queuePage(tenant, name) {
  return when(tenant.status(), (status) => {
    const queue = status.queues.find((queue) => queue.name === name);
    if (!queue)
      return missing("No such queue", `Nothing is deployed as ${name}, and no job waits for it.`);
    const history = tenant.history("5m", name).value;
    const problems = diagnose(tenant, { ...status, queues: [queue] }, history);
    return [
      heading(name, {
        above: link(tenant.href(), "Overview"),
        beside: queueBadges(queue),
        tools: [
          h("a.button", { href: tenant.href(`handlers/${name}`) }, icon("handler"), "Handler"),
          button(togglePause(tenant, queue)),
        ],
      }),
      problems.length > 0 && problemList(tenant, problems),
      activity(tenant, name),
      queue.sources.length > 0 && card("Sources", {}, sourceTable(queue.sources)),
      jobs(tenant, queue),
    ];
  });
}

/** @param {Tenant} tenant @param {Queue} queue */
function jobs(tenant, queue) {
  const state = chosen("state", STATES);
  const tools = choice("state", STATES, (state) => [
    state,
    state !== "cancelled" && h("small", compact(queue[state])),
  ]);
  const which = state === "waiting" || state === "running" ? "first" : "latest";
  return card(
    "Jobs",
    { tools },
    when(tenant.jobs(queue.name, { state, limit: LISTED }), ({ jobs }) => [
      jobs.length > 0 ? jobTable(tenant, jobs, state) : empty("clock", `No ${state} jobs`),
      jobs.length === LISTED &&
        h("p.note", `These are the ${which} ${LISTED}. Search finds any other by its id or key.`),
    ]),
  );
}
