// graphile-worker as a contender. Its queue is in the workload's PostgreSQL database.

import { Logger, runMigrations } from "graphile-worker";
import pg from "pg";
import { startWorkers, workerSettings } from "./node-workers.mjs";
import { stop } from "./servers.mjs";

const JOBS = "graphile_worker._private_jobs";

// Jobs run in the order of `run_at`, so each gets its own.
const ADD = `SELECT max(id) AS last FROM graphile_worker.add_jobs(ARRAY(
  SELECT ('work', json_build_object('payload', payload), NULL,
    now() - interval '1 hour' + n * interval '1 microsecond', NULL, NULL, NULL, NULL
  )::graphile_worker.job_spec
  FROM unnest($1::text[]) WITH ORDINALITY AS jobs (payload, n)))`;

export const graphile = {
  name: "graphile-worker",
  settings: workerSettings,

  async open(redis, work, settings) {
    const connectionString = work.database.url;
    const client = new pg.Client({ connectionString });
    await client.connect();
    const first = async (text, ...values) => (await client.query(text, values)).rows[0];
    await runMigrations({ connectionString, logger: new Logger(() => () => {}) });
    let [children, last] = [[], 0];
    return {
      get pids() {
        return children.map((child) => child.pid);
      },
      // The workers start last, so that their statements are planned for a full table.
      async add(jobs) {
        ({ last } = await first(
          ADD,
          jobs.map((job) => job.payload),
        ));
        await client.query(`ANALYZE ${JOBS}`);
        children = await startWorkers("graphile-worker.mjs", redis, work, settings);
      },
      go: () =>
        redis.rpush(
          "go",
          children.map(() => 1),
        ),
      // The search starts at the newest job, so that polling does not scan the deleted ones.
      hasDone: async () =>
        !(await first(`SELECT id FROM ${JOBS} WHERE id <= $1 ORDER BY id DESC LIMIT 1`, last)),
      followUps: async () =>
        Number((await first(`SELECT count(*) FROM ${JOBS} WHERE run_at > now()`)).count),
      async close() {
        await Promise.all(children.map((child) => stop(child)));
        // Left in place, the queue would be vacuumed during another contender's run.
        await client.query("DROP SCHEMA graphile_worker CASCADE");
        await client.end();
      },
    };
  },
};
