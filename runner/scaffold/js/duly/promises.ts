/**
 * Reports promises to the job's `Work`, since the engine has no `unhandledrejection` event.
 *
 * `Promise` becomes a proxy, which sees each promise that is constructed. It is also every promise's
 * `constructor`, which makes `await` call `then`, so `then` sees each promise that is handled. The
 * promise of an `async` function is made out of sight, so the build passes it to `__dulyCall`.
 */

import { current } from "./work.ts";

type Reaction = ((value: unknown) => unknown) | null | undefined;

const engineThen = Promise.prototype.then;
/** Promises that JavaScript settles. Any other is the engine's, and stands for I/O. */
const scripted = new WeakSet<object>();
const handled = new WeakSet<object>();
let isObserving = false;

/** Reacts to a promise without handling it, and without reporting the promise that `then` makes. */
function observe(promise: Promise<unknown>, onFulfilled: Reaction, onRejected: Reaction): void {
  isObserving = true;
  try {
    engineThen.call(promise, onFulfilled, onRejected);
  } finally {
    isObserving = false;
  }
}

function report(promise: Promise<unknown>): Promise<unknown> {
  scripted.add(promise);
  const work = current;
  if (!work) return promise;
  work.isAsync = true;
  const settle = () => work.strayCalls.delete(promise);
  observe(promise, settle, (reason) => {
    settle();
    if (!handled.has(promise)) current?.rejections.set(promise, reason);
  });
  return promise;
}

/** A reaction that its job left waiting must not run in a later job's transaction. */
function confine(reaction: Reaction): Reaction {
  const owner = current;
  if (!owner || typeof reaction !== "function") return reaction;
  return (value) => (current === owner ? reaction(value) : undefined);
}

function then(this: Promise<unknown>, onFulfilled: Reaction, onRejected: Reaction) {
  const work = current;
  if (work && !scripted.has(this) && !handled.has(this)) {
    const settle = () => work.remove(this);
    work.add(this);
    observe(this, settle, settle);
  }
  handled.add(this);
  work?.rejections.delete(this);
  work?.strayCalls.delete(this);
  return engineThen.call(this, confine(onFulfilled), confine(onRejected));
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
    current?.strayCalls.add(promise);
    return report(promise);
  },
});

/** These start work, or can fail, whether or not anything reacts to their promise. */
const ASYNC_BUILTINS: [owner: object, names: string][] = [
  [Array, "fromAsync"],
  [Object.getPrototypeOf(async function* () {}).prototype, "next return throw"],
  [Blob.prototype, "arrayBuffer bytes text"],
  [Request.prototype, "arrayBuffer blob bytes formData json text"],
  [Response.prototype, "arrayBuffer blob bytes formData json text"],
  [SubtleCrypto.prototype, "decrypt digest encrypt importKey sign verify"],
  [ReadableStream.prototype, "cancel pipeTo"],
  [WritableStream.prototype, "abort close"],
  [Object.getPrototypeOf(new WritableStream().getWriter()), "abort close write"],
];

for (const [owner, names] of ASYNC_BUILTINS) {
  for (const name of names.split(" ").filter((name) => name in owner)) {
    const method = Reflect.get(owner, name);
    Reflect.set(owner, name, function (this: unknown, ...args: unknown[]) {
      return method.apply(this, args).then();
    });
  }
}

// A stream calls its source or sink from a microtask, and makes no promise that can be seen here.
for (const stream of [ReadableStream, TransformStream, WritableStream]) {
  const reported = new Proxy(stream, {
    construct(target, args, subclass) {
      if (current) current.isAsync = true;
      return Reflect.construct(target, args, subclass);
    },
  });
  stream.prototype.constructor = reported;
  Reflect.set(globalThis, stream.name, reported);
}
