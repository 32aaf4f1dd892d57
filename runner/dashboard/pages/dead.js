/** @import { Tenant } from "../api/tenant.js" */
/** @import { ErrorGroup, Queue } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { param, setParam } from "../lib/route.js";
import { sum } from "../lib/series.js";
import { inGroup, inState, purgeDead, retryMany } from "../parts/actions.js";
import { jobTable } from "../parts/jobs.js";
import { badge, card, empty, heading, link, time, when } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";
import { filter } from "../ui/table.js";
import { untrusted } from "../ui/text.js";

// Grouping by error costs the runner a pass over a queue's dead letters, so only this many queues
// are grouped without being asked for.
const GROUPED_QUEUES = 8;
const FIRST_GROUPS = 10;
// The most error groups that the API returns in one response.
const PAGE = 1000;
const LISTED = 20;

/** @param {Tenant} tenant @param {string} only One queue's name, or nothing for all. */
export function deadPage(tenant, only) {
  return when(tenant.status(), (status) => {
    const all = status.queues.filter(({ name, dead }) => dead > 0 && (!only || name === only));
    const [queues, box] = filter("queues", all, ({ name }) => name);
    return [
      heading(only ? `Dead letters of ${only}` : "Dead letters", {
        above: only && link(tenant.href("dead"), "All dead letters"),
        tools: [box, queues.length > 1 && button(retryAll(tenant, queues), "primary")],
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

/** @param {Tenant} tenant @param {Queue[]} queues */
const retryAll = (tenant, queues) => ({
  ...retryMany(tenant, ...queues.map((queue) => inState(queue, "dead"))),
  label: `Retry all ${count(sum(queues.map(({ dead }) => dead)))}`,
});

/** @param {Tenant} tenant @param {Queue} queue @param {boolean} grouped */
function queueCard(tenant, queue, grouped) {
  const shown = inState(queue, "dead");
  const tools = [button(retryMany(tenant, shown)), button(purgeDead(tenant, shown))];
  const body = grouped
    ? groupList(tenant, queue)
    : h("p.note", link(tenant.href(`dead/${queue.name}`), "Group them by error"));
  return card(queue.name, { beside: badge("bad", plural(queue.dead, "dead letter")), tools }, body);
}

/**
 * Lists a queue's error groups: the largest few, or the page of groups that the URL names.
 * @param {Tenant} tenant
 * @param {Queue} queue
 */
function groupList(tenant, queue) {
  const name = `errors.${queue.name}`;
  const page = Math.max(0, Number.parseInt(param(name) ?? "", 10) || 0);
  const paged = page > 0 ? tenant.errors(queue, { offset: (page - 1) * PAGE, limit: PAGE }) : {};
  // Keep showing the largest groups while a page loads, so that the card does not collapse.
  const live = paged.value || paged.error ? paged : tenant.errors(queue, { limit: FIRST_GROUPS });
  return when(live, ({ errors, total, as_of }) => [
    h(
      "ul",
      errors.map((group) => groupRow(tenant, queue, group, as_of)),
    ),
    pager(name, page, total),
  ]);
}

/** @param {string} name @param {number} page From 1, or 0 for the largest. @param {number} total */
function pager(name, page, total) {
  /** @param {number} to @param {string} label */
  const turn = (to, label) =>
    h(
      "button.more",
      { type: "button", onclick: () => setParam(name, to ? String(to) : null) },
      label,
    );
  /** @param {number} to */
  const span = (to) =>
    `Show errors ${count((to - 1) * PAGE + 1)} to ${count(Math.min(to * PAGE, total))} of ${count(total)}`;
  if (page === 0) {
    return (
      total > FIRST_GROUPS && turn(1, total > PAGE ? span(1) : `Show all ${count(total)} errors`)
    );
  }
  return [
    turn(page - 1, page > 1 ? "Show the previous errors" : "Show fewer"),
    page * PAGE < total && turn(page + 1, span(page + 1)),
  ];
}

/** @param {Tenant} tenant @param {Queue} queue @param {ErrorGroup} group @param {string} asOf */
function groupRow(tenant, queue, group, asOf) {
  const shown = inGroup(queue, group, asOf);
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
        h("code", untrusted(group.count > 1 ? group.pattern : group.example, 600)),
      ),
      h(
        "p.muted",
        group.count > 1 && ["First ", time(group.first), " · "],
        link(tenant.href(`jobs/${group.job}`), ["Latest ", time(group.last)]),
      ),
      h(
        "div.tools",
        button(retryMany(tenant, shown), "quiet"),
        button(purgeDead(tenant, shown), "quiet"),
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
