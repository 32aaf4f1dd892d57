/** Reports the built-ins that start work, or can fail, whether or not anything awaits them. */

import { inheritSignal } from "./abort.ts";
import { observe } from "./promises.ts";
import { current } from "./work.ts";

const always = () => true;
const never = () => false;
/** Any other stream moves only when a script or a timer moves it, and may rest for ever. */
const mayCarryBody = () => current?.hasBodyStream === true;

const BODY_READERS = "arrayBuffer blob bytes formData json text";
const reader = Object.getPrototypeOf(new ReadableStream().getReader());
const writer = Object.getPrototypeOf(new WritableStream().getWriter());

/** Each with a test of whether its promise stands for I/O, which the job must wait for. */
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

// The engine's own hides the pipe's promise, so a job would end while its body was on the way.
ReadableStream.prototype.pipeThrough = function ({ readable, writable }, options) {
  // A failure reaches whoever reads.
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
