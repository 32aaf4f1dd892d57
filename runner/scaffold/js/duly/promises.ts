/**
 * Reports promises to the job's `Work`, since the engine has no `unhandledrejection` event.
 *
 * `Promise` becomes a proxy, which sees each promise that is constructed. It is also every promise's
 * `constructor`, which makes `await` call `then`, so `then` sees each promise that is handled. The
 * promise of an `async` function bypasses the proxy, so the build passes it to `__dulyCall`.
 */

import { current } from "./work.ts";

type Reaction = ((value: unknown) => unknown) | null | undefined;

const engineThen = Promise.prototype.then;
const STALE_CALLBACK =
  'the job woke code that an earlier job left waiting: with instance = "reuse", keep no pending ' +
  "promise in a global";
const handled = new WeakSet<object>();
let isObserving = false;
/**
 * How many promises are pending, including those of top-level code and earlier jobs. Any job may
 * settle one of those unnoticed, so a job counts as synchronous only while this is 0.
 */
export let unsettled = 0;

/** Reacts to a promise without handling it, and without reporting the promise that `then` makes. */
export function observe(
  promise: Promise<unknown>,
  onFulfilled: Reaction,
  onRejected: Reaction,
): void {
  isObserving = true;
  try {
    engineThen.call(promise, onFulfilled, onRejected);
  } finally {
    isObserving = false;
  }
}

function report(promise: Promise<unknown>): Promise<unknown> {
  const work = current;
  if (work) work.isAsync = true;
  unsettled++;
  const settle = () => {
    unsettled--;
    work?.unawaitedCalls.delete(promise);
  };
  observe(promise, settle, (reason) => {
    settle();
    if (!handled.has(promise)) current?.rejections.set(promise, reason);
  });
  return promise;
}

/**
 * Ties a promise callback to the job that registered it. A later job that wakes the callback fails,
 * because running it would use the wrong job's transaction, and dropping it would silently lose
 * work.
 */
function bindToJob(reaction: Reaction): Reaction {
  const owner = current;
  if (!owner || typeof reaction !== "function") return reaction;
  return (value) =>
    current === owner ? reaction(value) : current?.fail(new Error(STALE_CALLBACK));
}

function then(this: Promise<unknown>, onFulfilled: Reaction, onRejected: Reaction) {
  const work = current;
  handled.add(this);
  work?.rejections.delete(this);
  work?.unawaitedCalls.delete(this);
  return engineThen.call(this, bindToJob(onFulfilled), bindToJob(onRejected));
}

const Reported = new Proxy(Promise, {
  construct(target, args, subclass) {
    const promise = Reflect.construct(target, args, subclass);
    return isObserving ? promise : report(promise);
  },
});

Object.assign(Promise.prototype, { then, constructor: Reported });
Object.assign(globalThis, {
  Promise: Reported,
  __dulyCall(promise: Promise<unknown>) {
    current?.unawaitedCalls.add(promise);
    return report(promise);
  },
});
