/** Values on their way to and from the host. What cannot be converted faithfully is an error. */

import { stringify } from "./json.ts";

export type Bytes = ArrayBuffer | ArrayBufferView;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Text and bytes as they are; anything else as JSON. */
export function toBytes(value: unknown): Uint8Array {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) {
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  }
  return encoder.encode(typeof value === "string" ? wellFormed(value) : stringify(value));
}

export function isBytes(value: unknown): value is Bytes {
  return ArrayBuffer.isView(value) || value instanceof ArrayBuffer;
}

/**
 * The bindings run in a realm of their own, so their bytes fail `instanceof Uint8Array`, and their
 * arrays `instanceof Array`. This copies bytes into the handler's realm, as `Array.from` does arrays.
 */
export function fromHost(bytes: Uint8Array): Uint8Array<ArrayBuffer> {
  return new Uint8Array(bytes);
}

export function toText(bytes: Uint8Array): string {
  try {
    return decoder.decode(bytes);
  } catch {
    throw new TypeError("the value is not UTF-8: read it as bytes");
  }
}

/** An encoder would put U+FFFD in the place of half a character, which `slice` can leave. */
export function wellFormed(text: string): string {
  if (!text.isWellFormed()) throw new TypeError("the text holds a lone surrogate");
  return text;
}

/** For messages, which must get through: a lone surrogate is written as its escape. */
export function printable(text: string): string {
  if (text.isWellFormed()) return text;
  return text.replace(/[\ud800-\udfff]/gu, (half) => JSON.stringify(half).slice(1, -1));
}

/** A `bigint` only where a `number` would round. */
export function narrow(integer: bigint): number | bigint {
  const number = Number(integer);
  return Number.isSafeInteger(number) ? number : integer;
}

export function fitsInt64(integer: bigint): boolean {
  return BigInt.asIntN(64, integer) === integer;
}

/** Rounded up, so that nothing runs early. A negative one is over already. */
export function millis(ms: number): bigint {
  const number = typeof ms === "bigint" || isDigits(ms) ? Number(ms) : ms;
  if (!Number.isFinite(number) || number > Number.MAX_SAFE_INTEGER) {
    throw new RangeError(`${ms} is not a number of milliseconds`);
  }
  return BigInt(Math.ceil(Math.max(number, 0)));
}

export function validDate(date: Date): Date {
  if (Number.isNaN(date.getTime())) throw new RangeError("the date is invalid");
  return date;
}

/** The entries of an object, a `Map` or a list of pairs. */
export function entries(pairs: Record<string, string> | Iterable<[string, string]>) {
  return Symbol.iterator in pairs ? Array.from(pairs) : Object.entries(pairs);
}

/** A misspelt option would otherwise change nothing, and say nothing. */
export function checkOptions(options: object, known: string[]): void {
  if (typeof options !== "object") throw new TypeError(`the options are a ${typeof options}`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`\`${unknown}\` is not an option; use ${known.join(", ")}`);
}

/** Calls a parser, and throws where `Number` and `BigInt` would give NaN, 0 or other digits. */
export function parseWith<T>(parser: (text: string) => T, text: string): T {
  const value = parser(text);
  if (typeof value !== "number" && typeof value !== "bigint") return value;
  if (text === "" || Number.isNaN(value)) throw new Error("it is not a number");
  if (/^-?\d{16,}$/.test(text) && value === Number(text) && !Number.isSafeInteger(value)) {
    throw new Error("a number would round it: read it with BigInt");
  }
  return value;
}

/** As a setting or a header gives a number. */
function isDigits(value: unknown): boolean {
  return typeof value === "string" && /^\d+$/.test(value);
}
