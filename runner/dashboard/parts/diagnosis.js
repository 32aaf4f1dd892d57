// Finds a tenant's problems in its status, each with a description and, where possible, a fix.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { History, Queue, Status } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Action } from "../ui/button.js" */
import { duration, percent, plural } from "../lib/format.js";
import { last } from "../lib/series.js";
import { sentence } from "../ui/text.js";
import { inState, retryMany, togglePause } from "./actions.js";
import { attempts, endCanary, failureRate, redeploy, serving } from "./versions.js";

/**
 * @typedef {object} Finding
 * @property {"bad" | "warn"} tone
 * @property {string} title
 * @property {Child} [advice]
 * @property {string} [quote] What a handler or a server said.
 * @property {string} [href] Where to look closer.
 * @property {Action} [fix]
 */

/** @typedef {Finding & { kind: string, queue?: Queue }} Problem */
/** @typedef {{ tenant: Tenant, queue: Queue, history?: History }} Case */

export const LATE_MS = 60_000;
const ENOUGH_FAILURES = 5;

/**
 * The checks that run on each queue, most serious first.
 * @type {Record<string, (it: Case) => Finding | undefined>}
 */
const CHECKS = {
  held({ tenant, queue: { name, held } }) {
    if (!held) return;
    return {
      tone: "bad",
      title: `${name} is held`,
      advice: sentence(held),
      href: tenant.href(`queues/${name}`),
    };
  },

  undeployed({ tenant, queue: { name, version, waiting } }) {
    if (version !== null || waiting === 0) return;
    return {
      tone: "bad",
      title: `${name} has no handler, and ${plural(waiting, "job")} waiting`,
      advice: "It was undeployed. Redeploying brings back the version that was active.",
      href: tenant.href(`handlers/${name}`),
      fix: redeploy(tenant, name),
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

  failing({ tenant, queue }) {
    // With no job left to retry, the `dead` check reports the failures instead.
    if (queue.paused || queue.waiting + queue.running === 0) return;
    const failures = describeFailures(queue);
    if (!failures) return;
    return {
      tone: "bad",
      title: `${queue.name} ${failures}`,
      advice: "Pausing it saves the attempts that its jobs have left.",
      href: tenant.href(`queues/${queue.name}`),
      fix: togglePause(tenant, queue),
    };
  },

  blocked({ tenant, queue }) {
    if (queue.blocked === 0) return;
    return {
      tone: "bad",
      title: `${queue.name} has ${plural(queue.blocked, "blocked job")}`,
      advice: "The SQL has committed, and a write was refused. Fix its key and retry, or skip it.",
      href: tenant.href(`queues/${queue.name}`, { state: "blocked" }),
      fix: retryMany(tenant, inState(queue, "blocked")),
    };
  },

  dead({ tenant, queue }) {
    if (queue.dead === 0) return;
    return {
      tone: "bad",
      title: `${queue.name} has ${plural(queue.dead, "dead letter")}`,
      href: tenant.href(`dead/${queue.name}`),
      fix: retryMany(tenant, inState(queue, "dead")),
    };
  },

  canary({ tenant, queue: { name, canary: share } }) {
    const { active, canary } = serving((share && tenant.versions(name).value?.versions) ?? []);
    if (!active?.trial || !canary?.trial || attempts(active.trial) === 0) return;
    if (failureRate(canary.trial) <= 2 * failureRate(active.trial)) return;
    const [its, usual] = [canary.trial, active.trial].map(failureRate).map(percent);
    return {
      tone: "warn",
      title: `The canary of ${name} is failing`,
      advice: `Since it began it has failed ${its} of its attempts, and the active version ${usual}.`,
      href: tenant.href(`handlers/${name}`),
      fix: endCanary(tenant, active, canary),
    };
  },

  late({ tenant, queue, history }) {
    const { name, version, paused, held, due, recent, oldest_due_ms: waited } = queue;
    const isOld = waited !== null && waited >= LATE_MS;
    // Items in a list source have no age. They count as late if the backlog stayed larger, all
    // through the last minute, than that minute's number of attempts.
    const isSlow = Math.min(due, leastDue(history, name)) > attempts(recent);
    if (paused || held || version === null || !(isOld || isSlow)) return;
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
      fix: togglePause(tenant, queue),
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
      fix: { label: "Dismiss", icon: "check", needs: "read", run },
    };
  },
};

/**
 * Lists a tenant's problems. Their order never depends on a count, so that a refresh does not move
 * a button from under the pointer.
 * @param {Tenant} tenant
 * @param {Status} status
 * @param {History} [history] Without it, a list that drains too slowly is not found.
 * @returns {Problem[]}
 */
export function diagnose(tenant, status, history) {
  const { queues, database_error, relay_error, redis_error } = status;
  if (redis_error !== null) {
    return [{ kind: "redis", tone: "bad", title: "Its Redis cannot be used", quote: redis_error }];
  }
  const problems = Object.entries(CHECKS).flatMap(([kind, check]) =>
    queues.flatMap((queue) => {
      const finding = check({ tenant, queue, history });
      return finding ? [{ ...finding, kind, queue }] : [];
    }),
  );
  const advice = "Jobs that need it wait. The command duly doctor checks it and prints the fix.";
  /** @type {(kind: string, title: string, quote: string | null) => Problem[]} */
  const outage = (kind, title, quote) =>
    quote === null ? [] : [{ kind, tone: "bad", title, advice, quote }];
  return [
    ...outage("database", "The database cannot be used", database_error),
    ...outage("relay", "The mail relay cannot be used", relay_error),
    ...problems,
  ];
}

/**
 * Describes a queue's failures, or returns null if they do not amount to a problem.
 * @param {Queue} queue
 */
function describeFailures({ recent, done, failed, dead }) {
  const isRetrying = failed > dead;
  const mostFail = recent.failed >= ENOUGH_FAILURES && recent.failed >= recent.done;
  const allFail = isRetrying && recent.failed > 0 && recent.done === 0;
  if (mostFail || allFail) {
    return `failed ${percent(failureRate(recent))} of its attempts in the last minute`;
  }
  // A long backoff leaves whole minutes without an attempt.
  return isRetrying && done === 0 ? "has failed every attempt so far" : null;
}

/**
 * The smallest backlog of the last minute.
 * @param {History | undefined} history
 * @param {string} name
 */
function leastDue(history, name) {
  const backlog = history?.queues[name]?.backlog;
  // The newest point may not have been measured yet.
  return backlog ? Math.min(...last(backlog, history.step_ms, 60_000).slice(0, -1).map(Number)) : 0;
}
