// Measures how fast a contender works off a backlog.
//
// A contender has a `name`, the `settings` that are worth trying on a workload, and `open`, which
// sets up a queue for one workload. Jobs that are added to that queue wait until `go` is called.

import { medianRun, megabytes, range, seconds, until } from "./measure.mjs";
import { scale, scaled } from "./options.mjs";
import { payload } from "./workloads.mjs";

const [TRIAL_SECONDS, RUN_SECONDS] = [0.5, 2];

export async function withQueue(contender, redis, work, settings, use) {
  if (!work.runner) await redis.flushall();
  const queue = await contender.open(redis, work, settings);
  try {
    return await use(queue);
  } finally {
    await queue.close();
  }
}

/** Times one backlog of `count` jobs, and checks what they did. */
export function drain(contender, redis, work, count, settings = {}) {
  work.prepare?.(count);
  return withQueue(contender, redis, work, settings, async (queue) => {
    await queue.add(range(count).map((n) => ({ payload: (work.payload ?? payload)(n) })));
    const cpuBefore = await redis.cpu();
    const took = await seconds(async () => {
      await queue.go();
      await until(`${contender.name} to drain ${work.handler}`, () => queue.hasDone(count), 10);
    });
    const redisMicros = (((await redis.cpu()) - cpuBefore) * 1e6) / count;
    await queue.check?.();
    await work.check?.(count, redis, queue);
    const peak = queue.pids.reduce((sum, pid) => sum + megabytes(pid, "VmHWM"), 0);
    return { rate: count / took, took, redisMicros, peak, settings };
  });
}

/**
 * Returns the median run at the settings that did best in a short trial. Each run is sized from the
 * rate of an earlier one, so that it takes about as long for a slow contender as for a fast one.
 */
export async function best(contender, redis, work) {
  const run = (count, settings) => drain(contender, redis, work, scaled(count), settings);
  const [first, ...others] = contender.settings(work);

  let winner = await run(work.firstCount, first);
  // Start-up dominates a very short trial, whose rate would make the later runs too small.
  if (winner.took < (TRIAL_SECONDS * scale) / 2) {
    winner = await run(winner.rate * TRIAL_SECONDS, first);
  }
  // Every trial has the same count, so that warming up weighs the same on each.
  const trialCount = (winner.rate * winner.took) / scale;
  for (const settings of others) {
    const trial = await run(trialCount, settings);
    if (trial.rate > winner.rate) winner = trial;
  }
  if (work.witness) await drain(contender, redis, work.witness, scaled(2000), winner.settings);
  let latest = winner;
  return medianRun(async () => {
    latest = await run(latest.rate * RUN_SECONDS, winner.settings);
    // A run that was sized from a cold trial can be too short to count.
    if (latest.took < (RUN_SECONDS * scale) / 2) {
      latest = await run(latest.rate * RUN_SECONDS, winner.settings);
    }
    return latest;
  });
}
