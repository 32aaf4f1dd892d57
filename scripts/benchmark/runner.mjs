// A duly runner, driven through its API.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { chunks, until } from "./measure.mjs";
import { folder, start, stop } from "./servers.mjs";

const { DULY, ROOT } = process.env;

export function component(name) {
  const built = ["guest-handlers", "tests/guests"].map(
    (place) => `${ROOT}/${place}/${name}/${name}.wasm`,
  );
  return built.find(existsSync) ?? name;
}

/** Runs the CLI in `cwd`, after writing `config` to its `duly.toml` if one is passed. */
export function cli(cwd, config, args, input) {
  if (config !== undefined) writeFileSync(`${cwd}/duly.toml`, config);
  return execFileSync(DULY, args, { cwd, input, encoding: "utf8" });
}

export class Runner {
  static async start(config, cwd = folder(), env = {}) {
    writeFileSync(`${cwd}/duly.toml`, config);
    const child = start(DULY, ["serve", "--listen", "127.0.0.1:0"], {
      cwd,
      env: { ...process.env, ...env },
    });
    const read = (name) => readFileSync(`${cwd}/.duly/${name}`, "utf8").trim();
    const url = await until("the runner", () => read("url"));
    return Object.assign(new Runner(), {
      cwd,
      child,
      url,
      token: read("token"),
      tenant: "default",
    });
  }

  /** The same runner, acting for another tenant. */
  of(tenant) {
    return Object.assign(new Runner(), this, { tenant });
  }

  address(path) {
    return `${this.url}/v1/tenants/${this.tenant}/${path}`;
  }

  async api(method, path, body) {
    const headers = { authorization: `Bearer ${this.token}` };
    const response = await fetch(this.address(path), { method, headers, body });
    const text = await response.text();
    assert(response.ok, text);
    return text && JSON.parse(text);
  }

  deploy(name, handler, manifest = {}) {
    const upload = {
      manifest: { name, ...manifest },
      component: readFileSync(component(handler), "base64"),
    };
    return this.api("PUT", `handlers/${name}`, JSON.stringify(upload));
  }

  async enqueue(queue, jobs) {
    for (const batch of chunks(jobs, 1000)) {
      await this.api("POST", `queues/${queue}/bulk`, JSON.stringify({ jobs: batch }));
    }
  }

  async queue(name) {
    return (await this.api("GET", "status")).queues.find((queue) => queue.name === name);
  }

  stop() {
    return stop(this.child, "SIGTERM");
  }
}
