/**
 * Write a duly handler as one function, `handle`, which may be `async`.
 *
 * It takes a `Job`. What it returns is the job's result: text and bytes as they are, `undefined` as
 * nothing, anything else as JSON. Its SQL, Redis writes and follow-up jobs happen once if it
 * returns, and not at all if it throws. The job also waits for the timers, requests and `async`
 * calls that `handle` leaves behind, and fails if one of them does.
 */

export * as config from "./config.ts";
export { Decimal } from "./decimal.ts";
export { DulyError, type ErrorKind, fatal, retry, snooze } from "./errors.ts";
export { Job } from "./job.ts";
export * as jobs from "./jobs.ts";
export * as json from "./json.ts";
export * as log from "./log.ts";
export * as mail from "./mail.ts";
export * as redis from "./redis.ts";
export * as sql from "./sql.ts";
