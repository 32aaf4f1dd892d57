// Private servers on loopback, which end with the benchmark.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  chmodSync,
  existsSync,
  mkdtempSync,
  openSync,
  readdirSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import Redis from "ioredis";
import mysql from "mysql2/promise";
import { until } from "./measure.mjs";

const scratch = mkdtempSync(`${tmpdir()}/duly-bench-`);
chmodSync(scratch, 0o755);
const children = new Set();
const clients = [];
const isRoot = process.getuid() === 0;
const unprivileged = { cwd: "/", ...(isRoot ? { uid: 65534, gid: 65534 } : {}) };

export const folder = () => mkdtempSync(`${scratch}/`);

export function start(program, args, options = {}) {
  const log = openSync(`${scratch}/log`, "a");
  const child = spawn(program, args, { stdio: ["ignore", log, log], ...options });
  children.add(child);
  child.on("exit", () => children.delete(child));
  return child;
}

export async function stop(child, signal = "SIGKILL") {
  if (children.has(child)) {
    child.kill(child.spawnfile.endsWith("postgres") ? "SIGQUIT" : signal);
    await once(child, "exit");
  }
}

export async function stopAll() {
  for (const client of clients) client();
  await Promise.all([...children].map((child) => stop(child)));
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export async function connectRedis(address) {
  const redis = new Redis(address).on("error", () => {});
  clients.push(() => redis.disconnect());
  await until("Redis", () => redis.ping());
  redis.figure = async (name) => Number((await redis.info()).match(new RegExp(`${name}:(.*)`))[1]);
  redis.cpu = async () =>
    (await redis.figure("used_cpu_sys")) + (await redis.figure("used_cpu_user"));
  return redis;
}

/** Starts Redis with persistence off. */
export async function startRedis() {
  const port = await freePort();
  start("redis-server", ["--bind", "127.0.0.1", "--port", port, "--save", ""], { cwd: folder() });
  return Object.assign(await connectRedis({ host: "127.0.0.1", port }), { port });
}

/** Starts MariaDB with its default settings, so every commit is flushed to disk. */
export async function startMariaDb() {
  const port = await freePort();
  const options = ["--no-defaults", `--datadir=${folder()}`, `--tmpdir=${folder()}`];
  if (isRoot) options.push("--user=root");
  execFileSync("mariadb-install-db", [...options, "--auth-root-authentication-method=normal"], {
    stdio: "ignore",
  });
  start("mariadbd", [
    ...options,
    "--bind-address=127.0.0.1",
    `--port=${port}`,
    "--socket=mysql.sock",
  ]);
  const login = { host: "127.0.0.1", port, user: "root" };
  const connection = await until("MariaDB", () => mysql.createConnection(login), 100);
  await connection.query("CREATE DATABASE shop");
  await connection.end();
  return { port, url: `mysql://root@127.0.0.1:${port}/shop` };
}

/** Puts a server from `startMariaDb` further away. `directUrl` still reaches it without delay. */
export async function startDelayProxy(database, roundTripMicros) {
  const [port, program, url] = [await freePort(), `${folder()}/delay-proxy`, new URL(database.url)];
  execFileSync("cc", ["-O2", "-o", program, new URL("delay-proxy.c", import.meta.url).pathname]);
  start(program, [port, database.port, roundTripMicros]);
  url.port = port;
  await (await until("the delay proxy", () => mysql.createConnection(url.href))).end();
  return { port, url: url.href, directUrl: database.url };
}

export async function startPostgres() {
  const [port, data, debian] = [await freePort(), folder(), "/usr/lib/postgresql"];
  const bin = existsSync(debian) ? `${debian}/${readdirSync(debian).sort().at(-1)}/bin/` : "";
  chmodSync(data, 0o777);
  execFileSync(`${bin}initdb`, ["-U", "shop", "-A", "trust", "--no-locale", `${data}/data`], {
    ...unprivileged,
    stdio: "ignore",
  });
  start(
    `${bin}postgres`,
    ["-D", `${data}/data`, "-h", "127.0.0.1", "-k", "", "-p", port],
    unprivileged,
  );
  await until(
    "PostgreSQL",
    () => execFileSync(`${bin}pg_isready`, ["-h", "127.0.0.1", "-p", port]),
    100,
  );
  return { url: `postgres://shop@127.0.0.1:${port}/postgres` };
}

/** Starts PgBouncer in transaction mode, in front of a server from `startPostgres`. */
export async function startPgBouncer({ url }) {
  const [port, data, pooled] = [await freePort(), folder(), new URL(url)];
  chmodSync(data, 0o777);
  writeFileSync(
    `${data}/ini`,
    `[databases]\n* = host=127.0.0.1 port=${pooled.port} user=shop\n[pgbouncer]\nauth_type = any
listen_addr = 127.0.0.1\nlisten_port = ${port}\nunix_socket_dir =\npool_mode = transaction\n`,
  );
  start("pgbouncer", [`${data}/ini`], unprivileged);
  await until("PgBouncer", () => execFileSync("pg_isready", ["-h", "127.0.0.1", "-p", port]), 100);
  pooled.port = port;
  return { url: pooled.href };
}
