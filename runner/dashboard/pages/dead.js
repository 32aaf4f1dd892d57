/** @import { Tenant } from "../api/tenant.js" */
/** @import { ErrorGroup, Queue } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { param, setParam } from "../lib/route.js";
import { sum } from "../lib/series.js";
import { purgeDead, retryDead } from "../parts/actions.js";
import { jobTable } from "../parts/jobs.js";
import { badge, card, empty, heading, link, shorten, time, when } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";
import { filter } from "../ui/table.js";
import { foreign } from "../ui/text.js";

// Grouping costs the runner a pass over a queue's dead letters, so few are grouped unasked.
const GROUPED_QUEUES = 8;
const FIRST_GROUPS = 10;
const LISTED = 20;

/** @param {Tenant} tenant @param {string} only One queue's name, or nothing for all. */
export function deadPage(tenant, only) {
  return when(tenant.status(), (status) => {
    const all = status.queues.filter(({ name, dead }) => dead > 0 && (!only || name === only));
    const [queues, box] = filter("queues", all, ({ name }) => name);
    const total = count(sum(queues.map(({ dead }) => dead)));
    const retryAll = { ...retryDead(tenant, queues), label: `Retry all ${total}` };
    return [
      heading(only ? `Dead letters of ${only}` : "Dead letters", {
        above: only && link(tenant.href("dead"), "All dead letters"),
        tools: [box, queues.length > 1 && button(retryAll, "primary")],
      }),
      all.length === 0 &&
        h(
          "div.card.good",
          empty(
            "check",
            "No dead letters",
            h("p", "A job lands here when it fails for good or runs out of attempts."),
          ),
        ),
      queues.map((queue, index) => queueCard(tenant, queue, index < GROUPED_QUEUES)),
    ];
  });
}

/** @param {Tenant} tenant @param {Queue} queue @param {boolean} grouped */
function queueCard(tenant, queue, grouped) {
  const tools = [button(retryDead(tenant, [queue])), button(purgeDead(tenant, queue))];
  const body = grouped
    ? when(tenant.errors(queue), ({ errors }) => {
        const [shown, more] = shorten("errors", errors, FIRST_GROUPS);
        return [
          h(
            "ul",
            shown.map((group) => groupRow(tenant, queue, group)),
          ),
          more,
        ];
      })
    : h("p.note", link(tenant.href(`dead/${queue.name}`), "Group them by error"));
  return card(queue.name, { beside: badge("bad", plural(queue.dead, "dead letter")), tools }, body);
}

/** @param {Tenant} tenant @param {Queue} queue @param {ErrorGroup} group */
function groupRow(tenant, queue, group) {
  const key = `${queue.name}/${group.id}`;
  const open = param("open") === key;
  const toggle = {
    type: "button",
    "aria-expanded": String(open),
    onclick: () => setParam("open", open ? null : key),
  };
  return h(
    "li.group",
    { key },
    h(
      "div.summary",
      h(
        "button.disclose",
        toggle,
        icon("chevron"),
        h("strong", count(group.count)),
        h("code", foreign(group.count > 1 ? group.pattern : group.example, 600)),
      ),
      h(
        "p.muted",
        group.count > 1 && ["First ", time(group.first), " · "],
        link(tenant.href(`jobs/${group.job}`), ["Latest ", time(group.last)]),
      ),
      h(
        "div.tools",
        button(retryDead(tenant, [queue], group), "quiet"),
        button(purgeDead(tenant, queue, group), "quiet"),
      ),
    ),
    open &&
      h(
        "div.members",
        when(
          tenant.jobs(queue.name, { state: "dead", error: group.id, limit: LISTED }),
          ({ jobs }) => [
            jobTable(tenant, jobs, "dead"),
            group.count > LISTED &&
              h("p.note", `These are the latest ${LISTED} of ${count(group.count)}.`),
          ],
        ),
      ),
  );
}
