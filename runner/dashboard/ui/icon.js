import { h } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";

const PATHS = {
  alert: `${RING}M8 4.8v3.7M8 11v.1`,
  check: "m3.2 8.5 3.2 3.2 6.4-7.2",
  chevron: "m6 3.5 4.5 4.5L6 12.5",
  clock: `${RING}M8 4.7V8l2.2 1.4`,
  close: "m4 4 8 8M12 4l-8 8",
  dead: "M2 9l1.8-6h8.4L14 9v4H2zM2 9h3.5l1 1.6h3l1-1.6H14",
  download: "M8 2.5v7.5M5 7.2l3 3 3-3M2.5 11v2.5h11V11",
  exit: "M6.5 2.5H3v11h3.5M7 8h7M11.3 5.2 14 8l-2.7 2.8",
  handler: "m8 1.7 5.5 3v6.6l-5.5 3-5.5-3V4.7zM2.7 4.9 8 7.8l5.3-2.9M8 7.8V14",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  play: "M4.8 3v10l8-5z",
  pulse: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  retry: "M13.2 9.3a5.4 5.4 0 1 1-1.3-5.1l1.4 1.5M13.5 2.5v3.4h-3.4",
  runner: "M2.2 2.7h11.6v4.3H2.2zM2.2 9h11.6v4.3H2.2zM4.7 4.85h.1M4.7 11.15h.1",
  search: "M7 2.3a4.7 4.7 0 1 0 0 9.4 4.7 4.7 0 0 0 0-9.4zM10.5 10.5l3.3 3.3",
  skip: "M3.5 3.5v9l6.5-4.5zM12.5 3.5v9",
  source: "M1.5 8H10M7.3 5.2 10 8l-2.7 2.8M6.5 2.5h7v11h-7",
  tenants: "M2.3 2.3h4.4v4.4H2.3zM9.3 2.3h4.4v4.4H9.3zM2.3 9.3h4.4v4.4H2.3zM9.3 9.3h4.4v4.4H9.3z",
  theme: `${RING}M8 2v12M10 2.5v11M12 3.6v8.8`,
  trash: "M2.5 4.3h11M6 4.3V2.3h4v2M4 4.3l.6 9.4h6.8l.6-9.4",
  undo: "M5.5 3 2.5 6l3 3M2.7 6h7a3.6 3.6 0 0 1 0 7.2H6.5",
  up: "M8 13V3.2M4 7l4-4 4 4",
  upload: "M8 10.3V2.8M5 5.6l3-3 3 3M2.5 11v2.5h11V11",
  warning: "M8 2.2l6.3 11.1H1.7zM8 6.6v3M8 11.4v.1",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
