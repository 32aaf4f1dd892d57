// Axes are placed in percentages and the curve is stretched, so a chart fits any width without
// measuring the DOM.

/** @import { Values } from "../lib/series.js" */
import { redraw } from "../api/live.js";
import { h } from "../lib/dom.js";
import { clock, NOTHING } from "../lib/format.js";
import { ceiling, mean, peak, svgPaths } from "../lib/series.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} caption
 * @property {string} tone
 * @property {Values} values
 * @property {number | null} now
 * @property {number} top
 * @property {(value: number) => string} format
 * @property {number} startMs
 * @property {number} stepMs
 */

const MINUTE = 60_000;
const TICKS_MS = [2 * MINUTE, 20 * MINUTE, 480 * MINUTE];

/**
 * The time under the cursor, shared by all charts. It is a time and not a position, so that the
 * cursor follows its point as the charts scroll.
 * @type {number | null}
 */
let cursorMs = null;

/** @param {number | null} ms */
function moveCursor(ms) {
  cursorMs = ms;
  redraw();
}

/** @param {Chart} chart */
export function chart(chart) {
  const { title, values, top, startMs, stepMs } = chart;
  const end = values.length - 1;
  const place = cursorMs === null ? -1 : Math.round((cursorMs - startMs) / stepMs);
  const reading = place >= 0 && place <= end;
  const index = reading ? place : end;
  /** @param {number | null} value */
  const show = (value) => (value === null ? NOTHING : chart.format(value));
  /** @param {number} to */
  const moveTo = (to) => moveCursor(startMs + stepMs * Math.max(0, Math.min(end, Math.round(to))));
  const at = clock(startMs + index * stepMs, stepMs < MINUTE ? "medium" : "short");

  const plot = h(
    "svg.plot",
    {
      tabindex: 0,
      role: "slider",
      "aria-label": `${title}: mean ${show(mean(values))}, peak ${show(peak(values))}`,
      "aria-valuemin": 0,
      "aria-valuemax": end,
      "aria-valuenow": index,
      "aria-valuetext": `${values[index] === null ? "no jobs" : show(values[index])} at ${at}`,
      onpointermove: ({ currentTarget, clientX }) => {
        const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
        moveTo((end * (clientX - left)) / width);
      },
      onpointerleave: () => moveCursor(null),
      onblur: () => moveCursor(null),
      onkeydown: (event) => {
        const from = cursorMs === null ? end : (cursorMs - startMs) / stepMs;
        const steps = {
          ArrowLeft: -1,
          ArrowRight: 1,
          PageDown: -10,
          PageUp: 10,
          Home: -end,
          End: end,
        };
        const step = new Map(Object.entries(steps)).get(event.key);
        if (!step) return;
        event.preventDefault();
        moveTo(from + step);
      },
    },
    valueAxis(chart),
    timeAxis(chart),
    curve(values, top),
    reading && cursor(`${(100 * index) / end}%`, values[index], top),
  );
  return h(
    `figure.card.chart.${chart.tone}`,
    { "aria-label": title },
    h(
      "figcaption",
      h("h3", title),
      h("strong", show(reading ? values[index] : chart.now)),
      h("span", reading ? `at ${at}` : chart.caption),
    ),
    plot,
  );
}

/** @param {Values} values */
export const sparkline = (values) =>
  values.length > 1 &&
  h("svg.sparkline.info", { "aria-hidden": "true" }, curve(values, ceiling(peak(values))));

/** @param {Values} values @param {number} top */
function curve(values, top) {
  const { line, area, dots } = svgPaths(values, top);
  const box = { viewBox: `0 0 ${values.length - 1} 100`, preserveAspectRatio: "none" };
  return h(
    "svg.curve",
    box,
    h("path.area", { d: area }),
    h("path.line", { d: line }),
    h("path.dots", { d: dots }),
  );
}

/** @param {Chart} chart */
function valueAxis({ top, format }) {
  return [0, 0.5, 1].map((share) => {
    const y = `${100 - 100 * share}%`;
    return [
      h("line.grid", { x2: "100%", y1: y, y2: y }),
      h("text.value", { x: -8, y }, share === 0 ? "0" : format(top * share)),
    ];
  });
}

/**
 * Labels the time axis at round times in the user's time zone.
 * @param {Chart} chart
 */
function timeAxis({ values, startMs, stepMs }) {
  const spanMs = (values.length - 1) * stepMs;
  const everyMs = TICKS_MS.find((ms) => spanMs / ms <= 3) ?? spanMs;
  const localStart = startMs - new Date(startMs).getTimezoneOffset() * MINUTE;
  const labels = [];
  for (let ms = everyMs - (localStart % everyMs); ms < 0.97 * spanMs; ms += everyMs) {
    const place = { x: `${(100 * ms) / spanMs}%`, y: "100%", dy: 17 };
    labels.push(h("text.time", place, clock(startMs + ms, "short")));
  }
  return labels;
}

/** @param {string} x @param {number | null} value @param {number} top */
const cursor = (x, value, top) => [
  h("line.cursor", { x1: x, x2: x, y2: "100%" }),
  value !== null && h("circle", { cx: x, cy: `${100 - (100 * value) / top}%`, r: 4 }),
];
