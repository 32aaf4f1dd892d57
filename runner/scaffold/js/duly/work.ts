/**
 * Tracks the asynchronous work that a job has started, so that the job ends only when all of it
 * has. The engine alone would stop as soon as the handler's promise settles, and run the rest in
 * the instance's next job, or never.
 */

import * as log from "./log.ts";

const { setTimeout: engineTimeout, clearTimeout: engineClear } = globalThis;

/** How long a job with nothing else to do waits for its intervals to be cleared. */
const INTERVALS_GRACE_MS = 1000;

/** The running job's `Work`. Undefined while top-level code runs, during the build. */
export let current: Work | undefined;

export class Work {
  /** False until the job makes a promise, a timer or a microtask. */
  isAsync = false;
  /** The job has taken a body as a stream, so any stream may be waiting for I/O. */
  hasBodyStream = false;
  /** Rejected promises that nothing handles so far, with their reasons. */
  readonly rejections = new Map<object, unknown>();
  /** Unfinished calls of `async` functions that nothing awaits so far. */
  readonly unawaitedCalls = new Set<object>();
  /** Timers that repeat, and so might never let the job end. */
  readonly intervals = new Set<unknown>();
  /** Timers that do not keep the job waiting. They are cleared when it ends. */
  readonly deadlines = new Set<number>();

  /** Timers, and the engine's promises for requests, bodies and streams. */
  readonly #pending = new Set<unknown>();
  /** The first failure, if it came before the handler had returned. */
  #early?: { error: unknown };
  #reject?: (error: unknown) => void;
  #succeed?: () => void;
  #nextCheck?: number;
  #hasWarned = false;
  #intervalsDeadline?: number;

  /** Reused after a synchronous job, which leaves it empty, to save short jobs an allocation. */
  static #latest = new Work();

  static begin(): Work {
    if (Work.#latest.isAsync) Work.#latest = new Work();
    current = Work.#latest;
    return current;
  }

  add(task: unknown): void {
    this.isAsync = true;
    this.#pending.add(task);
  }

  remove(task: unknown): void {
    const wasKnown = this.#pending.delete(task) || this.intervals.delete(task);
    if (wasKnown && this.#pending.size === 0) this.#checkSoon();
  }

  /** Fails the attempt, as soon as the handler returns or awaits. */
  fail(error: unknown): void {
    this.isAsync = true;
    if (this.#reject) this.#reject(error);
    else this.#early ??= { error };
  }

  /** Resolves to the handler's result once all work is done, or rejects with the first failure. */
  finish(result: unknown): Promise<unknown> {
    this.isAsync = true;
    return new Promise((resolve, reject) => {
      if (this.#early) throw this.#early.error;
      this.#reject = reject;
      Promise.resolve(result).then((value) => {
        this.#succeed = () => resolve(value);
        this.#checkSoon();
      }, reject);
    });
  }

  /** Checks from a timer, which fires only after all microtasks, as those may start more work. */
  #checkSoon(): void {
    if (!this.#succeed) return;
    if (this.#nextCheck !== undefined) engineClear(this.#nextCheck);
    this.#nextCheck = engineTimeout(() => this.#check(), 0);
  }

  #awaitIntervals(): void {
    const giveUp = () => {
      this.#intervalsDeadline = undefined;
      if (this.intervals.size === 0) return;
      this.fail(new Error("the handler left an interval running: call clearInterval"));
    };
    this.#intervalsDeadline ??= engineTimeout(giveUp, INTERVALS_GRACE_MS);
    this.deadlines.add(this.#intervalsDeadline);
  }

  #check(): void {
    this.#nextCheck = undefined;
    if (this.#pending.size > 0) {
      if (!this.#hasWarned)
        log.warn("the handler has returned; waiting for its timers and requests");
      this.#hasWarned = true;
    } else if (this.rejections.size > 0) {
      this.fail(this.rejections.values().next().value);
    } else if (this.intervals.size > 0) {
      this.#awaitIntervals();
    } else if (this.unawaitedCalls.size > 0) {
      this.fail(new Error("the handler left an async call that can never finish"));
    } else {
      for (const timer of this.deadlines) engineClear(timer);
      this.#succeed?.();
    }
  }
}
