// The environment variables that shorten a benchmark. The header of scripts/bench describes them.

import assert from "node:assert/strict";

const { ONLY, PEERS, RUNS, SCALE } = process.env;

export const only = ONLY ? ONLY.split(",") : undefined;
export const withPeers = !PEERS;
export const runs = Number(RUNS || 3);
export const scale = Number(SCALE || 1);
export const isFullRun = !(ONLY || PEERS || RUNS || SCALE);

assert(!PEERS || PEERS === "none", "PEERS must be `none`, or unset");
assert(Number.isInteger(runs) && runs > 0, "RUNS must be a whole number above 0");
assert(Number.isFinite(scale) && scale > 0, "SCALE must be a number above 0");

/** A job count times SCALE. The floor leaves the checks something to check. */
export const scaled = (count) => Math.max(20, Math.round(count * scale));
