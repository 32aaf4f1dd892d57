/** Logging. Each line is stored with the attempt. `console.log` writes at the level `info`. */

import { type Level, write } from "duly:handler/log@0.1.0";
import { printable } from "./convert.ts";
import { raw } from "./decimal.ts";

export const debug = at("debug");
export const info = at("info");
export const warn = at("warn");
export const error = at("error");

/** Formats a value for the log. Unlike a payload, a logged value is never refused. */
export function show(value: unknown): string {
  if (typeof value !== "object" || value instanceof Error) return printable(String(value));
  try {
    return JSON.stringify(value, (_, item) => legible(item));
  } catch {
    return Object.prototype.toString.call(value);
  }
}

function legible(item: unknown): unknown {
  if (typeof item === "bigint") return raw(`${item}`);
  if (item instanceof Error || (typeof item === "number" && !Number.isFinite(item)))
    return `${item}`;
  if (item instanceof ArrayBuffer) return Array.from(new Uint8Array(item));
  const isIterable = typeof item === "object" && item !== null && Symbol.iterator in item;
  // An iterator is left alone, because showing it would use it up.
  if (!isIterable || Array.isArray(item) || "next" in item) return item;
  return Array.from(item as Iterable<unknown>);
}

function at(level: Level) {
  return (...parts: unknown[]): void => write(level, parts.map(show).join(" "));
}
