// Measures duly under a huge backlog and sudden bursts.

import { drain } from "./drain.mjs";
import { duly } from "./duly.mjs";
import {
  chunks,
  header,
  medianRun,
  megabytes,
  range,
  row,
  seconds,
  show,
  until,
} from "./measure.mjs";
import { Runner } from "./runner.mjs";
import { startRedis } from "./servers.mjs";
import { noop, payload } from "./workloads.mjs";

export async function run() {
  const redis = await startRedis();
  const runner = await Runner.start(`redis = "redis://127.0.0.1:${redis.port}"`);
  const add = async (queue, count, fields) => {
    const body = JSON.stringify({
      jobs: range(1000).map((n) => ({ payload: payload(n), ...fields })),
    });
    for (const _ of range(count / 1000)) await runner.api("POST", `queues/${queue}/bulk`, body);
  };
  const measure = async (state) => {
    const { rate } = await medianRun(() => drain(duly, redis, { ...noop, runner }, 160_000));
    const status = await seconds(() => runner.api("GET", "status"));
    row(state, show(rate), show(status * 1000), show(megabytes(runner.child.pid, "VmRSS")));
  };
  await redis.config("SET", "slowlog-log-slower-than", 2000, "slowlog-max-len", 100_000);

  header("growth", "no-op jobs a second", "status, ms", "runner's memory, MB");
  await measure("empty");
  await add("work", 10_000_000, { in: "24h" });
  await measure("10 million delayed jobs");

  await runner.deploy("burst", "push", { sources: [{ kind: "sorted-set", key: "due" }] });
  const due = Date.now() / 1000 + 8;
  for (const batch of chunks(range(500_000), 1000))
    await redis.zadd(
      "due",
      batch.flatMap((n) => [due, payload(n)]),
    );
  await until(
    "a burst of half a million",
    async () => (await redis.llen("pushed")) === 500_000,
    100,
  );

  await runner.api("POST", "queues/work/jobs?lane=slow&wait=true");
  await runner.deploy("lanes", "probe", { timeout: "10m" });
  await runner.api(
    "POST",
    "queues/lanes/jobs?lane=slow",
    JSON.stringify([{ wasi: { sleep: 600_000 } }]),
  );
  await add("lanes", 1_000_000, { lane: "slow" });
  const other = await seconds(() =>
    runner.api("POST", "queues/lanes/jobs?lane=other&wait=true", "[]"),
  );
  await runner.api("POST", "queues/lanes/jobs/purge?state=waiting");

  const slow = (await redis.slowlog("GET", -1)).filter(([, , , [command]]) =>
    command.startsWith("EVAL"),
  );
  header("bursts", "figure");
  row("a job in another lane, beside a million in one", `${show(other * 1000)} ms`);
  row(
    "the longest script in all of this",
    `${show(slow.reduce((most, [, , micros]) => Math.max(most, micros), 0) / 1000)} ms`,
  );
}
