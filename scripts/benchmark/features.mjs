// Times each feature on small and large inputs, for duly alone. Most rows use the tests' `probe`
// handler, which runs the steps that its setting lists.

import assert from "node:assert/strict";
import { drain } from "./drain.mjs";
import { duly } from "./duly.mjs";
import { chunks, header, percentile, range, row, seconds, show, until } from "./measure.mjs";
import { only, scaled } from "./options.mjs";
import { cli, Runner } from "./runner.mjs";
import { folder, startMariaDb, startPostgres, startRedis } from "./servers.mjs";
import { noop, payload, push } from "./workloads.mjs";

const probe = (steps, manifest) => ({
  handler: "probe",
  manifest: { config: { steps: JSON.stringify(steps) }, ...manifest },
});

const perSecond = (count, took) => `${show(count / took)} jobs a second`;

async function rate(redis, title, work, count) {
  const { took } = await drain(duly, redis, work, scaled(count));
  row(title, perSecond(scaled(count), took));
}

async function withRunner(redis, tenant, use) {
  await redis.flushall();
  const config = `redis = "redis://127.0.0.1:${redis.port}"\n[tenants.default]\n${tenant}`;
  const runner = await Runner.start(config);
  await use(runner);
  await runner.stop();
}

const untilCount = (runner, queue, state, count) =>
  until(
    `${count} jobs to be ${state}`,
    async () => (await runner.queue(queue))[state] === count,
    10,
  );

/** Adds jobs to a paused queue, and times how long it takes until all of them are in `state`. */
async function workOff(runner, jobs, state = "done") {
  await runner.api("POST", "queues/work/pause");
  await runner.enqueue("work", jobs);
  return seconds(async () => {
    await runner.api("POST", "queues/work/resume");
    await untilCount(runner, "work", state, jobs.length);
  });
}

async function payloads(redis) {
  for (const [name, size, most] of [
    ["100 B", 100, 100_000],
    ["10 kB", 10_000, 20_000],
    ["1 MB", 1_000_000, 300],
  ]) {
    await withRunner(redis, "", async (runner) => {
      await runner.deploy("work", "noop");
      await runner.api("POST", "queues/work/pause");
      const [count, job] = [scaled(most), { payload: "x".repeat(size) }];
      const added = await seconds(async () => {
        for (const jobs of chunks(Array(count).fill(job), Math.min(1000, 2_000_000 / size))) {
          await runner.enqueue("work", jobs);
        }
      });
      const ran = await seconds(async () => {
        await runner.api("POST", "queues/work/resume");
        await untilCount(runner, "work", "done", count);
      });
      row(`payloads of ${name}`, `${perSecond(count, ran)}; ${show(count / added)} to enqueue`);
    });
  }
}

const ENGINES = {
  MariaDB: startMariaDb,
  PostgreSQL: startPostgres,
  SQLite: () => ({ url: `sqlite://${folder()}/shop.db` }),
};

async function sql(redis) {
  for (const [engine, start] of Object.entries(ENGINES)) {
    await withRunner(redis, `database = "${(await start()).url}"`, async (runner) => {
      const run = (statements) => cli(runner.cwd, undefined, ["sql", "-"], statements.join(";\n"));
      const fill = (count) =>
        chunks(range(count), 5000).map(
          (ids) => `INSERT INTO outbox VALUES ${ids.map((id) => `(${id}, 'Message ${id}')`)}`,
        );
      run(["CREATE TABLE outbox (id BIGINT PRIMARY KEY, message TEXT)", ...fill(10_000)]);
      const { handler, manifest } = probe([{ query: ["SELECT id, message FROM outbox", []] }]);
      await runner.deploy("work", handler, manifest);
      const queries = range(scaled(200)).map(() => ({ payload: "" }));
      row(
        `a query of 10,000 rows on ${engine}`,
        perSecond(queries.length, await workOff(runner, queries)),
      );

      const count = scaled(50_000);
      run(["DELETE FROM outbox", ...fill(count)]);
      await runner.deploy("rows", "noop");
      const took = await seconds(async () => {
        await runner.deploy("rows", "noop", { sources: [{ kind: "table", table: "outbox" }] });
        await untilCount(runner, "rows", "done", count);
      });
      row(`no-op from a table on ${engine}`, perSecond(count, took));
    });
  }
}

async function sources(redis) {
  const from = (source, add) => ({
    ...noop,
    manifest: { sources: [{ key: "in", ...source }] },
    async add(jobs) {
      for (const batch of chunks(jobs, 1000)) await add(batch.map((job) => job.payload));
    },
  });
  const list = from({ kind: "list", push: "right" }, (items) => redis.rpush("in", items));
  const sorted = from({ kind: "sorted-set" }, (items) =>
    redis.zadd("in", ...items.flatMap((item) => [1, item])),
  );
  await rate(redis, "no-op from a list", list, 150_000);
  await rate(redis, "no-op from a sorted set", sorted, 150_000);

  await withRunner(redis, "", async (runner) => {
    await redis.config("SET", "notify-keyspace-events", "xEKg");
    await runner.deploy("work", "noop", { sources: [{ kind: "expiry", pattern: "unpaid:*" }] });
    await until("the listener", async () => (await redis.client("LIST")).match(/ p?sub=[1-9]/));
    const count = scaled(50_000);
    const took = await seconds(async () => {
      for (const ids of chunks(range(count), 1000)) {
        await redis.pipeline(ids.map((id) => ["set", `unpaid:${id}`, "", "PX", 1])).exec();
      }
      await untilCount(runner, "work", "done", count);
    });
    await redis.config("SET", "notify-keyspace-events", "");
    row("no-op from keys that expire", perSecond(count, took));
  });
}

