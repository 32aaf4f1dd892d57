/**
 * The build turns each `async` function into a plain one around it (see `async-calls.mjs`). Libraries
 * tell from a function's kind whether it takes a callback, so those must still read as `async`.
 */

const AsyncFunction = (async () => {}).constructor;
const { bind, toString: source } = Function.prototype;

function isRewritten(candidate: unknown): boolean {
  const parameters = /^[^(]*\(\s*(__duly\d+,\s*)*\.\.\.__dulyRest\)/;
  return typeof candidate === "function" && parameters.test(source.call(candidate));
}

/** Gives rewritten functions a property of `AsyncFunction.prototype`, and leaves it to the others. */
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

/** A bound function or a proxy has no source to be known by, but has its target's prototype. */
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
