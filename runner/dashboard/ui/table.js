/** @import { Child } from "../lib/dom.js" */
import { h } from "../lib/dom.js";
import { param, setParam } from "../lib/route.js";
import { empty, shorten } from "./blocks.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child} cell
 * @property {"number" | "wide" | "actions"} [kind]
 * @property {(row: Row) => number} [rank] Makes the column sortable, highest first.
 */

const FIRST_ROWS = 50;
const WORTH_FILTERING = 8;

/**
 * The first column names the row. On a phone, each row becomes a small card.
 * @template Row
 * @param {string} name What the rows are, in the plural.
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} key
 * @param {Column<Row>[]} columns
 * @returns {Child}
 */
export function table(name, rows, key, columns) {
  if (rows.length === 0) return empty("search", `No ${name} match`);
  const rank = columns.find(({ title }) => title === param("sort"))?.rank;
  const sorted = rank ? rows.toSorted((a, b) => rank(b) - rank(a)) : rows;
  const [shown, more] = shorten(name, sorted, FIRST_ROWS);

  /** @param {Row} row */
  const cells = (row) =>
    columns.map(({ title, kind, cell }, index) =>
      index === 0
        ? h("th", { scope: "row", class: kind }, cell(row))
        : h("td", { "data-title": title, class: kind }, cell(row)),
    );
  const body = shown.map((row) => h("tr", { key: key(row) }, cells(row)));
  const head = h("thead", h("tr", columns.map(header)));
  return [h("div.table", h("table", { "aria-label": name }, head, h("tbody", body))), more];
}

/** @template Row @param {Column<Row>} column */
function header({ title, kind, rank }) {
  const sorting = title === param("sort");
  const onclick = () => setParam("sort", sorting ? null : title);
  return h(
    "th",
    { scope: "col", class: kind, "aria-sort": sorting && "descending" },
    rank ? h("button", { type: "button", onclick }, title) : h("span", title),
  );
}

/**
 * Returns the rows whose name contains the filter text, and the filter box if the list is long.
 * @template Row
 * @param {string} name
 * @param {Row[]} rows
 * @param {(row: Row) => string} nameOf
 * @returns {[Row[], Child]}
 */
export function filter(name, rows, nameOf) {
  const typed = param("filter") ?? "";
  const box = h("input.filter", {
    type: "search",
    value: typed,
    placeholder: `Filter ${name}`,
    "aria-label": `Filter ${name}`,
    oninput: ({ target }) => setParam("filter", /** @type {HTMLInputElement} */ (target).value),
  });
  const matching = rows.filter((row) => nameOf(row).toLowerCase().includes(typed.toLowerCase()));
  return [matching, (typed !== "" || rows.length > WORTH_FILTERING) && box];
}