async function options(redis) {
  const [count, jobsWith] = [
    scaled(60_000),
    (fields) => range(count).map((n) => ({ payload: payload(n), ...fields(n) })),
  ];
  const fails = probe([{ on: [1, { retry: ["once", 0] }] }]);
  for (const [title, work, fields, state] of [
    ["no-op with a key", noop, (n) => ({ key: `order-${n}` })],
    ["no-op in 10 lanes", noop, (n) => ({ lane: `lane-${n % 10}` })],
    ["no-op in 1,000 lanes", noop, (n) => ({ lane: `lane-${n % 1000}` })],
    ['no-op under `rate = "20000/s"`', { ...noop, manifest: { rate: "20000/s" } }, () => {}],
    [
      "a job with a follow-up",
      probe([{ enqueue: { queue: "next", payload: "$payload" } }]),
      () => {},
    ],
    ["a job that fails once", fails, () => {}],
    ["a job that becomes a dead letter", probe([{ fatal: "no" }]), () => {}, "dead"],
  ]) {
    await withRunner(redis, "", async (runner) => {
      await runner.deploy("next", "noop");
      await runner.deploy("work", work.handler, work.manifest);
      row(title, perSecond(count, await workOff(runner, jobsWith(fields), state)));
    });
  }
}

async function queues(redis) {
  await withRunner(redis, "", async (runner) => {
    const [names, each] = [range(100).map((n) => `queue-${n}`), scaled(1500)];
    for (const name of names) {
      await runner.deploy(name, "noop");
      await runner.api("POST", `queues/${name}/pause`);
      await runner.enqueue(name, Array(each).fill({ payload: "" }));
    }
    const isDone = async () =>
      (await runner.api("GET", "status")).queues.every((queue) => queue.done === each);
    const took = await seconds(async () => {
      await Promise.all(names.map((name) => runner.api("POST", `queues/${name}/resume`)));
      await until("every queue to drain", isDone, 100);
    });
    row("no-op in 100 busy queues", perSecond(names.length * each, took));
  });
}

/** How long a job with `wait=true` takes while other queues keep the runner busy. */
async function neighbours(redis) {
  for (const busy of [1, 60]) {
    await withRunner(redis, "", async (runner) => {
      await runner.deploy("lone", "noop");
      const names = range(busy).map((n) => `queue-${n}`);
      for (const key of names) {
        await runner.deploy(key, "noop", { sources: [{ kind: "list", key, push: "right" }] });
      }
      const [items, fill] = [Array(10_000).fill("x"), redis.multi()];
      for (const n of range(120)) fill.rpush(names[n % busy], items);
      await fill.exec();
      const waits = [];
      for (const _ of range(60)) {
        waits.push(1000 * (await seconds(() => runner.api("POST", "queues/lone/jobs?wait=true"))));
      }
      assert((await redis.llen(names[0])) > 0, "the backlog ran out too early");
      const [median, worst] = [0.5, 1].map((share) => show(percentile(waits, share)));
      row(`\`wait=true\` beside busy queues: ${busy}`, `${median} ms at p50, ${worst} ms at worst`);
    });
  }
}

async function replica() {
  const [primary, follower] = [await startRedis(), await startRedis()];
  await primary.config("SET", "repl-diskless-sync-delay", 0);
  await follower.replicaof("127.0.0.1", primary.port);
  await until("the replica", async () => (await primary.info("replication")).includes("online"));
  await rate(primary, "one `RPUSH`, with a replica", push, 80_000);
  await rate(primary, "the same in order", { ...push, atOnce: 1 }, 20_000);
}

async function lines(redis) {
  await withRunner(redis, "", async (runner) => {
    await runner.deploy("work", "noop");
    const count = scaled(500_000);
    const input = range(count).map(payload).join("\n");
    const enqueue = ["enqueue", "work", "-", "--lines", "--in", "1h"];
    const took = await seconds(() => cli(runner.cwd, undefined, enqueue, input));
    assert.equal((await runner.queue("work")).waiting, count);
    row("`duly enqueue --lines`", perSecond(count, took));
  });
}

async function deadLetters(redis) {
  await withRunner(redis, "", async (runner) => {
    const { handler, manifest } = probe([{ fatal: "order $payload is refused" }]);
    await runner.deploy("work", handler, manifest);
    const count = scaled(1_000_000);
    const job = (n) => ({ payload: `${n} of shop ${"abcdefghij"[n % 10]}`, key: `order-${n}` });
    await workOff(runner, range(count).map(job), "dead");
    const timed = async (title, path, check) => {
      let answer;
      const took = await seconds(async () => (answer = await runner.api("GET", path)));
      check(answer);
      row(`${title}, among ${show(count)} dead letters`, `${show(took * 1000)} ms`);
      return answer;
    };
    const hasGroups = ({ errors }) =>
      assert.deepEqual(
        errors.map((group) => group.count),
        Array(10).fill(count / 10),
      );
    await timed("`errors`, straight after they die", "queues/work/errors", hasGroups);
    const { errors } = await timed("`errors` again", "queues/work/errors", hasGroups);
    await timed("a group's jobs", `queues/work/jobs?error=${errors[0].id}`, ({ jobs }) =>
      assert.equal(jobs.length, 50),
    );
    await timed("a search by key", "jobs?key=order-7", ({ jobs }) => assert.equal(jobs.length, 1));
  });
}

const PARTS = {
  payloads,
  sql,
  sources,
  options,
  queues,
  neighbours,
  replica,
  lines,
  "dead-letters": deadLetters,
};

export async function run() {
  const redis = await startRedis();
  header("duly alone", "figure");
  for (const name of only ?? Object.keys(PARTS)) await PARTS[name](redis);
}
