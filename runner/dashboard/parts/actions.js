// All that a button can do to jobs and queues.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { ErrorGroup, Job, Queue } from "../api/types.js" */
/** @import { Action } from "../ui/button.js" */
import { plural } from "../lib/format.js";
import { query } from "../lib/route.js";

/**
 * @param {Tenant} tenant
 * @param {"retry" | "purge"} verb
 * @param {Queue[]} queues
 * @param {ErrorGroup} [group]
 */
async function actOnDead(tenant, verb, queues, group) {
  let total = 0;
  for (const { name, dead } of queues) {
    // A purge spares those that have died since they were counted.
    const limit = verb === "purge" ? String(group?.count ?? dead) : undefined;
    const selection = query({ state: "dead", error: group?.id, limit });
    total += (await tenant.send("POST", `queues/${name}/jobs/${verb}${selection}`)).count;
  }
  return plural(total, "dead letter");
}

/**
 * @param {Tenant} tenant
 * @param {Queue[]} queues
 * @param {ErrorGroup} [group]
 * @returns {Action}
 */
export const retryDead = (tenant, queues, group) => ({
  label: group ? "Retry" : "Retry all",
  icon: "retry",
  needs: "operate",
  run: async () => `retried ${await actOnDead(tenant, "retry", queues, group)}`,
});

/**
 * @param {Tenant} tenant
 * @param {Queue} queue
 * @param {ErrorGroup} [group]
 * @returns {Action}
 */
export const purgeDead = (tenant, queue, group) => ({
  label: group ? "Purge" : "Purge all",
  icon: "trash",
  needs: "operate",
  question: {
    title: `Purge ${plural(group?.count ?? queue.dead, "dead letter")}?`,
    body: `They are deleted from ${queue.name} for good, with their payloads and histories.`,
    verb: "Purge",
  },
  run: async () => `purged ${await actOnDead(tenant, "purge", [queue], group)}`,
});

/**
 * What a job's state allows.
 * @param {Tenant} tenant
 * @param {Job} job
 * @returns {Action[]}
 */
export function jobActions(tenant, { id, state }) {
  /** @param {string} verb */
  const act = (verb) => async () => {
    const { status } = await tenant.send("POST", `jobs/${id}/${verb}`);
    return status === "marked"
      ? "the job is cancelled unless it commits first"
      : `${status} the job`;
  };
  /** @type {Action} */
  const retry = { label: "Retry", icon: "retry", needs: "operate", run: act("retry") };
  /** @type {Action} */
  const cancel = {
    label: "Cancel job",
    icon: "close",
    needs: "operate",
    question: { title: "Cancel 1 job?", body: "It will not run again.", verb: "Cancel the job" },
    run: act("cancel"),
  };
  /** @type {Action} */
  const purge = {
    label: "Purge",
    icon: "trash",
    needs: "operate",
    question: {
      title: "Purge 1 job?",
      body: "It is deleted for good, with its payload and history.",
      verb: "Purge",
    },
    run: act("purge"),
  };
  return {
    waiting: [cancel],
    running: [cancel],
    dead: [retry, purge],
    done: [purge],
    cancelled: [purge],
  }[state];
}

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
