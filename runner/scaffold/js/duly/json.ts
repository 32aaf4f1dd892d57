/** JSON parsing and printing that never silently round a number or change a value. */

import { Decimal, raw } from "./decimal.ts";

export { raw };

// The engine passes a reviver the source text, but TypeScript's library does not declare that yet.
const exact = JSON as unknown as {
  parse(text: string, revive: (key: string, value: unknown, at: Source) => unknown): unknown;
};
type Source = { source: string };

/** Makes a value from a number's digits, as they were written. */
export type NumberReader = (digits: string) => unknown;

/**
 * Parses JSON. Where a `number` would round, an integer becomes a `bigint` and a fraction a
 * `Decimal`. `parse(text, String)` returns every number as a string, which suits ids and money.
 */
export function parse<T = unknown>(text: string, readNumber?: NumberReader): T {
  // Skip the slow reviver when no number can round: 15 digits with a short exponent always fit.
  if (!readNumber && !/[\d.]{16}|\d[eE][+-]?\d{3}/.test(text)) return JSON.parse(text);
  const read = readNumber ?? narrowest;
  return exact.parse(text, (_, value, at) =>
    typeof value === "number" ? read(at.source) : value,
  ) as T;
}

/**
 * Writes a `bigint` as a number, and leaves out a property that is `undefined`. Throws on what
 * `JSON.stringify` would turn into something else, such as NaN, a `Map` or bytes.
 */
export function stringify(value: unknown): string {
  if (value === undefined) throw new TypeError("undefined cannot be written as JSON");
  return JSON.stringify(value, function (key, item) {
    const what = unwritable(this, key, item);
    if (what) throw new TypeError(`${what}${key && ` at "${key}"`} cannot be written as JSON`);
    return typeof item === "bigint" ? raw(`${item}`) : item;
  });
}

/** Describes `item` if JSON cannot hold it, or returns false. Its `toJSON` has already run. */
function unwritable(holder: Record<string, unknown>, key: string, item: unknown): string | false {
  switch (typeof item) {
    case "number":
      return !Number.isFinite(item) && `${item}`;
    case "undefined":
      return Array.isArray(holder) && "undefined";
    case "function":
    case "symbol":
      return `a ${typeof item}`;
    case "object": {
      if (item === null) return holder[key] instanceof Date && "an invalid date";
      if (Array.isArray(item)) return false;
      if (ArrayBuffer.isView(item) || item instanceof ArrayBuffer) return "bytes";
      const tag = Object.prototype.toString.call(item).slice("[object ".length, -1);
      if (tag !== "Object") return `a value of type ${tag}`;
      return Symbol.iterator in item && Object.keys(item).length === 0 && "an iterable";
    }
    default:
      return false;
  }
}

function narrowest(digits: string): number | bigint | Decimal {
  const number = Number(digits);
  if (/^-?\d+$/.test(digits)) return Number.isSafeInteger(number) ? number : BigInt(digits);
  // C and older PHP print a float with 17 digits, so 19.9 arrives as 19.899999999999999.
  const forms = [`${number}`, number.toPrecision(17)];
  return forms.map(significant).includes(significant(digits)) ? number : new Decimal(digits);
}

function significant(digits: string): string {
  return digits.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
}
