// What counts as wrong, how to say it, and what mends it.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { History, Queue, Status, Version } from "../api/types.js" */
/** @import { Action } from "../ui/button.js" */
import { duration, percent, plural } from "../lib/format.js";
import { last, sum } from "../lib/series.js";
import { retryDead, togglePause } from "./actions.js";
import { endCanary, failureRate, redeploy, serving } from "./releases.js";

/**
 * @typedef {object} Finding
 * @property {"bad" | "warn"} tone
 * @property {string} title
 * @property {string} [advice]
 * @property {string} [quote] What a handler or a server said.
 * @property {string} [href] Where to look closer.
 * @property {Action} [mend]
 */

/** @typedef {Finding & { kind: string, queue?: Queue }} Problem */
/**
 * @typedef {{ history?: History, versionsOf?: (queue: Queue) => Version[] | undefined }} Evidence
 */
/** @typedef {{ done: number, failed: number, leastDue: number }} Minute */
/** @typedef {{ tenant: Tenant, queue: Queue, minute: Minute, versions: Version[] }} Case */

export const LATE_MS = 60_000;
const ENOUGH_FAILURES = 5;

/**
 * The gravest first.
 * @type {Record<string, (it: Case) => Finding | undefined>}
 */
const CHECKS = {
  undeployed({ tenant, queue: { name, version, waiting } }) {
    if (version !== null || waiting === 0) return;
    return {
      tone: "bad",
      title: `${name} has no handler, and ${plural(waiting, "job")} waiting`,
      advice: "It was undeployed. Redeploying brings back the version that was active.",
      href: tenant.href(`handlers/${name}`),
      mend: redeploy(tenant, name),
    };
  },

  source({ tenant, queue: { name, sources } }) {
    const source = sources.find(({ error }) => error !== null);
    if (!source?.error) return;
    const title = `The ${source.kind} source of ${name} is broken`;
    return {
      tone: "bad",
      title,
      quote: source.error,
      href: tenant.href("sources", { filter: name }),
    };
  },

  failing({ tenant, queue, minute: { done, failed } }) {
    if (queue.paused) return;
    // Jobs that fail and do not wait for another attempt are told of as dead letters.
    if (failed < ENOUGH_FAILURES || failed < done || queue.waiting + queue.running === 0) return;
    const share = percent(failed / (done + failed));
    return {
      tone: "bad",
      title: `${queue.name} failed ${share} of its attempts in the last minute`,
      advice: "Pausing it saves the attempts that its jobs have left.",
      href: tenant.href(`queues/${queue.name}`),
      mend: togglePause(tenant, queue),
    };
  },

  dead({ tenant, queue }) {
    if (queue.dead === 0) return;
    return {
      tone: "bad",
      title: `${queue.name} has ${plural(queue.dead, "dead letter")}`,
      href: tenant.href(`dead/${queue.name}`),
      mend: retryDead(tenant, [queue]),
    };
  },

  canary({ tenant, queue: { name }, versions }) {
    const { active, canary } = serving(versions);
    if (!active || !canary || canary.failed === 0) return;
    if (failureRate(canary) <= 2 * failureRate(active)) return;
    const [its, usual] = [canary, active].map(failureRate).map(percent);
    return {
      tone: "warn",
      title: `The canary of ${name} is failing`,
      advice: `It fails ${its} of its attempts, and the active version ${usual}.`,
      href: tenant.href(`handlers/${name}`),
      mend: endCanary(tenant, active, canary),
    };
  },

  late({ tenant, queue: { name, version, paused, due, oldest_due_ms: waited }, minute }) {
    const isOld = waited !== null && waited >= LATE_MS;
    // The items of a list have no age, but a line that moves too slowly gives them away.
    const isSlow = Math.min(due, minute.leastDue) > minute.done + minute.failed;
    if (paused || version === null || !(isOld || isSlow)) return;
    const how = isOld ? duration(waited) : "falling";
    return {
      tone: "warn",
      title: `${name} is ${how} behind, with ${plural(due, "job")} due`,
      advice: "Check the handler's concurrency and rate, or start another runner.",
      href: tenant.href(`queues/${name}`),
    };
  },

  doubt({ tenant, queue: { name, in_doubt } }) {
    if (in_doubt === 0) return;
    return {
      tone: "warn",
      title: `${name} has ${plural(in_doubt, "job")} in doubt`,
      advice: "A runner or a commit went silent. This settles itself if the database is up.",
      href: tenant.href(`queues/${name}`, { state: "running" }),
    };
  },

  paused({ tenant, queue }) {
    if (!queue.paused) return;
    return {
      tone: "warn",
      title: `${queue.name} is paused`,
      advice: queue.due > 0 ? `${plural(queue.due, "job")} could run now.` : "No job is due yet.",
      href: tenant.href(`queues/${queue.name}`),
      mend: togglePause(tenant, queue),
    };
  },

  withdrawn({ tenant, queue: { name, withdrawn } }) {
    const key = `duly.seen.${tenant.name}/${name}`;
    if (!withdrawn || localStorage.getItem(key) === String(withdrawn.version)) return;
    const run = async () => {
      localStorage.setItem(key, String(withdrawn.version));
      return "";
    };
    return {
      tone: "warn",
      title: `The canary of ${name}, version ${withdrawn.version}, was withdrawn`,
      quote: withdrawn.why,
      href: tenant.href(`handlers/${name}`),
      mend: { label: "Dismiss", icon: "check", needs: "read", run },
    };
  },
};

/**
 * The order never depends on a figure, so that no button moves from under the pointer.
 * @param {Tenant} tenant
 * @param {Status} status
 * @param {Evidence} [evidence] Without it, only what the status shows is found.
 * @returns {Problem[]}
 */
export function diagnose(tenant, status, { history, versionsOf } = {}) {
  const { queues, database_error, redis_error } = status;
  if (redis_error !== null) {
    return [{ kind: "redis", tone: "bad", title: "Its Redis cannot be used", quote: redis_error }];
  }
  const cases = queues.map((queue) => ({
    tenant,
    queue,
    minute: lastMinute(history, queue),
    versions: (queue.canary && versionsOf?.(queue)) ?? [],
  }));
  const problems = Object.entries(CHECKS).flatMap(([kind, check]) =>
    cases.flatMap((it) => {
      const finding = check(it);
      return finding ? [{ ...finding, kind, queue: it.queue }] : [];
    }),
  );
  if (database_error === null) return problems;
  const title = "The database cannot be used";
  const advice = "Jobs that need it wait. The command duly doctor checks it and prints the mend.";
  return [{ kind: "database", tone: "bad", title, advice, quote: database_error }, ...problems];
}

/** @param {History | undefined} history @param {Queue} queue @returns {Minute} */
function lastMinute(history, { name }) {
  const series = history?.queues[name];
  if (!series) return { done: 0, failed: 0, leastDue: 0 };
  const { step_ms: stepMs } = history;
  const [done, failed, due] = [series.done, series.failed, series.backlog].map((values) =>
    last(values, stepMs, 60_000),
  );
  return {
    done: (sum(done) * stepMs) / 1000,
    failed: (sum(failed) * stepMs) / 1000,
    // The newest point may not have been measured yet.
    leastDue: Math.min(...due.slice(0, -1).map(Number)),
  };
}
