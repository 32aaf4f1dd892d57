// duly as a contender, with its default settings.

import { Runner } from "./runner.mjs";

function startRunner(redis, { database, tenant, receiver, cwd }) {
  const config = [
    redis.port && `redis = "redis://127.0.0.1:${redis.port}"`,
    "[tenants.default]",
    database && `database = "${database.url}"`,
    tenant,
  ];
  const env = receiver && { SSL_CERT_FILE: receiver.certificate };
  return Runner.start(config.filter(Boolean).join("\n"), cwd, env);
}

export const duly = {
  name: "duly",
  settings: () => [{}],

  async open(redis, work) {
    const runner = work.runner ?? (await startRunner(redis, work));
    if (work.followUp) await runner.deploy(work.followUp, work.followUp);
    await runner.deploy("work", work.handler, { concurrency: work.atOnce, ...work.manifest });
    await runner.api("POST", "queues/work/pause");
    const done = async () => Number(await redis.hget("duly:{default}:default:work:meta", "done"));
    const before = await done();
    const job = ({ payload, due }) => ({
      payload,
      at: due && (due / 1000).toFixed(3),
      lane: work.lane,
    });
    return {
      pids: [runner.child.pid],
      add: work.add ?? ((jobs) => runner.enqueue("work", jobs.map(job))),
      go: () => runner.api("POST", "queues/work/resume"),
      hasDone: async (count) => (await done()) === before + count,
      followUps: async () => (await runner.queue(work.followUp)).waiting,
      close: () => work.runner ?? runner.stop(),
    };
  },
};
