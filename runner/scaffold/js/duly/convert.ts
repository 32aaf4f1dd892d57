/** Converts values to and from the host's types. A conversion that would change a value throws. */

import { stringify } from "./json.ts";

export type Bytes = ArrayBuffer | ArrayBufferView;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** Encodes text as UTF-8, passes bytes through, and encodes anything else as JSON. */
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

/** Throws on a lone surrogate, as `slice` can leave, which an encoder would turn into U+FFFD. */
export function wellFormed(text: string): string {
  if (!text.isWellFormed()) throw new TypeError("the text holds a lone surrogate");
  return text;
}

/** Escapes lone surrogates instead of throwing, so that log lines and errors always get through. */
export function printable(text: string): string {
  if (text.isWellFormed()) return text;
  return text.replace(/[\ud800-\udfff]/gu, (half) => JSON.stringify(half).slice(1, -1));
}

/** Converts to a `number`, unless that would round the integer. */
export function narrow(integer: bigint): number | bigint {
  const number = Number(integer);
  return Number.isSafeInteger(number) ? number : integer;
}

export function fitsInt64(integer: bigint): boolean {
  return BigInt.asIntN(64, integer) === integer;
}

/** Converts to whole milliseconds, rounded up so that nothing runs early. Negatives become 0. */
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

/** Throws on an unknown option, because a misspelt one would otherwise be silently ignored. */
export function checkOptions(options: object, known: string[]): void {
  if (typeof options !== "object") throw new TypeError(`the options are a ${typeof options}`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`\`${unknown}\` is not an option; use ${known.join(", ")}`);
}

/**
 * Calls a parser, and throws where `Number` or `BigInt` would return NaN, read "" as 0, or round.
 */
export function parseWith<T>(parser: (text: string) => T, text: string): T {
  const value = parser(text);
  if (typeof value !== "number" && typeof value !== "bigint") return value;
  if (text === "" || Number.isNaN(value)) throw new Error("it is not a number");
  if (/^-?\d{16,}$/.test(text) && value === Number(text) && !Number.isSafeInteger(value)) {
    throw new Error("a number would round it: read it with BigInt");
  }
  return value;
}

/** Whether the value is a string of digits, which is how a setting or a header holds a number. */
function isDigits(value: unknown): boolean {
  return typeof value === "string" && /^\d+$/.test(value);
}
