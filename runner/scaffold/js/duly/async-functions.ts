/**
 * The build wraps each `async` function in a plain one (see `async-calls.mjs`). This module makes
 * the wrappers still look `async`, because some libraries check that to decide whether a function
 * takes a callback.
 */

const AsyncFunction = (async () => {}).constructor;
const { bind, toString: source } = Function.prototype;

function isRewritten(candidate: unknown): boolean {
  const parameters = /^[^(]*\(\s*(__duly\d+,\s*)*\.\.\.__dulyRest\)/;
  return typeof candidate === "function" && parameters.test(source.call(candidate));
}

/** Makes rewritten functions read `key` from `AsyncFunction.prototype`. Others are unaffected. */
function inherit(key: PropertyKey): void {
  const usual = Reflect.get(Function.prototype, key);
  Object.defineProperty(Function.prototype, key, {
    get() {
      return isRewritten(this) ? AsyncFunction.prototype[key] : usual;
    },
    set(value) {
      Object.defineProperty(this, key, { value, writable: true, configurable: true });
    },
  });
}

inherit("constructor");
inherit(Symbol.toStringTag);

Object.defineProperty(AsyncFunction, Symbol.hasInstance, {
  value: (candidate: unknown) =>
    typeof candidate === "function" && candidate.constructor === AsyncFunction,
});

/**
 * Sets a rewritten function's real prototype before it is bound or proxied. The result has no
 * source for `isRewritten` to match, but does share its target's prototype.
 */
function adopt<T>(target: T): T {
  if (isRewritten(target)) Reflect.setPrototypeOf(target as object, AsyncFunction.prototype);
  return target;
}

Function.prototype.bind = function (this: () => unknown, ...args: [unknown]) {
  return bind.apply(adopt(this), args);
};
globalThis.Proxy = new Proxy(Proxy, {
  construct: (engineProxy, [target, handler]) => new engineProxy(adopt(target), handler),
});
