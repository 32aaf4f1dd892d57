/** Follow-up jobs. They are staged, and exist only once this job has completed. */

import * as host from "duly:handler/jobs@0.1.0";
import { checkOptions, entries, millis, toBytes, validDate } from "./convert.ts";
import { call } from "./errors.ts";

export interface Options {
  afterMs?: number;
  /** When the job is due, as a `Date` or Unix milliseconds. Cannot be combined with `afterMs`. */
  at?: Date | number;
  /** Deduplication key. If a job with it is waiting, the new one is dropped, unless `replace`. */
  key?: string;
  replace?: boolean;
  /** Jobs that share a lane run one at a time, in order. */
  lane?: string;
  /** Among due jobs, a higher priority runs first. From -128 to 127, and 0 by default. */
  priority?: number;
  metadata?: Record<string, string>;
}

const OPTIONS = ["afterMs", "at", "key", "replace", "lane", "priority", "metadata"];

/** Stages a job and returns its future id. A payload that is not text or bytes is sent as JSON. */
export function enqueue(queue: string, ...rest: [payload?: unknown, options?: Options]): string {
  const [payload = "", options = {}] = rest;
  // `undefined` before options means no payload. As the last argument it is probably a mistake.
  if (rest.length === 1 && rest[0] === undefined) throw new TypeError("the payload is undefined");
  checkOptions(options, OPTIONS);
  const { key, replace, lane, priority = 0, metadata = {} } = options;
  if (!Number.isInteger(priority) || priority < -128 || priority > 127) {
    throw new RangeError("a priority is a whole number from -128 to 127");
  }
  return call(host.enqueue, {
    queue,
    payload: toBytes(payload),
    due: due(options),
    key,
    onDuplicate: replace ? "replace" : "drop",
    lane,
    priority,
    metadata: entries(metadata),
  });
}

/** Removes the waiting job with this key, if there is one. */
export function cancel(queue: string, key: string): void {
  call(host.cancel, queue, key);
}

function due({ afterMs, at }: Options): host.Due {
  if (at === undefined) {
    return afterMs === undefined ? { tag: "now" } : { tag: "after-ms", val: millis(afterMs) };
  }
  if (afterMs !== undefined) throw new TypeError("give `afterMs` or `at`, not both");
  const ms = millis(at instanceof Date ? validDate(at).getTime() : at);
  // This range was probably meant as Unix seconds (the years 2001 to 5138). Read as milliseconds it
  // is long past, so the job would run at once.
  if (ms >= 1e9 && ms < 1e11) throw new RangeError(`${ms} is Unix seconds, not milliseconds`);
  return { tag: "at-ms", val: ms };
}
