// Keeps the page's data fresh. A view calls `watch` with an API path and gets the latest response.
// Every path that the last render watched is polled, so views have no timers and nothing to clean
// up.

import { call } from "./session.js";

/**
 * The last successful response, which is kept after a failure, and the last request's error if any.
 * @template T
 * @typedef {{ value?: T, error?: unknown, receivedAt?: number }} Live
 */

/**
 * @typedef {object} Watch
 * @property {Live<any>} live
 * @property {number} everyMs
 * @property {string} tag
 * @property {number} endedAt When its last request ended.
 * @property {number} wanted How many times its response has been invalidated.
 * @property {number} shown The value of `wanted` when its last finished request began.
 * @property {boolean} loading
 */

export const OFTEN = 2000;
const TIMEOUT_MS = 8000;
// Browsers open six connections to a host. Polling leaves two free, so that a click never waits.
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
 * @param {string} [tag] A change of tag refetches the path at once.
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

/** Whether every path that the last render watched has an up-to-date response or error. */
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

/** Drops every cached response, so that the next session sees none of this session's data. */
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
    const value = await call(path, { signal: AbortSignal.timeout(entry.everyMs + TIMEOUT_MS) });
    entry.live = { value, receivedAt: Date.now() };
  } catch (error) {
    entry.live = { ...entry.live, error };
  }
  requests -= 1;
  Object.assign(entry, { loading: false, shown: wanted, endedAt: Date.now() });
  redraw();
  poll();
}
