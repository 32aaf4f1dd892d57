import type * as host from "duly:handler/common@0.1.0";
import { checkOptions, millis, printable, wellFormed } from "./convert.ts";

export type ErrorKind = host.ErrorKind;

/** A call to the host, such as SQL, Redis or mail, failed. If uncaught, the job is retried. */
export class DulyError extends Error {
  override name = "DulyError";
  readonly kind: ErrorKind;
  /** The error code from the server behind the call, such as MySQL's `1062`. */
  readonly code?: string;

  constructor({ kind, code, message }: host.Error) {
    super(code === undefined ? message : `${message} [${code}]`);
    this.kind = kind;
    this.code = code;
  }
}

/**
 * What `retry`, `snooze` and `fatal` return. Throwing it ends the attempt, rolls back its SQL and
 * discards its staged effects.
 */
export class Failure extends Error {
  readonly failure: host.Failure;

  constructor(failure: host.Failure) {
    super(failure.tag === "fatal" ? failure.val : failure.val.reason);
    this.failure = failure;
  }
}

/** How long to wait instead of the handler's backoff. */
export type Wait = { afterMs?: number };

/** `throw retry(...)` runs the job again, until its attempts are used up. */
export function retry(reason: unknown, wait: Wait = {}): Error {
  return new Failure({ tag: "retry", val: postponement(reason, wait) });
}

/** `throw snooze(...)` runs the job again without using up an attempt. */
export function snooze(reason: unknown, wait: Wait = {}): Error {
  return new Failure({ tag: "snooze", val: postponement(reason, wait) });
}

/** `throw fatal(...)` sends the job straight to the dead letters. */
export function fatal(reason: unknown): Error {
  return new Failure({ tag: "fatal", val: messageOf(reason) });
}

export function messageOf(reason: unknown): string {
  return printable(reason instanceof Error ? reason.message : String(reason));
}

/** Calls a host import, and rethrows the host's error as a `DulyError`. */
export function call<Args extends unknown[], T>(run: (...args: Args) => T, ...args: Args): T {
  checkText(args);
  try {
    return run(...args);
  } catch (error) {
    if (error instanceof Error) throw error;
    // The bindings' errors come from another realm, so they fail `instanceof Error`. One without a
    // payload means that an argument had the wrong type.
    const { payload, message } = error as { payload?: host.Error; message: string };
    throw payload ? new DulyError(payload) : new TypeError(message);
  }
}

function checkText(value: unknown): void {
  if (typeof value === "string") wellFormed(value);
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
  for (const item of Object.values(value)) checkText(item);
}

function postponement(reason: unknown, wait: Wait): host.Postponement {
  checkOptions(wait, ["afterMs"]);
  const { afterMs } = wait;
  return {
    reason: messageOf(reason),
    afterMs: afterMs === undefined || afterMs === null ? undefined : millis(afterMs),
  };
}
