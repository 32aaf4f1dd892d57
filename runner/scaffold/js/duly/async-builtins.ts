/**
 * Wraps the asynchronous built-ins so that the job's `Work` waits for their I/O and sees their
 * rejections, even when nothing awaits them.
 */

import { inheritSignal } from "./abort.ts";
import { observe } from "./promises.ts";
import { current } from "./work.ts";

const always = () => true;
const never = () => false;
/**
 * A stream counts as I/O only if it may carry a body. Any other stream advances only when a script
 * or a timer drives it, so waiting for it could take for ever.
 */
const mayCarryBody = () => current?.hasBodyStream === true;

const BODY_READERS = "arrayBuffer blob bytes formData json text";
const reader = Object.getPrototypeOf(new ReadableStream().getReader());
const writer = Object.getPrototypeOf(new WritableStream().getWriter());

/** The methods to wrap. `isIo` says whether the job must wait for the promise that one returns. */
const BUILTINS: [owner: object, names: string, isIo: () => boolean][] = [
  [globalThis, "fetch", always],
  [Blob.prototype, BODY_READERS, always],
  [Request.prototype, BODY_READERS, always],
  [Response.prototype, BODY_READERS, always],
  [ReadableStream.prototype, "cancel pipeTo", mayCarryBody],
  [WritableStream.prototype, "abort close", mayCarryBody],
  [reader, "read", mayCarryBody],
  [writer, "abort close write", mayCarryBody],
  [Array, "fromAsync", never],
  [Object.getPrototypeOf(async function* () {}).prototype, "next return throw", never],
  [SubtleCrypto.prototype, "decrypt digest encrypt importKey sign verify", never],
];

for (const [owner, names, isIo] of BUILTINS) {
  for (const name of names.split(" ").filter((name) => name in owner)) {
    const method = Reflect.get(owner, name);
    Reflect.set(owner, name, function (this: unknown, ...args: unknown[]) {
      const [promise, work] = [method.apply(this, args), current];
      if (work && isIo()) {
        const settle = () => work.remove(promise);
        work.add(promise);
        observe(promise, settle, settle);
      }
      // Unlike the engine's promise, the one that `then` makes is watched for a rejection.
      return promise.then();
    });
  }
}

// The engine's `pipeThrough` hides the pipe's promise, so a job could end with a body in transit.
ReadableStream.prototype.pipeThrough = function ({ readable, writable }, options) {
  // The rejection can be ignored, because the reader of `readable` gets the same error.
  this.pipeTo(writable, options).catch(() => {});
  return inheritSignal(this, readable);
};

function notingBody(give: () => unknown): () => unknown {
  return function (this: unknown) {
    if (current) current.isAsync = current.hasBodyStream = true;
    return give.call(this);
  };
}

Object.assign(Blob.prototype, { stream: notingBody(Blob.prototype.stream) });
for (const { prototype } of [Request, Response]) {
  const { get } = Object.getOwnPropertyDescriptor(prototype, "body") as { get(): unknown };
  Object.defineProperty(prototype, "body", { get: notingBody(get) });
}

// A stream calls its source or sink from a microtask, with no promise that the SDK can see, so
// constructing one must mark the job as asynchronous.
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
