// The table of lateness, and of what a job costs in Redis and in memory.

import { bullmq } from "./bullmq.mjs";
import { withQueue } from "./drain.mjs";
import { header, medianRun, percentile, range, row, show, until } from "./measure.mjs";
import { scaled } from "./options.mjs";
import { noop, payload } from "./workloads.mjs";

/** Measures how late jobs start, in milliseconds, with 2,000 falling due over five seconds. */
function lateness(contender, redis) {
  return withQueue(contender, redis, { handler: "lateness" }, {}, async (queue) => {
    const first = Date.now() + 1000;
    const dues = range(scaled(2000)).map((n) => first + Math.floor(n * 2.5));
    await queue.add(dues.map((due) => ({ payload: String(due), due })));
    await queue.go();
    await until("every job", async () => (await redis.llen("pushed")) === dues.length, 250);
    const late = (await redis.lrange("pushed", 0, -1)).map(Number);
    return { p99: percentile(late, 0.99), early: late.filter((ms) => ms < 0).length };
  });
}

async function latenessCell(contender, redis) {
  const measure = async () => {
    const { p99, early } = await medianRun(() => lateness(contender, redis), "p99");
    return `${show(p99)} ms, ${early} early`;
  };
  const stock = await measure();
  if (contender !== bullmq) return stock;
  // BullMQ waits in a blocking command, whose timeout Redis checks only `hz` times a second.
  await redis.config("SET", "hz", 500);
  const tuned = await measure();
  await redis.config("SET", "hz", 10);
  return `${stock}; with hz 500, ${tuned}`;
}

function bytesPerDelayedJob(contender, redis) {
  return withQueue(contender, redis, noop, {}, async (queue) => {
    const [count, due] = [scaled(100_000), Date.now() + 3_600_000];
    const before = await redis.figure("used_memory");
    await queue.add(range(count).map((n) => ({ payload: payload(n), due: due + n })));
    return ((await redis.figure("used_memory")) - before) / count;
  });
}

/** `measure` returns a contender's best run of a workload. */
export async function printCosts(contenders, redis, measure) {
  const report = async (title, cell) => {
    const cells = [];
    for (const contender of contenders) cells.push(await cell(contender));
    row(title, ...cells);
  };
  const ofNoop = (figure) => async (contender) => show((await measure(contender, noop))[figure]);

  header("costs", ...contenders.map(({ name }) => name));
  await report("lateness at p99", (contender) => latenessCell(contender, redis));
  await report("Redis bytes for a delayed job", async (contender) =>
    show(await bytesPerDelayedJob(contender, redis)),
  );
  await report("Redis CPU for a no-op job, µs", ofNoop("redisMicros"));
  await report("peak memory, MB", ofNoop("peak"));
}
