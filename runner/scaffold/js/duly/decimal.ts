/** An exact number. It is a number in JSON and in SQL, and `${it}` gives its digits. */
export class Decimal extends String {
  get digits(): string {
    return this.valueOf();
  }

  toJSON(): unknown {
    return raw(this.digits);
  }

  [Symbol.toPrimitive](hint: string): string | number {
    // With `+`, nothing says whether to add or to join.
    if (hint === "default")
      throw new TypeError(`${this.digits} is exact: use Number() or String()`);
    return hint === "number" ? Number(this.digits) : this.digits;
  }
}

/** A number that `stringify` writes with exactly these digits. */
export function raw(digits: string): unknown {
  // The engine has this, and TypeScript's library does not know it yet.
  return (JSON as unknown as { rawJSON(text: string): unknown }).rawJSON(digits);
}
