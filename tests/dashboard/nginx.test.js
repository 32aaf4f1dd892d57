// The dashboard and the CLI behind the manual's own nginx block: TLS, a path prefix, large uploads.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { chmod, readFile, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { describe, it } from "node:test";
import { promisify } from "node:util";
import { link, region, useFixture } from "./support/fixture.js";
import { BINARY, PROBE, ROOT, until } from "./support/runner.js";
import { manifest, upload } from "./support/upload.js";

const run = promisify(execFile);
const CERTIFICATE = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes
  -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1
  -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out cert.pem`;

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Gives the runner's address behind it. */
async function startNginx(t, { folder, url }) {
  const [port, manual] = [
    await freePort(),
    await readFile(join(ROOT, "docs/operations.md"), "utf8"),
  ];
  const server = manual
    .match(/```nginx\n([^`]*)```/)[1]
    .replace("443", `127.0.0.1:${port}`)
    .replaceAll("/etc/duly", folder)
    .replace("http://127.0.0.1:7171", url);
  const spools = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  const paths = spools.map((name) => `${name}_temp_path ${folder}/${name};`).join("\n");
  const config = `daemon off; pid nginx.pid; events {} http { access_log off; ${paths} ${server} }`;
  await run("openssl", CERTIFICATE.split(/\s+/), { cwd: folder });
  await writeFile(join(folder, "nginx.conf"), config);
  // Started by root, its workers spool uploads as another user.
  await chmod(folder, 0o711);
  const nginx = spawn("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], {
    stdio: "inherit",
  });
  t.after(() => nginx.kill() && once(nginx, "exit"));
  await until("nginx listens", () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect").then(
      () => socket.destroy(),
      () => false,
    );
  });
  return `https://127.0.0.1:${port}/duly`;
}

/** The probe, with a custom section that brings it near the default `max-component` of 64 MiB. */
async function largeComponent(folder) {
  const header = Buffer.from([0, 0x80, 0x80, 0x80, 30, 1, "x".charCodeAt(0)]);
  const padding = Buffer.alloc((30 << 21) - 2);
  const file = join(folder, "large.wasm");
  await writeFile(file, Buffer.concat([await readFile(PROBE), header, padding]));
  return file;
}

describe("behind nginx", () => {
  const fixture = useFixture();

  it("signs in by the CLI's link, and deploys a large component", async (t) => {
    const [{ runner }, tenant] = [fixture, fixture.tenant()];
    const url = await startNginx(t, runner);
    const env = {
      DULY_URL: url,
      DULY_TOKEN: runner.token,
      DULY_TENANT: tenant.name,
      SSL_CERT_FILE: join(runner.folder, "cert.pem"),
    };
    const duly = async (...args) => (await run(BINARY, args, { env })).stdout.trim();
    const page = await fixture.tab(t, { ignoreHTTPSErrors: true });
    const strays = [];
    page.on("request", (request) => request.url().startsWith(url) || strays.push(request.url()));

    await page.goto((await duly("dashboard")).match(/https:\S+/)[0]);
    await link(page.getByRole("navigation"), "Handlers").click();
    const component = await largeComponent(runner.folder);
    await upload(page, "Upload a handler", { component, name: "large", toml: manifest("large") });

    await link(page.getByRole("main"), "large").click();
    await page.reload();
    await region(page, "Active").waitFor();
    assert.equal(await duly("enqueue", "large", '[{"fill": 3}]', "--wait"), '["xxx"]');
    await duly("config", "set", "large", "a/b c", "value");
    assert.deepEqual(strays, []);
  });
});
