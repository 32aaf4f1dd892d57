/**
 * The tenant's Redis keys. Reads happen at once. Writes are staged, and are applied once, when the
 * job completes. To write during the attempt, use a `step`.
 */

import * as host from "duly:handler/redis@0.1.0";
import {
  type Bytes,
  checkOptions,
  fitsInt64,
  fromHost,
  isBytes,
  millis,
  narrow,
  toBytes,
  toText,
} from "./convert.ts";
import { Decimal } from "./decimal.ts";
import { call } from "./errors.ts";

export type Arg = string | number | bigint | Decimal | Bytes;
export type Command = [name: string, ...args: Arg[]];
export type Check = [read: Command, comparison: keyof typeof COMPARISONS, operand: Arg | null];

type Scalar<Text> = null | number | bigint | Text;
export type Reply<Text = string> = Scalar<Text> | Scalar<Text>[] | Scalar<Text>[][];

/**
 * The outcome of a `step`. `replies` holds each write's reply, as a `Uint8Array` if it is not
 * UTF-8. `refused` is the index of the first check that did not hold.
 */
export type Verdict =
  { applied: true; replies: Reply<string | Uint8Array>[] } | { applied: false; refused: number };

const COMPARISONS = {
  "==": "equal",
  "!=": "not-equal",
  "<": "less",
  "<=": "less-or-equal",
  ">": "greater",
  ">=": "greater-or-equal",
} as const;

/** Runs any read command: `redis.read<number>("ZCARD", key)`. */
export function read<T = Reply>(...command: Command): T {
  return fromReply(call(host.read, toCommand(command)), toText) as T;
}

/** Like `read`, but returns strings as bytes, for values that are not text. */
export function readBytes<T = Reply<Uint8Array>>(...command: Command): T {
  return fromReply(call(host.read, toCommand(command)), (bytes) => bytes) as T;
}

/** Stages any write command: `redis.write("LTRIM", key, 0, 99)`. */
export function write(...command: Command): void {
  call(host.write, toCommand(command));
}

/**
 * Writes now, atomically, if the checks hold, and at most once for each job and `name`. A later
 * attempt gets the first verdict back, and a failure afterwards does not undo the writes.
 *
 *     redis.step("take", { checks: [[["GET", "stock"], ">", 0]], writes: [["DECR", "stock"]] })
 */
export function step(name: string, plan: { checks?: Check[]; writes: Command[] }): Verdict {
  checkOptions(plan, ["checks", "writes"]);
  const checks = (plan.checks ?? []).map(toCheck);
  const verdict = call(host.writeNow, name, checks, plan.writes.map(toCommand));
  if (verdict.tag === "refused") return { applied: false, refused: verdict.val };
  return {
    applied: true,
    replies: Array.from(verdict.val, (reply) => fromReply(reply, textOrBytes)),
  };
}

export function exists(key: Arg): boolean {
  return read("EXISTS", key) !== 0;
}

export function get(key: Arg): string | null {
  return read("GET", key);
}

export function hget(key: Arg, field: Arg): string | null {
  return read("HGET", key, field);
}

export function hgetall(key: Arg): Record<string, string> {
  const items = read<string[]>("HGETALL", key);
  return Object.fromEntries(items.flatMap((item, at) => (at % 2 ? [] : [[item, items[at + 1]]])));
}

export function llen(key: Arg): number {
  return read("LLEN", key);
}

export function lrange(key: Arg, first: Arg, last: Arg): string[] {
  return read("LRANGE", key, first, last);
}

export function scard(key: Arg): number {
  return read("SCARD", key);
}

export function sismember(key: Arg, member: Arg): boolean {
  return read("SISMEMBER", key, member) !== 0;
}

export function smembers(key: Arg): string[] {
  return read("SMEMBERS", key);
}

export function zscore(key: Arg, member: Arg): number | null {
  const score = read("ZSCORE", key, member);
  return score === null ? null : Number(`${score}`.replace("inf", "Infinity"));
}

export function del(key: Arg): void {
  write("DEL", key);
}

