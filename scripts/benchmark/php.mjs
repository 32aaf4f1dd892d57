// The plain PHP loop as a contender. It is one process, because a second would run every job twice.

import { chunks, until } from "./measure.mjs";
import { start, stop } from "./servers.mjs";

const script = new URL("php-loop.php", import.meta.url).pathname;

export const php = {
  name: "PHP loop",
  settings: () => [{}],

  async open(redis, work) {
    const child = start("php", [script, work.handler, redis.port, work.database?.port ?? 0]);
    await until("the loop", () => redis.get("ready"));
    const member = ({ payload, due }) => [Math.floor((due ?? 0) / 1000), payload];
    return {
      pids: [child.pid],
      async add(jobs) {
        for (const batch of chunks(jobs, 1000)) await redis.zadd("work", batch.flatMap(member));
      },
      go: () => redis.rpush("go", 1),
      hasDone: async () => (await redis.zcard("work")) === 0,
      followUps: () => redis.zcard(work.followUp),
      close: () => stop(child),
    };
  },
};
