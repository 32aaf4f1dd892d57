// Sidekiq as a contender. It cannot pause a queue, so jobs wait in another list until they are to start.

import { chunks, range, until } from "./measure.mjs";
import { start, stop } from "./servers.mjs";

const script = new URL("sidekiq_worker.rb", import.meta.url).pathname;

const setting = ([workers, concurrency]) => ({ workers, concurrency });

export const sidekiq = {
  name: "Sidekiq",
  // One process uses one core, so it takes two to be fast.
  settings: ({ atOnce }) =>
    (atOnce
      ? [[1, atOnce]]
      : [
          [2, 4],
          [2, 8],
          [2, 32],
        ]
    ).map(setting),

  async open(redis, work, { workers, concurrency }) {
    const env = {
      ...process.env,
      REDIS_URL: `redis://127.0.0.1:${redis.port}`,
      HANDLER: work.handler,
      DATABASE_PORT: work.database?.port,
    };
    const options = ["-r", script, "-c", concurrency, "-q", "work", "-e", "production"];
    const children = range(workers).map(() => start("sidekiq", options, { env }));
    await until("the workers", async () => (await redis.get("ready")) === String(workers));
    const job = ({ payload }) =>
      JSON.stringify({ class: "Work", args: [payload], queue: "work", jid: payload, retry: true });
    return {
      pids: children.map((child) => child.pid),
      async add(jobs) {
        for (const batch of chunks(jobs, 1000)) await redis.lpush("held", batch.map(job));
      },
      go: () => redis.rename("held", "queue:work"),
      hasDone: async (count) =>
        (await redis.hvals("done")).reduce((sum, done) => sum + Number(done), 0) === count,
      followUps: () => redis.zcard("schedule"),
      close: () => Promise.all(children.map((child) => stop(child))),
    };
  },
};
