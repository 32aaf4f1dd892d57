// One worker process of graphile-worker, with the batching that its manual advises for speed.

import { Logger, run } from "graphile-worker";
import Redis from "ioredis";
import { makeHandler, PAY_WITHIN_MS } from "./node-handlers.mjs";

const options = JSON.parse(process.argv[2]);
const redis = new Redis({ host: "127.0.0.1", port: options.redisPort, enableAutoPipelining: true });

const followUpInTransaction = (sql, order) =>
  sql(
    `SELECT 1 FROM graphile_worker.add_job('cancel-order', ?, job_key := ?,
      run_at := now() + interval '${PAY_WITHIN_MS} ms')`,
    JSON.stringify(order),
    order,
  );

const handle = await makeHandler({ ...options, redis, followUpInTransaction });

// graphile-worker cannot pause a queue, so the first jobs wait here until the clock starts.
const go = redis.duplicate().blpop("go", 0);
await run({
  logger: new Logger(() => () => {}),
  taskList: {
    async work({ payload }) {
      await go;
      await handle(payload);
    },
  },
  preset: {
    worker: {
      connectionString: options.databaseUrl,
      concurrentJobs: options.concurrency,
      localQueue: { size: 500 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    },
  },
});
await redis.incr("ready");