export function set(key: Arg, value: Arg): void {
  write("SET", key, value);
}

export function incrby(key: Arg, amount: Arg): void {
  write("INCRBY", key, amount);
}

export function hset(key: Arg, field: Arg, value: Arg): void {
  write("HSET", key, field, value);
}

export function hdel(key: Arg, field: Arg): void {
  write("HDEL", key, field);
}

export function hincrby(key: Arg, field: Arg, amount: Arg): void {
  write("HINCRBY", key, field, amount);
}

export function lpush(key: Arg, element: Arg): void {
  write("LPUSH", key, element);
}

export function rpush(key: Arg, element: Arg): void {
  write("RPUSH", key, element);
}

export function sadd(key: Arg, member: Arg): void {
  write("SADD", key, member);
}

export function srem(key: Arg, member: Arg): void {
  write("SREM", key, member);
}

export function zadd(key: Arg, score: Arg, member: Arg): void {
  write("ZADD", key, score, member);
}

export function zrem(key: Arg, member: Arg): void {
  write("ZREM", key, member);
}

export function expire(key: Arg, afterMs: number): void {
  write("PEXPIRE", key, millis(afterMs));
}

function toCommand([name, ...args]: Command): host.Command {
  // Only a sorted set has a use for infinity: as a score, or as the end of a range.
  const takesInfinity = /^z/i.test(name);
  return { name, args: args.map((arg) => toArg(arg, takesInfinity)) };
}

function toArg(arg: Arg, takesInfinity = false): Uint8Array {
  if (isBytes(arg)) return toBytes(arg);
  if (typeof arg === "number" && (takesInfinity ? Number.isNaN(arg) : !Number.isFinite(arg))) {
    throw new RangeError(`${arg} is not a finite number`);
  }
  const isPlain = ["string", "number", "bigint", "boolean"].includes(typeof arg);
  if (!isPlain && !(arg instanceof Decimal)) {
    const type = arg === null ? "null" : typeof arg;
    throw new TypeError(`a Redis argument is text, bytes or a number, not ${type}`);
  }
  return toBytes(`${arg}`);
}

function toCheck([read, comparison, operand]: Check): host.Check {
  if (!Object.hasOwn(COMPARISONS, comparison)) {
    throw new TypeError(`a comparison is one of ${Object.keys(COMPARISONS).join(" ")}`);
  }
  return { read: toCommand(read), comparison: COMPARISONS[comparison], operand: toScalar(operand) };
}

function toScalar(operand: Arg | null): host.Scalar {
  if (operand === null) return { tag: "nil" };
  if (typeof operand !== "number" && typeof operand !== "bigint" && !(operand instanceof Decimal)) {
    return { tag: "bytes", val: toArg(operand) };
  }
  // Only 64-bit integers compare as numbers. Others would compare as text, where 9.5 is above 10.
  const isExact = typeof operand === "number" ? Number.isSafeInteger(operand) : true;
  if (!isExact || !/^-?\d+$/.test(`${operand}`) || !fitsInt64(BigInt(`${operand}`))) {
    throw new RangeError(`a check compares with a 64-bit whole number, not ${operand}`);
  }
  return { tag: "integer", val: BigInt(`${operand}`) };
}

/** Falls back to bytes, because throwing would lose the replies to writes that are already made. */
function textOrBytes(bytes: Uint8Array): string | Uint8Array {
  try {
    return toText(bytes);
  } catch {
    return bytes;
  }
}

function fromReply<Text>(reply: host.Reply, decode: (bytes: Uint8Array) => Text): Reply<Text> {
  const plain = (scalar: host.Scalar): Scalar<Text> => {
    if (scalar.tag === "nil") return null;
    return scalar.tag === "integer" ? narrow(scalar.val) : decode(fromHost(scalar.val));
  };
  if (reply.tag === "one") return plain(reply.val);
  if (reply.tag === "many") return Array.from(reply.val, plain);
  return Array.from(reply.val, (items) => Array.from(items, plain));
}
