// The job runners under comparison. `open` sets up a queue for one workload, and jobs added to that
// queue wait until `go` is called.

import { Queue } from "bullmq";
import { chunks, range, until } from "./measure.mjs";
import { Runner } from "./runner.mjs";
import { start, stop } from "./servers.mjs";

const here = new URL(".", import.meta.url).pathname;

export const duly = {
  name: "duly",
  settings: (work) => (work.database ? [8, 16, 32].map((connections) => ({ connections })) : [{}]),

  async open(redis, work, { connections = 16 }) {
    const address = redis.port ? `redis = "redis://127.0.0.1:${redis.port}"` : "";
    const database = work.database ? `database = "${work.database.url}"` : "";
    const config = `${address}\n[tenants.default]\nmax-db-connections = ${connections}\n${database}`;
    const runner = work.runner ?? (await Runner.start(config, work.cwd));
    await runner.deploy("work", work.handler, work.manifest);
    await runner.api("POST", "queues/work/pause");
    const done = async () => Number(await redis.hget("duly:{default}:default:work:meta", "done"));
    const before = await done();
    const job = ({ payload, due }) => ({ payload, at: due && (due / 1000).toFixed(3) });
    return {
      pids: [runner.child.pid],
      add: work.add ?? ((jobs) => runner.enqueue("work", jobs.map(job))),
      go: () => runner.api("POST", "queues/work/resume"),
      hasDone: async (count) => (await done()) === before + count,
      close: () => work.runner ?? runner.stop(),
    };
  },
};

export const bullmq = {
  name: "BullMQ",
  settings: (work) =>
    [1, 2].flatMap((workers) =>
      (work.database ? [8, 16, 32] : [32, 128, 512]).map((concurrency) => ({
        workers,
        concurrency,
      })),
    ),

  async open(redis, work, { workers = 1, concurrency = 32 }) {
    const queue = new Queue("work", { connection: { host: "127.0.0.1", port: redis.port } });
    await queue.pause();
    const args = [
      `${here}bullmq-worker.mjs`,
      work.handler,
      redis.port,
      work.database?.port ?? 0,
      concurrency,
    ];
    const children = range(workers).map(() => start("node", args));
    await until("the workers", async () => (await redis.get("ready")) === String(workers));
    const job = ({ payload, due }) => {
      const timestamp = Date.now();
      return {
        name: "j",
        data: payload,
        opts: { removeOnComplete: true, timestamp, delay: due && due - timestamp },
      };
    };
    return {
      pids: children.map((child) => child.pid),
      async add(jobs) {
        for (const batch of chunks(jobs, 1000)) await queue.addBulk(batch.map(job));
      },
      go: () => queue.resume(),
      hasDone: async () =>
        (await redis.exists(
          ["wait", "paused", "active", "delayed"].map((key) => `bull:work:${key}`),
        )) === 0,
      close: () => Promise.all([queue.close(), ...children.map((child) => stop(child))]),
    };
  },
};

/**
 * The hand-written PHP loop. It runs as one process, because a second would run every job twice.
 */
export const php = {
  name: "PHP loop",
  settings: () => [{}],

  async open(redis, work) {
    const child = start("php", [
      `${here}loop.php`,
      work.handler,
      redis.port,
      work.database?.port ?? 0,
    ]);
    await until("the loop", () => redis.get("ready"));
    return {
      pids: [child.pid],
      async add(jobs) {
        for (const batch of chunks(jobs, 1000)) {
          await redis.zadd(
            "work",
            batch.flatMap(({ payload, due }) => [Math.floor((due ?? 0) / 1000), payload]),
          );
        }
      },
      go: () => redis.rpush("go", 1),
      hasDone: async () => (await redis.zcard("work")) === 0,
      close: () => stop(child),
    };
  },
};
