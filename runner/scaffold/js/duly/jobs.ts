/** Follow-up jobs. They are staged, and exist only once this job has completed. */

import * as host from "duly:handler/jobs@0.1.0";
import { checkOptions, entries, millis, toBytes, validDate } from "./convert.ts";
import { call } from "./errors.ts";

export interface Options {
  afterMs?: number;
  /** A date, or Unix milliseconds. */
  at?: Date | number;
  /** The job is dropped if one with this key is waiting, unless it is to `replace` that one. */
  key?: string;
  replace?: boolean;
  /** Jobs that share a lane run one at a time, in order. */
  lane?: string;
  /** Among due jobs, higher runs first. */
  priority?: number;
  metadata?: Record<string, string>;
}

const OPTIONS = ["afterMs", "at", "key", "replace", "lane", "priority", "metadata"];

/** Gives the id that the job will have. A payload that is not text or bytes is sent as JSON. */
export function enqueue(queue: string, ...rest: [payload?: unknown, options?: Options]): string {
  const [payload = "", options = {}] = rest;
  // Before options it stands for no payload. Alone, it is a value that has gone missing.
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
  // As Unix seconds these are the years 2001 to 5138. As milliseconds they are long past.
  if (ms >= 1e9 && ms < 1e11) throw new RangeError(`${ms} is Unix seconds, not milliseconds`);
  return { tag: "at-ms", val: ms };
}
