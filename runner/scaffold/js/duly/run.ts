import "./abort.ts";
import "./async-builtins.ts";
import "./async-functions.ts";
import "./builtins.ts";
import "./timers.ts";
import type * as host from "duly:handler/common@0.1.0";
import { toBytes } from "./convert.ts";
import { Failure } from "./errors.ts";
import { Job } from "./job.ts";
import * as log from "./log.ts";
import { unsettled } from "./promises.ts";
import { Work } from "./work.ts";

/** Maps each bundle line of the handler's code to its spans: a first column and a `file:line`. */
type Places = Record<string, [column: number, place: string][] | undefined>;

/** The component's export. The bindings trap on anything thrown that is not a `host.Failure`. */
export function run(handle: (job: Job) => unknown, job: host.Job, places: Places) {
  const fail = (error: unknown): never => {
    throw error instanceof Failure ? error.failure : uncaught(error, places);
  };
  try {
    const work = Work.begin();
    const result = handle(new Job(job));
    const isThenable = typeof (result as PromiseLike<unknown> | undefined)?.then === "function";
    if (!work.isAsync && !isThenable && unsettled === 0) return output(result);
    return work.finish(result).then(output).catch(fail);
  } catch (error) {
    return fail(error);
  }
}

function output(result: unknown): Uint8Array {
  // `return retry(...)` must not count as success.
  if (result instanceof Error) throw result;
  return toBytes(result ?? "");
}

function uncaught(error: unknown, places: Places): host.Failure {
  const message = log.show(error);
  const stack = String((error as Error | undefined)?.stack);
  const trace: { name: string; place: string }[] = [];
  for (const [, name, line, column] of stack.matchAll(/^(.*)@.*bundle\.js:(\d+):(\d+)$/gm)) {
    const spans = places[line] ?? [];
    const span = spans.findLast(([start]) => start <= Number(column)) ?? spans[0];
    if (span) trace.push({ name: name.replace(/\$\d+/g, "") || "<anonymous>", place: span[1] });
  }
  const lines = trace.slice(0, 20).map(({ name, place }) => `  at ${name} (${place})`);
  log.error([message, ...lines].join("\n"));
  const reason = trace.length > 0 ? `${message} (${trace[0].place})` : message;
  return { tag: "retry", val: { reason } };
}
