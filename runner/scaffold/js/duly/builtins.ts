/** Patches the built-ins that would otherwise silently produce a wrong value. */

import { isBytes, toText, wellFormed } from "./convert.ts";
import { Decimal } from "./decimal.ts";
import { parse } from "./json.ts";

/** The engine has no `Intl`, and these methods would ignore their locale and their options. */
const LOCALE_METHODS: [prototype: object, names: string[]][] = [
  [Date.prototype, ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]],
  [String.prototype, ["localeCompare", "toLocaleLowerCase", "toLocaleUpperCase"]],
  [Number.prototype, ["toLocaleString"]],
  [BigInt.prototype, ["toLocaleString"]],
  [Array.prototype, ["toLocaleString"]],
  [Object.getPrototypeOf(Uint8Array.prototype), ["toLocaleString"]],
];

for (const [prototype, names] of LOCALE_METHODS) {
  for (const name of names) {
    const method = Reflect.get(prototype, name);
    const firstOption = name === "localeCompare" ? 1 : 0;
    Reflect.set(prototype, name, function (this: unknown, ...args: unknown[]) {
      if (args.slice(firstOption).some((option) => option !== undefined)) {
        throw new RangeError(`${name} cannot honour a locale or options: there is no Intl`);
      }
      return method.apply(this, args);
    });
  }
}

// The bindings decode the host's strings with a decoder that drops a leading U+FEFF, so swap in one
// that keeps it. Their calls can be told apart because only they pass bytes of another realm.
const { decode } = TextDecoder.prototype;
const keepsMark = new TextDecoder("utf-8", { ignoreBOM: true });
TextDecoder.prototype.decode = function (input, options) {
  const isFromBindings = ArrayBuffer.isView(input) && !(input instanceof Object);
  return decode.call(isFromBindings ? keepsMark : this, input, options);
};

// The engine's `json` rounds long numbers, and both methods fail without a reason on invalid UTF-8.
Response.prototype.text = function () {
  return this.arrayBuffer().then((body) => toText(new Uint8Array(body)).replace(/^\uFEFF/, ""));
};
Response.prototype.json = function () {
  return this.text().then((text) => parse(text));
};

// Refuse to clone a `Decimal`: the copy would be a string, which `+` would silently concatenate.
const engineClone = structuredClone;
globalThis.structuredClone = (value, options) => {
  const seen = new Set<unknown>([value]);
  for (const item of seen) {
    if (item instanceof Decimal) throw new TypeError(`${item} is exact, and cannot be cloned`);
    if (typeof item !== "object" || item === null || isBytes(item)) continue;
    const parts = item instanceof Map || item instanceof Set ? item.values() : Object.values(item);
    for (const part of parts) if (typeof part === "object") seen.add(part);
  }
  return engineClone(value, options);
};

const BODIES = [Blob, FormData, ReadableStream, String, URLSearchParams];

/** Refuses a body that `fetch` would garble, such as an object sent as `[object Object]`. */
function checkBody(body: unknown): void {
  if (typeof body === "string") wellFormed(body);
  if (typeof body === "number" && !Number.isFinite(body)) {
    throw new TypeError(`${body} is not a finite number`);
  }
  if (typeof body !== "object" || body === null || isBytes(body)) return;
  if (!BODIES.some((type) => body instanceof type)) {
    throw new TypeError("a request's body is text or bytes: use json.stringify");
  }
}

/** The engine treats every request as `redirect: "manual"`, so other modes throw on a redirect. */
function checkRedirect(response: Response, asked: RequestRedirect = "manual"): Response {
  if (asked === "manual" || ![301, 302, 303, 307, 308].includes(response.status)) return response;
  throw new TypeError(`the answer is a redirect (${response.status}), and none is followed`);
}

const engineFetch = fetch;
globalThis.fetch = (...request) => {
  try {
    checkBody(request[1]?.body);
  } catch (error) {
    return Promise.reject(error);
  }
  // The engine's errors have no stack trace. Use the caller's, so that a failure names a source
  // line.
  const { stack } = new Error();
  return engineFetch(...request).then(
    (response) => checkRedirect(response, request[1]?.redirect),
    (error) => {
      if (error instanceof Error && !error.stack) error.stack = stack;
      throw error;
    },
  );
};
