// BullMQ as a contender.

import assert from "node:assert/strict";
import { Queue } from "bullmq";
import { chunks } from "./measure.mjs";
import { startWorkers, workerSettings } from "./node-workers.mjs";
import { stop } from "./servers.mjs";

const UNFINISHED = ["wait", "paused", "active", "delayed"].map((key) => `bull:work:${key}`);

function job({ payload, due }) {
  const timestamp = Date.now();
  return {
    name: "j",
    data: payload,
    opts: { removeOnComplete: true, timestamp, delay: due && due - timestamp },
  };
}

export const bullmq = {
  name: "BullMQ",
  settings: workerSettings,

  async open(redis, work, settings) {
    const queue = new Queue("work", { connection: { host: "127.0.0.1", port: redis.port } });
    await queue.pause();
    const children = await startWorkers("bullmq-worker.mjs", redis, work, settings);
    return {
      pids: children.map((child) => child.pid),
      async add(jobs) {
        for (const batch of chunks(jobs, 1000)) await queue.addBulk(batch.map(job));
      },
      go: () => queue.resume(),
      hasDone: async () => (await redis.exists(UNFINISHED)) === 0,
      async check() {
        const [failed] = await queue.getFailed(0, 0);
        assert(!failed, `a job of BullMQ failed: ${failed?.failedReason}`);
      },
      followUps: () => redis.zcard(`bull:${work.followUp}:delayed`),
      close: () => Promise.all([queue.close(), ...children.map((child) => stop(child))]),
    };
  },
};
