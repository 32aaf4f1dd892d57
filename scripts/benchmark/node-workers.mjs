// Sizes and starts the worker processes of the peers that run on Node.

import { range, until } from "./measure.mjs";
import { start } from "./servers.mjs";

const setting = ([workers, concurrency]) => ({ workers, concurrency });

/** The numbers of processes, and of jobs at once in each, that are worth trying on a workload. */
export function workerSettings({ atOnce, database }) {
  if (atOnce) {
    return [1, 2].filter((n) => n <= atOnce).map((n) => setting([n, atOnce / n]));
  }
  const [ofOne, ofTwo] = database
    ? [
        [16, 64],
        [8, 32, 128],
      ]
    : [
        [32, 128, 512],
        [32, 128, 512],
      ];
  return [...ofOne.map((n) => [1, n]), ...ofTwo.map((n) => [2, n])].map(setting);
}

export async function startWorkers(file, redis, work, { workers = 1, concurrency = 32 }) {
  const script = new URL(file, import.meta.url).pathname;
  const options = JSON.stringify({
    handler: work.handler,
    redisPort: redis.port,
    databaseUrl: work.database?.url,
    receiverUrl: work.receiver?.url,
    concurrency,
  });
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: work.receiver?.certificate };
  const children = range(workers).map(() => start("node", [script, options], { env }));
  await until("the workers", async () => (await redis.get("ready")) === String(workers));
  return children;
}
