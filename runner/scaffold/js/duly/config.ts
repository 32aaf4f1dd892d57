/**
 * The handler's settings. A missing or malformed setting retries the job instead of failing it
 * permanently, so that no job is lost while the setting is being fixed.
 */

import * as host from "duly:handler/config@0.1.0";
import { parseWith } from "./convert.ts";
import { call, messageOf, retry } from "./errors.ts";

export function get(name: string): string | undefined {
  return call(host.get, name);
}

function demand(name: string): string {
  const value = get(name);
  if (value === undefined) throw retry(`the setting "${name}" is missing`);
  return value;
}

export { demand as require };

/** Parses a setting, or returns `fallback` if it is unset: `config.parse("limit", Number, 100)`. */
export function parse<T>(name: string, parser: (text: string) => T, fallback: T): T {
  const text = get(name);
  try {
    return text === undefined ? fallback : parseWith(parser, text.trim());
  } catch (error) {
    throw retry(`the setting "${name}" is malformed: ${messageOf(error)}`);
  }
}
