// One worker process of BullMQ.

import { Queue, Worker } from "bullmq";
import Redis from "ioredis";
import { makeHandler, PAY_WITHIN_MS } from "./node-handlers.mjs";

const options = JSON.parse(process.argv[2]);
const connection = { host: "127.0.0.1", port: options.redisPort };
const redis = new Redis({ ...connection, enableAutoPipelining: true });

let followUps;
function followUpAfterCommit(order) {
  followUps ??= new Queue("cancel-order", { connection });
  // BullMQ ignores a job whose id exists, which is its cheapest way to deduplicate.
  return followUps.add("j", order, { jobId: order, delay: PAY_WITHIN_MS });
}

const handle = await makeHandler({ ...options, redis, followUpAfterCommit });
await new Worker("work", ({ data }) => handle(data), {
  connection,
  concurrency: options.concurrency,
}).waitUntilReady();
await redis.incr("ready");
