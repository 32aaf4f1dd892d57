/** @import { Status } from "../api/types.js" */
import { can } from "../api/session.js";
import { fleet, Tenant } from "../api/tenant.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { sum } from "../lib/series.js";
import { activity } from "../parts/activity.js";
import { diagnose } from "../parts/diagnosis.js";
import { problemList } from "../parts/problems.js";
import { queueTable } from "../parts/queues.js";
import { upload } from "../parts/upload.js";
import { empty, heading, link, when } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";

const NAMED_TENANTS = 5;

/** @param {Tenant} tenant */
export function overviewPage(tenant) {
  const live = tenant.status();
  return when(live, (status) => {
    const { queues } = status;
    const problems = diagnose(tenant, status, tenant.history("5m").value);
    const title = live.error ? "The last known state" : verdict(problems.length, queues.length);
    return [
      heading(title, { tools: queues.length > 0 && summary(status) }),
      problems.length > 0
        ? problemList(tenant, problems)
        : queues.length > 0 && !live.error && allClear(),
      can("admin") && otherTenants(tenant),
      queues.length > 0
        ? [activity(tenant), queueTable(tenant, queues, problems)]
        : firstSteps(tenant),
    ];
  });
}

/** @param {number} problems @param {number} queues */
function verdict(problems, queues) {
  if (problems > 0)
    return `${plural(problems, "thing")} ${problems === 1 ? "needs" : "need"} attention`;
  return queues > 0 ? "All is well" : "Welcome to duly";
}

/** @param {Status} status */
function summary({ queues }) {
  const runners = can("admin") && fleet.runners().value?.runners;
  const parts = [
    plural(queues.length, "queue"),
    runners && plural(runners.length, "runner"),
    `${plural(sum(queues.map(({ done }) => done)), "job")} done`,
  ];
  return h("p.muted", parts.filter(Boolean).join(" · "));
}

const allClear = () =>
  h(
    "div.card.problem.good",
    h("span.emblem", icon("check")),
    h(
      "div.words",
      h("strong", "Every queue is keeping up"),
      h("p", "No dead letters, and nothing is blocked, paused, late or broken."),
    ),
  );

/** @param {Tenant} tenant */
function otherTenants(tenant) {
  const troubled = (fleet.tenants().value?.tenants ?? [])
    .filter((status) => status.tenant !== tenant.name)
    .filter((status) => diagnose(new Tenant(status.tenant), status).length > 0)
    .map((status) => new Tenant(status.tenant));
  const unnamed = troubled.length - NAMED_TENANTS;
  return (
    troubled.length > 0 &&
    h(
      "p.callout.warn",
      icon("tenants"),
      "Other tenants need attention:",
      troubled.slice(0, NAMED_TENANTS).map((other) => link(other.href(), other.name)),
      unnamed > 0 && link(tenant.href("tenants"), `and ${count(unnamed)} more`),
    )
  );
}

/** @param {Tenant} tenant */
function firstSteps(tenant) {
  const commands = [
    "duly new greet --lang python",
    "greet/build",
    "duly deploy greet",
    "duly enqueue greet Ada",
  ];
  return h(
    "div.card",
    empty(
      "handler",
      "No handler is deployed yet",
      h("p", "Each handler serves the queue of its name. Make one, and its jobs show up here."),
      h("pre.block", commands.join("\n")),
      button(upload(tenant), "primary"),
    ),
  );
}
