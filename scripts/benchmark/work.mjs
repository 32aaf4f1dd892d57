// The workloads, with checks of their results, and the functions that measure a contender on them.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { medianRun, megabytes, percentile, range, seconds, until } from "./measure.mjs";
import { cli } from "./runner.mjs";
import { folder } from "./servers.mjs";

const PRODUCTS = 1000;

/** A ten-byte payload that is unique to `n`. */
export const payload = (n) => String(n).padStart(10, "0");

export const noop = { handler: "noop" };

export const push = {
  handler: "push",
  async check(count, redis) {
    const pushed = await redis.lrange("pushed", 0, -1);
    assert.deepEqual([pushed.length, new Set(pushed).size], [count, count]);
  },
};

/** The cancel-order workload. Each order has two items, out of a thousand products. */
export function cancelOrder(database) {
  const [cwd, config] = [
    folder(),
    `redis = "redis://unused"\n[tenants.default]\ndatabase = "${database.url}"`,
  ];
  const sql = (script) => JSON.parse(cli(cwd, config, ["sql", "-", "--json"], script));
  const values = (count, row) => range(count).map(row).join(", ");
  return {
    handler: "cancel-order",
    database,
    prepare(count) {
      const items = (n) =>
        [0, 1].map((i) => `('${payload(n)}', ${(n * 7 + i * 501) % PRODUCTS}, 1)`).join(", ");
      sql(`${["stock", "orders", "order_items", "messages", "duly_receipts"].map((table) => `DROP TABLE IF EXISTS ${table};`).join("")}
        ${readFileSync(`${process.env.ROOT}/guest-handlers/shop.sql`, "utf8")}
        INSERT INTO stock VALUES ${values(PRODUCTS, (n) => `(${n}, 0)`)};
        INSERT INTO orders (order_id, status) VALUES ${values(count, (n) => `('${payload(n)}', 'unpaid')`)};
        INSERT INTO order_items (order_id, product_id, quantity) VALUES ${values(count, items)}`);
    },
    check(count) {
      const answers = sql(
        "SELECT SUM(quantity) FROM stock; SELECT COUNT(*) FROM orders WHERE status = 'cancelled'",
      );
      assert.deepEqual(
        answers.map(({ rows }) => Number(rows[0][0])),
        [2 * count, count],
      );
    },
  };
}

async function withQueue(contender, redis, work, settings, use) {
  if (!work.runner) await redis.flushall();
  const queue = await contender.open(redis, work, settings);
  try {
    return await use(queue);
  } finally {
    await queue.close();
  }
}

/** Measures how fast a contender works off a backlog of `count` jobs. */
export function drain(contender, redis, work, count, settings = {}) {
  work.prepare?.(count);
  return withQueue(contender, redis, work, settings, async (queue) => {
    await queue.add(range(count).map((n) => ({ payload: payload(n) })));
    const cpuBefore = await redis.cpu();
    const took = await seconds(async () => {
      await queue.go();
      await until("the backlog to drain", () => queue.hasDone(count), 10);
    });
    const redisMicros = (((await redis.cpu()) - cpuBefore) * 1e6) / count;
    await work.check?.(count, redis);
    const peak = queue.pids.reduce((sum, pid) => sum + megabytes(pid, "VmHWM"), 0);
    return { rate: count / took, redisMicros, peak, settings };
  });
}

/** Returns the median of three runs, at the settings that did best in a half-length run. */
export async function best(contender, redis, work, count) {
  const candidates = contender.settings(work);
  let winner = { rate: 0, settings: candidates[0] };
  for (const settings of candidates.length > 1 ? candidates : []) {
    const trial = await drain(contender, redis, work, count / 2, settings);
    if (trial.rate > winner.rate) winner = trial;
  }
  return medianRun(() => drain(contender, redis, work, count, winner.settings));
}

/** Measures how late jobs start, in milliseconds, with 2,000 falling due over five seconds. */
export function lateness(contender, redis) {
  return withQueue(contender, redis, { handler: "lateness" }, {}, async (queue) => {
    const first = Date.now() + 1000;
    const dues = range(2000).map((n) => first + Math.floor(n * 2.5));
    await queue.add(dues.map((due) => ({ payload: String(due), due })));
    await queue.go();
    await until("every job", async () => (await redis.llen("pushed")) === dues.length, 250);
    const late = (await redis.lrange("pushed", 0, -1)).map(Number);
    return { p99: percentile(late, 0.99), early: late.filter((ms) => ms < 0).length };
  });
}

export function bytesPerDelayedJob(contender, redis) {
  return withQueue(contender, redis, noop, {}, async (queue) => {
    const [count, due, before] = [
      100_000,
      Date.now() + 3_600_000,
      await redis.figure("used_memory"),
    ];
    await queue.add(range(count).map((n) => ({ payload: payload(n), due: due + n })));
    return ((await redis.figure("used_memory")) - before) / count;
  });
}
