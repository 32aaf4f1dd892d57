// Compares duly with its peers on each row, prints the tables and draws the chart.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { bullmq } from "./bullmq.mjs";
import { chart } from "./chart.mjs";
import { printCosts } from "./costs.mjs";
import { best } from "./drain.mjs";
import { duly } from "./duly.mjs";
import { graphile } from "./graphile.mjs";
import { header, row, show, showRatio } from "./measure.mjs";
import { isFullRun, only, withPeers } from "./options.mjs";
import { php } from "./php.mjs";
import { rows } from "./rows.mjs";
import { startRedis } from "./servers.mjs";
import { sidekiq } from "./sidekiq.mjs";

const PEERS = withPeers ? [bullmq, graphile, sidekiq, php] : [];
const RATIOS = withPeers ? [bullmq, graphile, sidekiq] : [];

const isChosen = (id) => !only || only.includes(id);

/** Returns a function that measures each contender on each workload only once. */
function measurer(redis) {
  const results = new Map([duly, ...PEERS].map((contender) => [contender, new Map()]));
  return async (contender, work) => {
    const known = results.get(contender);
    if (!known.has(work)) known.set(work, await best(contender, redis, work));
    return known.get(work);
  };
}

function cell({ rate, settings: { workers, concurrency } }) {
  return workers ? `${show(rate)} (${workers} × ${concurrency})` : show(rate);
}

/** Prints the table of rates, and returns the chart's bars. */
async function printRates(chosen, measure) {
  header(
    "id",
    "jobs a second (workers × concurrency)",
    ...[duly, ...PEERS].map(({ name }) => name),
    ...RATIOS.map(({ name }) => `duly to ${name}`),
  );
  const bars = [];
  for (const { id, title, peers, peerWork, isSynthetic, work: setUp } of chosen) {
    const work = await setUp();
    const ours = await measure(duly, work);
    const theirs = new Map();
    for (const peer of PEERS.filter((peer) => peers.includes(peer))) {
      theirs.set(peer, await measure(peer, peerWork ?? work));
    }
    const ratio = (peer) => ours.rate / theirs.get(peer).rate;
    row(
      id,
      title,
      cell(ours),
      ...PEERS.map((peer) => (theirs.has(peer) ? cell(theirs.get(peer)) : "")),
      ...RATIOS.map((peer) => (theirs.has(peer) ? showRatio(ratio(peer)) : "")),
    );
    if (theirs.has(bullmq) && !isSynthetic) bars.push({ title, ratio: ratio(bullmq) });
  }
  return bars;
}

export async function run() {
  const ids = [...rows.map(({ id }) => id), "costs"];
  for (const id of only ?? []) {
    assert(ids.includes(id), `ONLY names "${id}", which is not one of: ${ids.join(", ")}`);
  }
  const redis = await startRedis();
  const measure = measurer(redis);
  const chosen = rows.filter(({ id }) => isChosen(id));
  const bars = chosen.length > 0 ? await printRates(chosen, measure) : [];
  if (isFullRun) writeFileSync(`${process.env.ROOT}/docs/performance.svg`, chart(bars));
  if (isChosen("costs")) await printCosts(withPeers ? [duly, bullmq, php] : [duly], redis, measure);
}
