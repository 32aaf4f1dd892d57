// Fairness between tenants, and what idle ones cost.

import assert from "node:assert/strict";
import {
  cpuSeconds,
  header,
  megabytes,
  percentile,
  range,
  row,
  seconds,
  show,
  sleep,
  until,
} from "./measure.mjs";
import { Runner } from "./runner.mjs";
import { startRedis, stop } from "./servers.mjs";

const backlog = (count, step) => range(count).map(() => ({ payload: JSON.stringify([step]) }));

export async function run() {
  const redis = await startRedis();
  const withRunner = async (tenants, use) => {
    await redis.flushall();
    const runner = await Runner.start(`redis = "redis://127.0.0.1:${redis.port}"\n${tenants}`);
    await use(runner);
    await stop(runner.child);
  };
  header("tenants", "figure");

  await withRunner("[tenants.default]\n[tenants.noisy]", async (runner) => {
    await runner.deploy("work", "noop");
    await runner.of("noisy").deploy("work", "probe");
    await runner.of("noisy").enqueue("work", backlog(5000, "spin"));
    await sleep(1000);
    const waits = [];
    for (const _ of range(500)) {
      waits.push(1000 * (await seconds(() => runner.api("POST", "queues/work/jobs?wait=true"))));
    }
    assert((await runner.of("noisy").queue("work")).running > 100);
    row("enqueue to result beside 5,000 spinning jobs, p95", `${show(percentile(waits, 0.95))} ms`);
  });

  const works = { computing: { times: [2000, "job"] }, sleeping: { wasi: { sleep: 50 } } };
  for (const [name, step] of Object.entries(works)) {
    await withRunner("[tenants.heavy]\nweight = 3\n[tenants.light]", async (runner) => {
      const tenants = [runner.of("heavy"), runner.of("light")];
      for (const tenant of tenants) await tenant.deploy("work", "probe");
      for (const tenant of tenants) await tenant.enqueue("work", backlog(40_000, step));
      const done = () =>
        Promise.all(tenants.map(async (tenant) => (await tenant.queue("work")).done));
      await sleep(1000);
      const before = await done();
      await sleep(6000);
      const [heavy, light] = (await done()).map((count, n) => count - before[n]);
      row(`run time of weights 3 and 1, ${name}`, `${(heavy / light).toFixed(2)} to 1`);
    });
  }

  const names = range(1000).map((n) => `t${n}`);
  await withRunner(names.map((name) => `[tenants.${name}]`).join("\n"), async (runner) => {
    for (const name of names) {
      await runner
        .of(name)
        .deploy("work", "push", { sources: [{ kind: "sorted-set", key: "due" }] });
    }
    await sleep(2000);
    // Measure for long enough to include the periodic sweep, which checks even idle queues.
    const span = 130;
    const cpu = async () => [cpuSeconds(runner.child.pid), await redis.cpu()];
    const before = await cpu();
    await sleep(span * 1000);
    const [ours, theirs] = (await cpu()).map((used, n) => show((100 * (used - before[n])) / span));
    await redis.zadd("{t999}:due", 1, "awake");
    await until("an idle tenant to wake", () => redis.llen("{t999}:pushed"));
    const memory = show(megabytes(runner.child.pid, "VmRSS"));
    row(
      "1,000 idle tenants, each with a handler and a source",
      `${ours}% of a core and ${memory} MB in the runner, ${theirs}% in Redis`,
    );
  });
}
