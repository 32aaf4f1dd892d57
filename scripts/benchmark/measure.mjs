// Waiting, timing and printing.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { runs } from "./options.mjs";

export { sleep };

/** Polls until `check` returns something truthy. An error counts as "not yet". */
export async function until(what, check, everyMs = 5) {
  const deadline = Date.now() + 180_000;
  let lastError;
  while (Date.now() < deadline) {
    try {
      const outcome = await check();
      if (outcome) return outcome;
    } catch (error) {
      lastError = error;
    }
    await sleep(everyMs);
  }
  throw new Error(`timed out waiting for ${what}`, { cause: lastError });
}

export const range = (count, from = 0) => Array.from({ length: count }, (_, n) => from + n);

export function chunks(items, size) {
  return range(Math.ceil(items.length / size)).map((n) => items.slice(n * size, (n + 1) * size));
}

export function percentile(values, share) {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(share * sorted.length))];
}

/** Runs RUNS times, and returns the result whose `figure` is the median. */
export async function medianRun(run, figure = "rate") {
  const results = [];
  for (const _ of range(runs)) results.push(await run());
  return results.toSorted((a, b) => a[figure] - b[figure])[Math.floor(runs / 2)];
}

export async function seconds(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** A process's memory in MB. `figure` is `VmRSS` for the current size, or `VmHWM` for the peak. */
export function megabytes(pid, figure) {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  return (Number(status.match(new RegExp(`${figure}:\\s+(\\d+)`))[1]) * 1024) / 1e6;
}

export function cpuSeconds(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

export const show = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

export const showRatio = (ratio) => `${ratio.toFixed(2)}x`;

/** Prints a row of a Markdown table. */
export const row = (...cells) => console.log(`| ${cells.join(" | ")} |`);

export function header(...cells) {
  console.log();
  row(...cells);
  row(...cells.map(() => "---"));
}
