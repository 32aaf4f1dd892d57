// Posts the `body` of {"url": ..., "body": ...} as signed JSON.

import { config, fatal, type Job, json, retry } from "duly";

/** A receiver cannot park a job for longer than this. */
const MAX_WAIT_MS = 24 * 60 * 60 * 1000;

export async function handle(job: Job) {
  const { url, body } = read(job);
  const timestamp = Math.floor(Date.now() / 1000);
  // The time and the id are signed too, so that a receiver can refuse a replay.
  const signature = await sign(config.require("secret"), `${job.id}.${timestamp}.${body}`);
  const response = await fetch(url, {
    method: "POST",
    headers: {
      "Content-Type": "application/json",
      "Idempotency-Key": job.id,
      "Webhook-Timestamp": `${timestamp}`,
      "Webhook-Signature": `sha256=${signature}`,
    },
    body,
  });

  const { status } = response;
  if (response.ok) return { status };
  const reason = `${url.host} answered ${status}`;
  if (status >= 400 && status < 500 && status !== 408 && status !== 429) throw fatal(reason);
  throw retry(reason, { afterMs: waitMs(response.headers.get("Retry-After")) });
}

function read(job: Job): { url: URL; body: string } {
  return job.parse((text) => {
    // Raw numbers reach the receiver with the producer's own digits.
    const { url, body } = json.parse<{ url?: unknown; body?: unknown }>(text, json.raw) ?? {};
    if (typeof url !== "string" || !/^https?:\/\//i.test(url) || body === undefined) {
      throw new Error('it needs an HTTP "url" and a "body"');
    }
    return { url: new URL(url), body: json.stringify(body) };
  });
}

async function sign(secret: string, message: string): Promise<string> {
  const encoder = new TextEncoder();
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", encoder.encode(secret), hmac, false, ["sign"]);
  const digest = new Uint8Array(await crypto.subtle.sign(hmac, key, encoder.encode(message)));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** `Retry-After` holds seconds or a date. Without a wait in the future, the backoff decides. */
function waitMs(header: string | null): number | undefined {
  if (header === null) return undefined;
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return ms > 0 ? Math.min(ms, MAX_WAIT_MS) : undefined;
}
