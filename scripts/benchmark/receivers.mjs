// Loopback receivers of webhooks and mail. Each lists what it got in `received`.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { SMTPServer } from "smtp-server";
import { folder } from "./servers.mjs";

function makeCertificate() {
  const cwd = folder();
  const command = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1
    -keyout key.pem -out cert.pem -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1
    -addext basicConstraints=critical,CA:FALSE`;
  execFileSync("openssl", command.split(/\s+/), { cwd, stdio: "ignore" });
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(`${cwd}/${name}.pem`));
  return { certificate: `${cwd}/cert.pem`, tls: { key, cert } };
}

/** Returns the port. The server is unreferenced, so that it ends with the benchmark. */
async function listen(server) {
  server.on("connection", (socket) => socket.setNoDelay());
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return server.address().port;
}

/** Receives HTTPS requests, and lists their bodies. */
export async function startWebhookReceiver() {
  const [{ certificate, tls }, received] = [makeCertificate(), []];
  const server = createServer(tls, (request, response) => {
    let body = "";
    request.on("data", (chunk) => {
      body += chunk;
    });
    request.on("end", () => {
      received.push(body);
      response.end();
    });
  });
  return { url: `https://127.0.0.1:${await listen(server)}`, certificate, received };
}

/** Receives mail after STARTTLS only, and lists the recipients. */
export async function startMailReceiver() {
  const [{ certificate, tls }, received] = [makeCertificate(), []];
  const smtp = new SMTPServer({
    ...tls,
    authOptional: true,
    disableReverseLookup: true,
    onMailFrom: (_sender, { secure }, done) => done(secure ? null : new Error("STARTTLS first")),
    onData(stream, { envelope }, done) {
      stream.resume().on("end", () => {
        received.push(...envelope.rcptTo.map(({ address }) => address));
        done();
      });
    },
  });
  // Stopping a contender resets its pooled connections. A lost mail fails the run's check instead.
  smtp.on("error", () => {});
  return { url: `smtp://127.0.0.1:${await listen(smtp.server)}`, certificate, received };
}
