// Runs ten minutes of load, and reports the runner's and Redis's memory along the way.

import { header, megabytes, range, row, show, until } from "./measure.mjs";
import { Runner } from "./runner.mjs";
import { startRedis } from "./servers.mjs";

export async function run() {
  const redis = await startRedis();
  const runner = await Runner.start(`redis = "redis://127.0.0.1:${redis.port}"`);
  await runner.deploy("work", "probe", { backoff: "1ms" });
  const steps = (n) => [
    { write: ["INCR", "count"] },
    { on: [Number(n % 100 === 0), { retry: ["again", null] }] },
  ];
  const jobs = range(5000).map((n) => ({
    payload: JSON.stringify(steps(n)),
    lane: n % 10 ? undefined : `lane-${n}`,
  }));

  header("minutes of load", "jobs", "runner, MB", "Redis, MB");
  const start = Date.now();
  let sent = 0;
  for (const minutes of [1, 2, 5, 10]) {
    while (Date.now() - start < minutes * 60_000) {
      await runner.enqueue("work", jobs);
      sent += jobs.length;
      await until("the round", async () => (await redis.get("count")) === String(sent));
    }
    const memory = [
      megabytes(runner.child.pid, "VmRSS"),
      (await redis.figure("used_memory")) / 1e6,
    ];
    row(minutes, show(sent), ...memory.map(show));
  }
}
