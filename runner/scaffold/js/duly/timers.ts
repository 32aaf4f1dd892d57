/** Reports timers, microtasks and listeners to the job's `Work`. One that throws fails the job. */

import { current } from "./work.ts";

type Callback = (...args: unknown[]) => unknown;

const {
  setTimeout: once,
  setInterval: repeat,
  clearTimeout: cancel,
  queueMicrotask: soon,
} = globalThis;

function guarded(callback: Callback, args: unknown[] = []): () => void {
  if (typeof callback !== "function") throw new TypeError("the callback is not a function");
  if (current) current.isAsync = true;
  return () => {
    try {
      callback(...args);
    } catch (error) {
      current?.fail(error);
    }
  };
}

function clear(timer?: number): void {
  if (timer === undefined || timer === null) return;
  cancel(timer);
  current?.remove(timer);
}

Object.assign(globalThis, {
  setTimeout(callback: Callback, ms = 0, ...args: unknown[]): number {
    const run = guarded(callback, args);
    const timer: number = once(() => {
      run();
      current?.remove(timer);
    }, ms);
    current?.add(timer);
    return timer;
  },
  setInterval(callback: Callback, ms = 0, ...args: unknown[]): number {
    const timer = repeat(guarded(callback, args), ms);
    current?.intervals.add(timer);
    return timer;
  },
  clearTimeout: clear,
  clearInterval: clear,
  queueMicrotask: (callback: Callback): void => soon(guarded(callback)),
});

// The engine's `AbortSignal.timeout` sets a timer that cannot be cleared, so it could fire in a
// later job.
AbortSignal.timeout = (ms) => {
  const controller = new AbortController();
  const abort = () =>
    controller.abort(new DOMException("The operation timed out.", "TimeoutError"));
  current?.deadlines.add(once(guarded(abort), ms));
  return controller.signal;
};

const { addEventListener: listen, removeEventListener: unlisten } = EventTarget.prototype;
const guards = new WeakMap<object, EventListener>();

/**
 * Wraps a listener so that a throw fails the job; the engine would only log it. A listener always
 * gets the same wrapper, so that `removeEventListener` can find it.
 */
function guardOf(listener: EventListenerOrEventListenerObject | null): EventListener | null {
  if (!listener) return null;
  function guard(this: EventTarget, event: Event): void {
    try {
      if (typeof listener === "function") listener.call(this, event);
      else listener?.handleEvent(event);
    } catch (error) {
      if (!current) throw error;
      current.fail(error);
    }
  }
  if (!guards.has(listener)) guards.set(listener, guard);
  return guards.get(listener) ?? guard;
}

EventTarget.prototype.addEventListener = function (type, listener, options) {
  listen.call(this, type, guardOf(listener), options);
};
EventTarget.prototype.removeEventListener = function (type, listener, options) {
  unlisten.call(this, type, guardOf(listener), options);
};

const onabort = Object.getOwnPropertyDescriptor(AbortSignal.prototype, "onabort");
Object.defineProperty(AbortSignal.prototype, "onabort", {
  set(listener: EventListener | null) {
    onabort?.set?.call(this, guardOf(listener));
  },
});
