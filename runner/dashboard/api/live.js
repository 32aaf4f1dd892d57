// Keeps the page fresh. A view calls `watch` for what it needs and gets the latest answer, and
// whatever the last drawing watched is polled. So views have no timers and nothing to clean up.

import { call } from "./session.js";

/**
 * The last good answer, which outlives a failure, and the failure if the last request had one.
 * @template T
 * @typedef {{ value?: T, error?: unknown, receivedAt?: number }} Live
 */

/**
 * @typedef {object} Watch
 * @property {Live<any>} live
 * @property {number} everyMs
 * @property {string} tag
 * @property {number} endedAt When its last request did.
 * @property {number} wanted Counts the changes that have made its answer out of date.
 * @property {number} shown How many of those came before its last request began.
 * @property {boolean} loading
 */

export const OFTEN = 2000;
const PATIENCE_MS = 8000;
// A browser opens six connections to a host, and a click must find one free.
const MAX_REQUESTS = 4;

/** @type {Map<string, Watch>} */
let watches = new Map();
/** @type {Map<string, Watch>} */
let previous = new Map();
/** @type {(() => void)[]} */
const awaitingRefresh = [];
let draw = () => {};
let drawPending = false;
let requests = 0;

/** @param {() => void} drawPage */
export function start(drawPage) {
  draw = drawPage;
  setInterval(poll, 250);
  redraw();
}

/**
 * @param {string} path
 * @param {number} everyMs
 * @param {string} [tag] When it changes, the answer is fetched again at once.
 * @returns {Live<any>}
 */
export function watch(path, everyMs, tag = "") {
  const again = watches.get(path);
  if (again) {
    again.everyMs = Math.min(again.everyMs, everyMs);
    return again.live;
  }
  const entry = previous.get(path) ?? {
    live: {},
    tag,
    endedAt: 0,
    wanted: 1,
    shown: 0,
    loading: false,
  };
  if (entry.tag !== tag) entry.wanted += 1;
  watches.set(path, Object.assign(entry, { everyMs, tag }));
  return entry.live;
}

export function redraw() {
  if (drawPending) return;
  drawPending = true;
  requestAnimationFrame(() => {
    drawPending = false;
    [previous, watches] = [watches, new Map()];
    draw();
    if (isLoaded()) {
      for (const resolve of awaitingRefresh.splice(0)) resolve();
    }
    poll();
  });
}

/** Whether all that the last drawing watched has been answered. */
export const isLoaded = () => [...watches.values()].every((entry) => entry.shown >= entry.wanted);

/**
 * Fetches everything again, and resolves once the page shows it.
 * @returns {Promise<void>}
 */
export function refresh() {
  for (const entry of watches.values()) entry.wanted += 1;
  redraw();
  return new Promise((resolve) => awaitingRefresh.push(resolve));
}

/** Drops every answer, so that the next token sees nothing of this one's. */
export function forget() {
  watches.clear();
  redraw();
}

function poll() {
  if (document.hidden) return;
  const urgentFirst = [...watches].sort(([, a], [, b]) => a.everyMs - b.everyMs);
  for (const [path, entry] of urgentFirst) {
    const pause = entry.live.error ? Math.min(entry.everyMs, 2 * OFTEN) : entry.everyMs;
    const due = entry.wanted > entry.shown || Date.now() >= entry.endedAt + pause;
    if (due && !entry.loading && requests < MAX_REQUESTS) load(path, entry);
  }
}

/** @param {string} path @param {Watch} entry */
async function load(path, entry) {
  const { wanted } = entry;
  entry.loading = true;
  requests += 1;
  try {
    const value = await call(path, { signal: AbortSignal.timeout(entry.everyMs + PATIENCE_MS) });
    entry.live = { value, receivedAt: Date.now() };
  } catch (error) {
    entry.live = { ...entry.live, error };
  }
  requests -= 1;
  Object.assign(entry, { loading: false, shown: wanted, endedAt: Date.now() });
  redraw();
  poll();
}
