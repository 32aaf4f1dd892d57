// Measures duly alone, with other handler languages, servers and ways to enqueue.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { drain } from "./drain.mjs";
import { duly } from "./duly.mjs";
import { header, medianRun, percentile, range, row, seconds, show, until } from "./measure.mjs";
import { cli, Runner } from "./runner.mjs";
import { connectRedis, folder, startPgBouncer, startPostgres, startRedis } from "./servers.mjs";
import { cancelOrder } from "./shop.mjs";
import { noop, payload } from "./workloads.mjs";

const NOOPS = {
  js: ["handler.ts", "export function handle() {}", 4000],
  python: ["handler.py", "def handle(job):\n    pass", 2000],
};

function build(language, cwd) {
  const [file, source] = NOOPS[language];
  cli(cwd, undefined, ["new", "noop", "--lang", language]);
  writeFileSync(`${cwd}/noop/${file}`, source);
  execFileSync(`${cwd}/noop/build`, { stdio: "ignore" });
  return `${cwd}/noop/noop.wasm`;
}

export async function run() {
  const redis = await startRedis();
  const config = `redis = "redis://127.0.0.1:${redis.port}"`;
  const report = async (title, work, count, server = redis) =>
    row(
      title,
      `${show((await medianRun(() => drain(duly, server, work, count))).rate)} jobs a second`,
    );
  header("duly alone", "figure");

  await report("no-op in Rust, reused", { ...noop, manifest: { instance: "reuse" } }, 320_000);
  for (const [language, [, , count]] of Object.entries(NOOPS)) {
    const cwd = folder();
    const work = { handler: build(language, cwd), cwd };
    await report(`no-op in ${language}, fresh`, work, count);
    await report(
      `no-op in ${language}, reused`,
      { ...work, manifest: { instance: "reuse" } },
      10 * count,
    );
    let runner;
    const took = await seconds(async () => {
      runner = await Runner.start(config, cwd);
      await runner.api("POST", "queues/work/jobs?wait=true");
    });
    await runner.stop();
    row(`from a runner's start to its first job in ${language}`, `${show(took * 1000)} ms`);
  }

  const pooler = await startPgBouncer(await startPostgres());
  await report("cancel-order on PostgreSQL behind PgBouncer", cancelOrder(pooler), 4000);

  const embedded = await Runner.start("");
  const socket = await connectRedis({ path: `${embedded.cwd}/.duly/redis.sock` });
  await report(
    "no-op on the embedded Redis, with its fsync",
    { ...noop, runner: embedded },
    60_000,
    socket,
  );
  await embedded.stop();

  await redis.flushall();
  const runner = await Runner.start(config);
  await runner.deploy("work", "noop");
  const waits = [];
  for (const _ of range(3000))
    waits.push(1000 * (await seconds(() => runner.api("POST", "queues/work/jobs?wait=true"))));
  row(
    "`wait=true`, one at a time",
    `${show(percentile(waits, 0.5))} ms at p50, ${show(percentile(waits, 0.99))} ms at p99`,
  );

  writeFileSync(`${runner.cwd}/body`, payload(0));
  const ab = [
    "-k",
    "-c",
    50,
    "-n",
    50_000,
    "-p",
    `${runner.cwd}/body`,
    "-H",
    `Authorization: Bearer ${runner.token}`,
  ];
  const single = await seconds(() =>
    execFileSync("ab", [...ab, runner.address("queues/work/jobs?in=1h")], { stdio: "ignore" }),
  );
  const jobs = range(200_000).map((n) => ({ payload: payload(n), in: "1h" }));
  const bulk = await seconds(() => runner.enqueue("work", jobs));
  await until(
    "every job to be stored",
    async () => (await runner.queue("work")).waiting === 250_000,
  );
  row("enqueue over HTTP, 50 connections", `${show(50_000 / single)} jobs a second`);
  row("enqueue over HTTP, in bulks of 1,000", `${show(200_000 / bulk)} jobs a second`);
}
