/** @typedef {(number | null)[]} Values Oldest first, with null where nothing was measured. */

/** @param {Values} values */
const measured = (values) => values.filter((value) => value !== null);

/** @param {Values} values */
export const sum = (values) => measured(values).reduce((total, value) => total + value, 0);

/** @param {Values} values */
export const peak = (values) => Math.max(0, ...measured(values));

/** @param {Values} values */
export function mean(values) {
  const { length } = measured(values);
  return length > 0 ? sum(values) / length : null;
}

/**
 * The points of the last `ms`, and at least one.
 * @param {Values} values
 * @param {number} stepMs
 * @param {number} ms
 */
export const last = (values, stepMs, ms) => values.slice(-Math.ceil(ms / stepMs));

/**
 * The mean of the last ten seconds, as a current value that does not flicker with every point.
 * @param {Values} values
 * @param {number} stepMs
 */
export const current = (values, stepMs) => mean(last(values, stepMs, 10_000));

/**
 * The top of an axis: a round number whose half is round too.
 * @param {number} value
 */
export function ceiling(value) {
  if (value <= 0) return 2;
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= value) ?? 10);
}

/**
 * SVG paths in a box that is one unit wide for each step, and 100 high. Nulls leave gaps,
 * and a point between two gaps is a dot.
 * @param {Values} values
 * @param {number} top
 */
export function svgPaths(values, top) {
  let line = "";
  let area = "";
  let dots = "";
  values.forEach((value, x) => {
    if (value === null) return;
    const point = `${x},${(100 - (100 * value) / top).toFixed(1)}`;
    const starts = (values[x - 1] ?? null) === null;
    const ends = (values[x + 1] ?? null) === null;
    if (starts && ends) dots += `M${point}h0`;
    line += `${starts ? "M" : "L"}${point}`;
    area += `${starts ? `M${x},100` : ""}L${point}${ends ? "V100z" : ""}`;
  });
  return { line, area, dots };
}
