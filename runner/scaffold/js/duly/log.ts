/** Lines that are kept with the attempt. `console.log` writes at the level `info`. */

import { type Level, write } from "duly:handler/log@0.1.0";
import { stringify } from "./json.ts";

export const debug = at("debug");
export const info = at("info");
export const warn = at("warn");
export const error = at("error");

/** A value as the log shows it. */
export function show(value: unknown): string {
  if (typeof value !== "object" || value instanceof Error) return String(value);
  try {
    return stringify(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

function at(level: Level) {
  return (...parts: unknown[]): void => write(level, parts.map(show).join(" "));
}
