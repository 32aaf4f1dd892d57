/**
 * The tenant's database. All of an attempt's statements share one transaction, and `?` marks a
 * parameter on every engine.
 */

import * as host from "duly:handler/sql@0.1.0";
import { toSession } from "duly:handler/sql-time@0.1.0";
import { type Bytes, fitsInt64, fromHost, isBytes, narrow, toBytes, validDate } from "./convert.ts";
import { Decimal } from "./decimal.ts";
import { call, retry } from "./errors.ts";

/** An integer is a `bigint` where a `number` would round. DECIMAL, dates and JSON are strings. */
export type Cell = null | boolean | number | bigint | string | Uint8Array;
export type Row = Record<string, Cell>;
/** A statement's parameter. A `Date` stands for its instant, on any engine and in any time zone. */
export type Param = Cell | Bytes | Date | Decimal;

export interface Changes {
  /** How many rows the statement matched, including those that it left unchanged. */
  rowsAffected: number;
  lastInsertId?: number | bigint;
}

/** A parameter that the database takes as an exact number: `sql.decimal("19.99")`. */
export function decimal(digits: string | number | bigint | Decimal): Decimal {
  return new Decimal(`${digits}`);
}

export function execute(statement: string, ...params: Param[]): Changes {
  const { rowsAffected, lastInsertId } = call(host.execute, statement, params.map(toValue));
  return {
    rowsAffected: Number(rowsAffected),
    lastInsertId: lastInsertId === undefined ? undefined : narrow(lastInsertId),
  };
}

/** Returns every row, as an object keyed by column name. Nothing checks that a row is a `T`. */
export function all<T = Row>(statement: string, ...params: Param[]): T[] {
  const { columns, values } = call(host.query, statement, params.map(toValue));
  return Array.from(values, (cells) => toRow(columns, cells) as T);
}

/** Returns the first row, or `undefined` if there is none. */
export function optional<T = Row>(statement: string, ...params: Param[]): T | undefined {
  return all<T>(statement, ...params)[0];
}

/**
 * Returns the first row. If there is none, throws a retry, because the job's producer may not have
 * committed the row yet.
 */
export function one<T = Row>(statement: string, ...params: Param[]): T {
  const row = optional<T>(statement, ...params);
  if (row === undefined) throw retry(`no row was found by: ${statement}`);
  return row;
}

/**
 * Undoes the attempt's statements so far. Call it to carry on after a statement has failed;
 * otherwise the attempt cannot succeed.
 */
export function rollback(): void {
  host.rollback();
}

function toValue(param: Param, index: number): host.Value {
  if (param === null) return { tag: "null" };
  if (param instanceof Decimal) return { tag: "decimal", val: param.digits };
  if (isBytes(param)) return { tag: "bytes", val: toBytes(param) };
  if (param instanceof Date) {
    return { tag: "text", val: call(toSession, validDate(param).toISOString()) };
  }
  switch (typeof param) {
    case "string":
      return { tag: "text", val: param };
    case "boolean":
      return { tag: "boolean", val: param };
    case "number":
      if (Number.isSafeInteger(param)) return { tag: "integer", val: BigInt(param) };
      return { tag: "real", val: param };
    case "bigint":
      if (fitsInt64(param)) return { tag: "integer", val: param };
      return { tag: "decimal", val: `${param}` };
    default:
      throw new TypeError(`SQL parameter ${index + 1} is not a plain value, but ${typeof param}`);
  }
}

function toRow(columns: string[], values: host.Value[]): Row {
  const row = new Map<string, Cell>();
  for (const [index, name] of columns.entries()) {
    const cell = fromValue(values[index]);
    // A join may return its key twice, so a repeated name is an error only if the values differ.
    if (row.has(name) && !isSame(row.get(name), cell)) {
      throw new TypeError(`two columns are named "${name}": rename one with AS`);
    }
    row.set(name, cell);
  }
  return Object.fromEntries(row);
}

function isSame(one: Cell | undefined, other: Cell): boolean {
  return typeof one === typeof other && `${one}` === `${other}`;
}

function fromValue(value: host.Value): Cell {
  if (value.tag === "null") return null;
  if (value.tag === "bytes") return fromHost(value.val);
  // The host has no unsigned integers, so the upper half of BIGINT UNSIGNED comes as digits.
  if (value.tag === "decimal" && /^\d{19,20}$/.test(value.val) && BigInt(value.val) >> 63n === 1n) {
    return BigInt(value.val);
  }
  return value.tag === "integer" ? narrow(value.val) : value.val;
}
