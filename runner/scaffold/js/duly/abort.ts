/**
 * Lets an `AbortSignal` abort a request until the response's body has been read. The engine checks
 * the signal only before it sends. An aborted request's connection stays open until the job ends;
 * the runner then closes it and does not reuse the instance.
 */

import { observe } from "./promises.ts";

/** The signal of each response, and of the streams and readers that its body passes through. */
const signals = new WeakMap<object, AbortSignal>();

/** Puts `heir` under the same signal as `owner`, if that has one. */
export function inheritSignal<T>(owner: unknown, heir: T): T {
  const signal = signals.get(owner as object);
  if (signal && heir) signals.set(heir, signal);
  return heir;
}

/** Rejects as soon as the signal aborts. */
function race<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    const settle = (how: (outcome: T) => void) => (outcome: unknown) => {
      signal.removeEventListener("abort", abort);
      how(outcome as T);
    };
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    observe(promise, settle(resolve), settle(reject));
  });
}

const engineFetch = fetch;
globalThis.fetch = (input, options) => {
  const own = input instanceof Request ? signals.get(input) : undefined;
  const signal = options?.signal === undefined ? own : options.signal;
  if (!signal) return engineFetch(input, options);
  if (signal.aborted) return Promise.reject(signal.reason);
  return race(engineFetch(input, { ...options, signal: undefined }), signal).then((response) => {
    signals.set(response, signal);
    return response;
  });
};

globalThis.Request = new Proxy(Request, {
  construct(target, [input, options], subclass) {
    const request = inheritSignal(input, Reflect.construct(target, [input, options], subclass));
    if (options?.signal) signals.set(request, options.signal);
    return request;
  },
});

globalThis.Response = new Proxy(Response, {
  construct: (target, args, subclass) =>
    inheritSignal(args[0], Reflect.construct(target, args, subclass)),
});

const reader = Object.getPrototypeOf(new ReadableStream().getReader());
const READS: [owner: object, names: string][] = [
  [Response.prototype, "arrayBuffer blob bytes formData"],
  [ReadableStream.prototype, "pipeTo"],
  [reader, "read"],
];
for (const [owner, names] of READS) {
  for (const name of names.split(" ").filter((name) => name in owner)) {
    const method = Reflect.get(owner, name);
    Reflect.set(owner, name, function (this: object, ...args: unknown[]) {
      const [promise, signal] = [method.apply(this, args), signals.get(this)];
      return signal ? race(promise, signal) : promise;
    });
  }
}

const { getReader, tee } = ReadableStream.prototype;
Reflect.set(ReadableStream.prototype, "tee", function (this: ReadableStream) {
  return tee.call(this).map((branch) => inheritSignal(this, branch));
});
Reflect.set(ReadableStream.prototype, "getReader", function (this: object, ...args: unknown[]) {
  return inheritSignal(this, Reflect.apply(getReader, this, args));
});

const { get } = Object.getOwnPropertyDescriptor(Response.prototype, "body") as { get(): unknown };
Object.defineProperty(Response.prototype, "body", {
  get(this: Response) {
    return inheritSignal(this, get.call(this));
  },
});

// The engine's `AbortSignal.any` wrongly returns a signal that has already aborted.
AbortSignal.any = (sources) => {
  const controller = new AbortController();
  for (const source of sources) {
    if (source.aborted) controller.abort(source.reason);
    source.addEventListener("abort", () => controller.abort(source.reason));
  }
  return controller.signal;
};

// The engine's `AbortSignal.abort` requires a reason, which should be optional.
AbortSignal.abort = (reason) => {
  const controller = new AbortController();
  controller.abort(reason);
  return controller.signal;
};
