// Runs in Node, during the build. Rewrites each `async` function to pass its promise to
// `__dulyCall` in `promises.ts`, so that a job fails when a call that nothing awaits has failed.

import { RolldownMagicString } from "rolldown";
import { parseSync, Visitor } from "rolldown/utils";

/** `async function f(a) {}` becomes `function f(x) { return __dulyCall((async (a) => {})(x)) }`. */
export function reportAsyncCalls(code) {
  const edited = new RolldownMagicString(code);

  /** `owner` is the node that starts with the keyword: the function, or the method that it is. */
  function rewriteFunction(node, owner = node) {
    if (!needsReporting(node)) return;
    const keyword = code.indexOf("async", owner.start);
    const list = forwarded(node);
    edited.remove(keyword, keyword + "async".length);
    edited.appendLeft(
      code.indexOf("(", node.id?.end ?? node.start),
      `(${list}) { return __dulyCall((async `,
    );
    edited.appendLeft(node.body.start, "=> ");
    edited.appendLeft(node.end, `)(${list})) }`);
  }

  function rewriteArrow(node) {
    if (!needsReporting(node)) return;
    const list = forwarded(node);
    edited.prependRight(node.start, `(${list}) => __dulyCall((`);
    edited.appendLeft(node.end, `)(${list}))`);
  }

  // On exit, so that where two functions end at one place, the inner one is closed first.
  const methods = new Map();
  new Visitor({
    MethodDefinition: (node) => methods.set(node.value, node),
    Property: (node) => node.method && methods.set(node.value, node),
    "FunctionDeclaration:exit": (node) => rewriteFunction(node),
    "FunctionExpression:exit": (node) => rewriteFunction(node, methods.get(node)),
    "ArrowFunctionExpression:exit": rewriteArrow,
  }).visit(parseSync("bundle.mjs", code).program);
  return edited;
}

/** An empty function is left as it is, since libraries write one to get at `AsyncFunction`. */
function needsReporting({ async, generator, params, body }) {
  return async && !generator && !(params.length === 0 && body.body?.length === 0);
}

/** Parameters that pass every argument on, and keep the function's `length`. */
function forwarded({ params }) {
  const optional = params.findIndex(({ type }) => /AssignmentPattern|RestElement/.test(type));
  const required = optional === -1 ? params : params.slice(0, optional);
  return [...required.map((_, index) => `__duly${index}`), "...__dulyRest"].join(", ");
}
