// A real runner in a temporary folder, on its private Redis and SQLite.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const BINARY = resolve(ROOT, process.env.DULY_TEST_BINARY ?? "target/debug/duly");
const ENV = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !name.startsWith("DULY_")),
);

export const PROBE = join(ROOT, "tests/guests/probe/probe.wasm");
export const WAIT_LIMIT_MS = 60_000;

/** Asks until the answer is truthy, and gives it. */
export async function until(what, ask) {
  const deadline = Date.now() + WAIT_LIMIT_MS;
  for (;;) {
    const answer = await ask();
    if (answer) return answer;
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(50);
  }
}

export class Runner {
  #child;
  #log = "";

  static async start(config) {
    const runner = new Runner();
    runner.folder = await mkdtemp(join(tmpdir(), "duly-"));
    await writeFile(join(runner.folder, "duly.toml"), config);
    await runner.serve("127.0.0.1:0");
    return runner;
  }

  /** By default where it listened before. */
  async serve(address = new URL(this.url).host) {
    this.#child = spawn(BINARY, ["serve", "--listen", address], {
      cwd: this.folder,
      env: ENV,
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.#child.stderr.on("data", (text) => {
      this.#log += text;
    });
    await once(this.#child, "spawn");
    const read = (name) => readFile(join(this.folder, ".duly", name), "utf8").catch(() => "");
    this.url = await until("the runner listens", async () => {
      assert.equal(this.#child.exitCode, null, this.#log);
      return (await read("url")).trim();
    });
    this.token = (await read("token")).trim();
  }

  async stop() {
    if (this.#child.kill()) await once(this.#child, "exit");
  }

  async remove() {
    await this.stop();
    await rm(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Sets a scene, and checks what came of it, through the API. */
export class Tenant {
  constructor(runner, name) {
    this.runner = runner;
    this.name = name;
  }

  async call(method, path, body) {
    const response = await fetch(`${this.runner.url}/v1/tenants/${this.name}/${path}`, {
      method,
      headers: { authorization: `Bearer ${this.runner.token}`, "content-type": "application/json" },
      body: body && JSON.stringify(body),
    });
    const answer = await response.json();
    assert.ok(response.ok, `${method} ${path}: ${answer.error}`);
    return answer;
  }

  async sql(statements) {
    const options = { cwd: this.runner.folder, env: ENV };
    await promisify(execFile)(BINARY, ["sql", "--tenant", this.name, statements], options);
  }

  token(scope) {
    return this.call("POST", "tokens", { scope });
  }

  /** Deploys the probe, which does what its payload says. */
  async deploy(name, manifest = {}, canary = null) {
    const component = await readFile(PROBE, "base64");
    await this.call("PUT", `handlers/${name}`, {
      component,
      canary,
      manifest: { name, ...manifest },
    });
  }

  /** Each job is the probe's steps, or an object as in a bulk request. Gives their ids. */
  async enqueue(queue, ...jobs) {
    const withPayload = (job) => (Array.isArray(job) ? { payload: JSON.stringify(job) } : job);
    const answer = await this.call("POST", `queues/${queue}/bulk`, { jobs: jobs.map(withPayload) });
    return answer.jobs.map(({ id }) => id);
  }

  async queue(name) {
    const { queues } = await this.call("GET", "status");
    return queues.find((queue) => queue.name === name);
  }

  /** Waits until the queue has these figures. */
  reaches(name, figures) {
    return until(`${name} has ${JSON.stringify(figures)}`, async () => {
      const queue = await this.queue(name);
      return Object.entries(figures).every(([figure, value]) => queue[figure] === value);
    });
  }

  /** Makes a dead letter of each error. Gives their ids. */
  async bury(queue, ...errors) {
    const { dead } = await this.queue(queue);
    const ids = await this.enqueue(queue, ...errors.map((error) => [{ fatal: error }]));
    await this.reaches(queue, { dead: dead + errors.length });
    return ids;
  }
}
