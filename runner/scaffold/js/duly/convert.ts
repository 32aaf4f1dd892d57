import { stringify } from "./json.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Text and bytes as they are; anything else as JSON. */
export function toBytes(value: unknown): Uint8Array {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (value instanceof Uint8Array) return value;
  return encoder.encode(typeof value === "string" ? value : stringify(value));
}

export function toText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/** A `bigint` only where a `number` would round. */
export function narrow(integer: bigint): number | bigint {
  const number = Number(integer);
  return Number.isSafeInteger(number) ? number : integer;
}

/** Kept within a u64, for the bindings would wrap it around. */
export function millis(ms: number): bigint {
  if (Number.isNaN(Number(ms))) throw new RangeError(`${ms} is not a number of milliseconds`);
  return BigInt(Math.ceil(Math.min(Math.max(ms, 0), Number.MAX_SAFE_INTEGER)));
}
