// The actions that buttons perform on jobs and queues. A request about jobs includes the state that
// the page showed, so that the runner leaves alone any job that has changed since.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { ErrorGroup, Job, Queue } from "../api/types.js" */
/** @import { Action } from "../ui/button.js" */
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { query } from "../lib/route.js";
import { sum } from "../lib/series.js";
import { facts } from "../ui/blocks.js";
import { excerpt, untrusted } from "../ui/text.js";

/**
 * The dead or blocked jobs of one queue that were counted at one moment.
 * @typedef {object} Selection
 * @property {string} queue
 * @property {"dead" | "blocked"} state
 * @property {number} count
 * @property {string} asOf
 * @property {string} [error] The id of an error group.
 * @property {string} [example] One of that group's errors.
 */

const NOUNS = { dead: "dead letter", blocked: "blocked job" };

/** @param {Queue} queue @param {Selection["state"]} state @returns {Selection} */
export const inState = (queue, state) => ({
  queue: queue.name,
  state,
  count: queue[state],
  asOf: queue.as_of,
});

/** @param {Queue} queue @param {ErrorGroup} group @param {string} asOf @returns {Selection} */
export const inGroup = ({ name }, { id, count, example }, asOf) => ({
  queue: name,
  state: "dead",
  count,
  asOf,
  error: id,
  example,
});

/** @param {Tenant} tenant @param {"retry" | "purge"} verb @param {Selection[]} selections */
async function actOnMany(tenant, verb, selections) {
  const counts = [];
  for (const { queue, state, count, asOf, error } of selections) {
    const filter = query({ state, error, before: asOf, limit: count });
    counts.push((await tenant.send("POST", `queues/${queue}/jobs/${verb}${filter}`)).count);
  }
  return plural(sum(counts), NOUNS[selections[0].state]);
}

/** @param {Tenant} tenant @param {Selection[]} selections @returns {Action} */
export const retryMany = (tenant, ...selections) => ({
  label: selections[0].error ? "Retry" : "Retry all",
  icon: "retry",
  needs: "operate",
  run: async () => `retried ${await actOnMany(tenant, "retry", selections)}`,
});

/** @param {Tenant} tenant @param {Selection} selection @returns {Action} */
export const purgeDead = (tenant, selection) => ({
  label: selection.error ? "Purge" : "Purge all",
  icon: "trash",
  needs: "operate",
  question: {
    title: `Purge ${plural(selection.count, NOUNS.dead)}?`,
    body: `They are deleted from ${selection.queue} for good, with their payloads and histories.`,
    subject: selection.example && facts([["An example", excerpt(selection.example)]]),
    verb: "Purge",
  },
  run: async () => `purged ${await actOnMany(tenant, "purge", [selection])}`,
});

/**
 * The actions that a job's state allows.
 * @param {Tenant} tenant
 * @param {Job} job
 * @returns {Action[]}
 */
export function jobActions(tenant, job) {
  const subject = identify(job);
  /** @type {Action} */
  const retry = { label: "Retry", icon: "retry", ...actOnOne(tenant, job, "retry") };
  /** @type {Action} */
  const cancel = {
    label: "Cancel job",
    icon: "close",
    question: {
      title: "Cancel 1 job?",
      body: "It will not run again.",
      subject,
      verb: "Cancel the job",
      refusal: "Keep the job",
    },
    ...actOnOne(tenant, job, "cancel"),
  };
  /** @type {Action} */
  const skip = {
    label: "Skip this write",
    icon: "skip",
    question: {
      title: "Skip the refused write?",
      body: "That write is lost for good. The job goes on with the effects that follow it.",
      subject,
      verb: "Skip the write",
      refusal: "Keep the write",
    },
    ...actOnOne(tenant, job, "skip"),
  };
  /** @param {string} title @param {string} body @returns {Action} */
  const purge = (title, body) => ({
    label: "Purge",
    icon: "trash",
    question: { title, body, subject, verb: "Purge" },
    ...actOnOne(tenant, job, "purge"),
  });
  const purgeEnded = purge("Purge 1 job?", "It is deleted for good, with its payload and history.");
  const purgeBlocked = purge(
    "Purge 1 blocked job?",
    "Its SQL stays committed. The Redis writes, follow-up jobs and table rows that remain " +
      "are lost for good.",
  );
  return {
    waiting: [cancel],
    running: [cancel],
    blocked: [retry, skip, purgeBlocked],
    dead: [retry, purgeEnded],
    done: [purgeEnded],
    cancelled: [purgeEnded],
  }[job.state];
}

/**
 * @param {Tenant} tenant
 * @param {Job} job
 * @param {"retry" | "cancel" | "skip" | "purge"} verb
 * @returns {Pick<Action, "needs" | "run">}
 */
const actOnOne = (tenant, { id, state, since }, verb) => ({
  needs: "operate",
  run: async () => {
    const { status } = await tenant.send("POST", `jobs/${id}/${verb}${query({ state, since })}`);
    if (status === "marked") return "the job is cancelled unless it commits first";
    return status === "skipped" ? "skipped the write" : `${status} the job`;
  },
});

/** @param {Job} job */
const identify = ({ id, queue, state, key, payload, error }) =>
  facts([
    ["Job", h("span.id", id)],
    ["Queue", queue],
    ["Key", key === null ? null : excerpt(key)],
    ["Payload", payload ? excerpt(payload) : null],
    ["Error", state === "blocked" && error ? h("code", untrusted(error, 400)) : null],
  ]);

/** @param {Tenant} tenant @param {Queue} queue @returns {Action} */
export const togglePause = (tenant, { name, paused }) => ({
  label: paused ? "Resume" : "Pause",
  icon: paused ? "play" : "pause",
  needs: "operate",
  run: async () => {
    await tenant.send("POST", `queues/${name}/${paused ? "resume" : "pause"}`);
    return `${paused ? "resumed" : "paused"} ${name}`;
  },
});
