// duly against BullMQ and a plain PHP loop.

import { writeFileSync } from "node:fs";
import { chart } from "./chart.mjs";
import { bullmq, duly, php } from "./contenders.mjs";
import { header, medianRun, row, show } from "./measure.mjs";
import { startMariaDb, startRedis } from "./servers.mjs";
import { best, bytesPerDelayedJob, cancelOrder, lateness, noop, push } from "./work.mjs";

const contenders = [duly, bullmq, php];

async function each(measure) {
  const results = [];
  for (const contender of contenders) results.push(await measure(contender));
  return results;
}

export async function run() {
  const redis = await startRedis();
  const groups = [];
  const report = (title, results) => {
    const [ours, theirs] = results.map(({ rate }) => rate);
    const cell = ({ rate, settings }) =>
      [show(rate), ...Object.entries(settings).map(([name, n]) => `${name} ${n}`)].join(", ");
    row(`${title}, jobs a second`, ...results.map(cell), `${(ours / theirs).toFixed(1)}x`);
    groups.push({
      title,
      bars: results.map(({ rate }, n) => ({ name: contenders[n].name, rate })),
    });
    return results;
  };
  const compare = async (title, work, count, ours = count) =>
    report(
      title,
      await each((contender) => best(contender, redis, work, contender === duly ? ours : count)),
    );

  header("work", ...contenders.map(({ name }) => name), "duly to BullMQ");
  const idle = await compare("no-op", noop, 40_000, 160_000);
  const reused = await best(duly, redis, { ...noop, manifest: { instance: "reuse" } }, 320_000);
  report("no-op, instance reused", [reused, ...idle.slice(1)]);
  await compare("one RPUSH", push, 40_000, 160_000);
  await compare("cancel-order on MariaDB", cancelOrder(await startMariaDb()), 6000);

  const late = async (contender) => {
    const { p99, early } = await medianRun(() => lateness(contender, redis), "p99");
    return `${show(p99)} ms, ${early} early`;
  };
  const stock = await each(late);
  await redis.config("SET", "hz", 500);
  stock[1] += `; with hz 500, ${await late(bullmq)}`;
  await redis.config("SET", "hz", 10);
  row("lateness at p99", ...stock, "");
  row(
    "Redis bytes for a delayed job",
    ...(await each((contender) => bytesPerDelayedJob(contender, redis))).map(show),
    "",
  );
  row("Redis CPU for a no-op job, µs", ...idle.map(({ redisMicros }) => show(redisMicros)), "");
  row("peak memory, MB", ...idle.map(({ peak }) => show(peak)), "");

  writeFileSync(`${process.env.ROOT}/docs/performance.svg`, chart(groups));
}
