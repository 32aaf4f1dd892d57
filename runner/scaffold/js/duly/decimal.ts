/** An exact number. JSON and SQL receive it as a number, and `${value}` returns its digits. */
export class Decimal extends String {
  get digits(): string {
    return this.valueOf();
  }

  toJSON(): unknown {
    return raw(this.digits);
  }

  [Symbol.toPrimitive](hint: string): string | number {
    // `+` passes the "default" hint, which does not say whether to add or to concatenate.
    if (hint === "default")
      throw new TypeError(`${this.digits} is exact: use Number() or String()`);
    return hint === "number" ? Number(this.digits) : this.digits;
  }
}

/** A number that `stringify` writes with exactly these digits. */
export function raw(digits: string): unknown {
  // The engine has `JSON.rawJSON`, but TypeScript's library does not declare it yet.
  return (JSON as unknown as { rawJSON(text: string): unknown }).rawJSON(digits);
}
