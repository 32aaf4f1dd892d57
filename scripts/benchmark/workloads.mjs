// The workloads that need no database. Those that do are in shop.mjs. A workload has:
//
//   handler         the handler's name, for duly and for its peers
//   firstCount      the size of the first trial, from whose rate later runs are sized
//   atOnce          the most jobs that any contender may run at once
//   lane            the lane of all of duly's jobs
//   payload         job n's payload, if it is not the padded number
//   prepare, check  called before and after each run
//   witness         another workload, run once and untimed, to check what this one cannot show
//   database, receiver, followUp  what the handler uses
//   tenant, manifest              what duly must be told to run it

import assert from "node:assert/strict";
import { range } from "./measure.mjs";

/** A ten-byte payload that is unique to `n`, and sorts as `n` does. */
export const payload = (n) => String(n).padStart(10, "0");

function assertEachOnce(received, count, expected) {
  const distinct = new Set(received);
  assert.equal(received.length, count, "the number received");
  assert.equal(
    range(count).find((n) => !distinct.has(expected(n))),
    undefined,
    "a job's effect is missing",
  );
}

export const noop = { handler: "noop", firstCount: 8000 };

export const plainNoop = { ...noop, handler: "plain-noop" };

export const push = {
  handler: "push",
  firstCount: 8000,
  async check(count, redis) {
    assertEachOnce(await redis.lrange("pushed", 0, -1), count, payload);
  },
};

/** No-ops that run one after another. A no-op leaves no trace, so RPUSHes witness the order. */
function ordered(by) {
  const check = async (count, redis) =>
    assert.deepEqual(await redis.lrange("pushed", 0, -1), range(count).map(payload));
  return { ...noop, firstCount: 2000, ...by, witness: { ...push, ...by, check } };
}

export const inOrder = ordered({ atOnce: 1 });

export const oneLane = ordered({ lane: "all" });

function delivery(receiver, expected) {
  return {
    receiver,
    prepare: () => receiver.received.splice(0),
    check: (count) => assertEachOnce(receiver.received, count, expected),
  };
}

export function webhook(receiver) {
  const body = (n) => JSON.stringify({ event: "order.shipped", order: payload(n) });
  return {
    handler: "webhook",
    firstCount: 1000,
    atOnce: 64,
    payload: body,
    tenant: `http-hosts = ["${receiver.url}"]`,
    manifest: { config: { url: `${receiver.url}/` } },
    ...delivery(receiver, body),
  };
}

export function mail(receiver) {
  const to = (n) => `user${n}@example.com`;
  return {
    handler: "send-email",
    firstCount: 200,
    atOnce: 8,
    payload: (n) => JSON.stringify({ to: to(n), subject: "Shipped", body: "It is on its way." }),
    tenant: `smtp = { url = "${receiver.url}?tls=required", sender = "shop@example.com" }`,
    ...delivery(receiver, to),
  };
}
