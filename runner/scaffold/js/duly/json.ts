/** JSON that loses no digits. */

// The engine has these, and TypeScript's library does not know them yet.
const exact = JSON as unknown as {
  parse(text: string, revive: (key: string, value: unknown, at: Source) => unknown): unknown;
  rawJSON(text: string): unknown;
};
type Source = { source: string };

/** Makes a value from a number's digits, as they were written. */
export type NumberReader = (digits: string) => unknown;

/**
 * A number that a `number` would round is a `bigint` if it is whole, and a string otherwise.
 * `parse(text, String)` gives every number as a string, which suits ids and money.
 */
export function parse<T = unknown>(text: string, readNumber?: NumberReader): T {
  // A reviver is slow, and up to 15 digits always survive.
  if (!readNumber && !/[\d.]{16}/.test(text)) return JSON.parse(text);
  const read = readNumber ?? narrowest;
  return exact.parse(text, (_, value, at) =>
    typeof value === "number" ? read(at.source) : value,
  ) as T;
}

/** Writes a `bigint` as a number. */
export function stringify(value: unknown): string {
  return JSON.stringify(value, (_, item) => (typeof item === "bigint" ? raw(`${item}`) : item));
}

/** A number that `stringify` writes with exactly these digits. */
export function raw(digits: string): unknown {
  return exact.rawJSON(digits);
}

function narrowest(digits: string): number | bigint | string {
  const number = Number(digits);
  if (/^-?\d+$/.test(digits)) return Number.isSafeInteger(number) ? number : BigInt(digits);
  return significant(digits) === significant(`${number}`) ? number : digits;
}

function significant(digits: string): string {
  return digits.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
}
