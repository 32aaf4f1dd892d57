/**
 * The tenant's database. All of an attempt's statements share one transaction, and `?` marks a
 * parameter on every engine.
 */

import * as host from "duly:handler/sql@0.1.0";
import { narrow } from "./convert.ts";
import { call, retry } from "./errors.ts";

/** An integer is a `bigint` where a `number` would round. DECIMAL, dates and JSON are strings. */
export type Cell = null | boolean | number | bigint | string | Uint8Array;
export type Row = Record<string, Cell>;
export type Param = Cell | Decimal;

export interface Changes {
  /** Rows matched, changed or not. */
  rowsAffected: number;
  lastInsertId?: number | bigint;
}

class Decimal {
  constructor(readonly digits: string) {}
}

/** A parameter that the database takes as an exact number: `sql.decimal("19.99")`. */
export function decimal(digits: string | number | bigint): Decimal {
  return new Decimal(`${digits}`);
}

export function execute(statement: string, ...params: Param[]): Changes {
  const { rowsAffected, lastInsertId } = call(host.execute, statement, params.map(toValue));
  return {
    rowsAffected: Number(rowsAffected),
    lastInsertId: lastInsertId === undefined ? undefined : narrow(lastInsertId),
  };
}

/** Every row, with its cells by their columns' names. Nothing checks that a row is a `T`. */
export function all<T = Row>(statement: string, ...params: Param[]): T[] {
  const { columns, values } = call(host.query, statement, params.map(toValue));
  return values.map(
    (row) => Object.fromEntries(row.map((value, at) => [columns[at], fromValue(value)])) as T,
  );
}

/** The first row, if there is one. */
export function optional<T = Row>(statement: string, ...params: Param[]): T | undefined {
  return all<T>(statement, ...params)[0];
}

/** The first row. Without one the job is retried: its producer may not have committed yet. */
export function one<T = Row>(statement: string, ...params: Param[]): T {
  const row = optional<T>(statement, ...params);
  if (row === undefined) throw retry(`no row was found by: ${statement}`);
  return row;
}

/** Undoes the statements so far. After one fails, the attempt can succeed only after this. */
export function rollback(): void {
  host.rollback();
}

function toValue(param: Param, index: number): host.Value {
  if (param === null) return { tag: "null" };
  if (param instanceof Decimal) return { tag: "decimal", val: param.digits };
  if (param instanceof Uint8Array) return { tag: "bytes", val: param };
  switch (typeof param) {
    case "string":
      return { tag: "text", val: param };
    case "boolean":
      return { tag: "boolean", val: param };
    case "number":
      if (Number.isSafeInteger(param)) return { tag: "integer", val: BigInt(param) };
      return { tag: "real", val: param };
    case "bigint":
      if (BigInt.asIntN(64, param) === param) return { tag: "integer", val: param };
      return { tag: "decimal", val: `${param}` };
    default:
      throw new TypeError(`SQL parameter ${index + 1} is not a plain value, but ${typeof param}`);
  }
}

function fromValue(value: host.Value): Cell {
  if (value.tag === "null") return null;
  return value.tag === "integer" ? narrow(value.val) : value.val;
}
