import type * as host from "duly:handler/common@0.1.0";
import { fromHost, parseWith, toText } from "./convert.ts";
import { fatal, messageOf } from "./errors.ts";
import { type NumberReader, parse } from "./json.ts";

/**
 * The job that a handler runs. `text`, `parse` and `json` throw a fatal error if they cannot read
 * the payload, because a retry would get the same payload.
 */
export class Job {
  /** The same on every attempt, so it can serve as an idempotency key. */
  readonly id: string;
  readonly queue: string;
  readonly payload: Uint8Array<ArrayBuffer>;
  readonly key?: string;
  readonly lane?: string;
  readonly metadata: Record<string, string>;
  /** The number of this attempt, starting at 1. */
  readonly attempt: number;
  readonly maxAttempts: number;
  /** When the job first fell due, in Unix milliseconds. */
  readonly dueMs: number;
  /** When this attempt was claimed, in Unix milliseconds by the clock of the queue's Redis. */
  readonly nowMs: number;

  constructor(job: host.Job) {
    this.id = job.id;
    this.queue = job.queue;
    this.payload = fromHost(job.payload);
    this.key = job.key;
    this.lane = job.lane;
    this.metadata = Object.fromEntries(job.metadata);
    this.attempt = job.attempt;
    this.maxAttempts = job.maxAttempts;
    this.dueMs = Number(job.dueMs);
    this.nowMs = Number(job.nowMs);
  }

  get due(): Date {
    return new Date(this.dueMs);
  }

  get now(): Date {
    return new Date(this.nowMs);
  }

  /** The payload as text, without white space around it. */
  text(): string {
    try {
      return toText(this.payload).trim();
    } catch {
      throw fatal("the payload is not UTF-8");
    }
  }

  /** Parses the payload's text with `parser`: `job.parse(BigInt)`. */
  parse<T>(parser: (text: string) => T): T {
    const text = this.text();
    try {
      return parseWith(parser, text);
    } catch (error) {
      throw fatal(`cannot read the payload "${text.slice(0, 80)}": ${messageOf(error)}`);
    }
  }

  /** Parses the payload as JSON, keeping numbers exact as `json.parse` does. `T` is not checked. */
  json<T = unknown>(readNumber?: NumberReader): T {
    return this.parse((text) => parse<T>(text, readNumber));
  }
}
