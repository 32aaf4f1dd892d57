const exact = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
  ["ms", 1],
];

export const NOTHING = "–";

/** @param {number} value */
export const count = (value) => exact.format(value);

/** @param {number} value */
export const compact = (value) => (value < 10 ? small : rounded).format(value);

/** @param {number} value */
export const rate = (value) => `${compact(value)}/s`;

/** @param {number} share From 0 to 1. */
export const percent = (share) => `${compact(share * 100)}%`;

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms */
export const timeUnit = (ms) => TIME_UNITS.find(([, size]) => ms >= size) ?? TIME_UNITS[4];

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return NOTHING;
  const [unit, size] = timeUnit(ms);
  return `${ms < 10 * size ? small.format(ms / size) : Math.round(ms / size)} ${unit}`;
}

/** @param {string} time */
export function relative(time) {
  const ms = Date.now() - Date.parse(time);
  if (Math.abs(ms) < 2000) return "just now";
  const [unit, size] = timeUnit(Math.abs(ms));
  const span = `${count(Math.floor(Math.abs(ms) / size))} ${unit}`;
  return ms > 0 ? `${span} ago` : `in ${span}`;
}

/** @param {number} ms @param {"short" | "medium"} timeStyle */
export const clock = (ms, timeStyle) => new Date(ms).toLocaleTimeString("en-GB", { timeStyle });

/** @param {string} time */
export const moment = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });

/** @param {number} size */
export function bytes(size) {
  if (size < 1 << 10) return `${size} B`;
  return size < 1 << 20 ? `${Math.round(size / 1024)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}
