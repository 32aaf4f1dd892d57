// The pieces that pages are made of.

/** @import { Live } from "../api/live.js" */
/** @import { Attributes, Child } from "../lib/dom.js" */
/** @import { Icon } from "./icon.js" */
import { messageOf } from "../api/http.js";
import { h } from "../lib/dom.js";
import { count, moment, relative } from "../lib/format.js";
import { param, setParam } from "../lib/route.js";
import { icon } from "./icon.js";
import { sentence } from "./text.js";

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @param {Child} title @param {{ above?: Child, beside?: Child, tools?: Child }} [parts] */
export const heading = (title, { above, beside, tools } = {}) =>
  h(
    "header.heading",
    above && h("p.above", above),
    h("div.title", h("h1", title), beside),
    h("div.tools", tools),
  );

/** @param {string} title @param {{ tools?: Child, beside?: Child }} parts @param {Child[]} body */
export const card = (title, { tools, beside }, ...body) =>
  h(
    "section.card",
    { key: title, "aria-label": title },
    h("header", h("div.title", h("h2", title), beside), h("div.tools", tools)),
    body,
  );

/** @param {Tone} tone @param {Child} label */
export const badge = (tone, label) => h(`span.badge.${tone}`, label);

/** @param {string} href @param {Child} label */
export const link = (href, label) => h("a", { href }, label);

/** @param {string} at */
export const time = (at) => h("time", { datetime: at, title: moment(at) }, relative(at));

/**
 * A count, shown faint when it is zero.
 * @param {number} value
 */
export const figure = (value) => h("span", { class: value === 0 && "faint" }, count(value));

/** @param {[Child, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([term, value]) => value !== null && h("div", h("dt", term), h("dd", value))),
  );

/** @param {Icon} symbol @param {string} title @param {Child[]} body */
export const empty = (symbol, title, ...body) =>
  h("div.empty", h("span.emblem", icon(symbol)), h("p.lead", title), body);

/**
 * Renders `view` once the response has arrived, and until then a loading indicator or the error.
 * @template T
 * @param {Live<T>} live
 * @param {(value: T) => Child} view
 * @returns {Child}
 */
export function when({ value, error }, view) {
  const failure = error ? sentence(messageOf(error)) : null;
  if (value !== undefined) {
    return [view(value), failure && h("p.note.stale", "This is out of date. ", failure)];
  }
  if (failure) return empty("alert", "This could not be loaded", h("p", failure));
  return h("div.loading", { role: "progressbar", "aria-label": "Loading" });
}

/**
 * The value of a URL parameter that has fixed options. It defaults to the first option.
 * @template {string} T
 * @param {string} name
 * @param {readonly T[]} options
 */
export const chosen = (name, options) =>
  options.find((option) => option === param(name)) ?? options[0];

/**
 * A group of buttons that set a URL parameter to one of its fixed options.
 * @template {string} T
 * @param {string} name
 * @param {readonly T[]} options
 * @param {(option: T) => Child} label
 */
export function choice(name, options, label) {
  /** @param {T} option */
  const button = (option) => {
    const pressed = String(option === chosen(name, options));
    const onclick = () => setParam(name, option);
    return h("button", { type: "button", "aria-pressed": pressed, onclick }, label(option));
  };
  return h("div.choice", { role: "group", "aria-label": name }, options.map(button));
}

/**
 * The start of a long list, and a button for the rest.
 * @template T
 * @param {string} name
 * @param {T[]} items
 * @param {number} limit
 * @returns {[T[], Child]}
 */
export function shorten(name, items, limit) {
  if (items.length <= limit) return [items, null];
  const all = param(name) === "all";
  const onclick = () => setParam(name, all ? null : "all");
  const label = all ? "Show fewer" : `Show all ${count(items.length)} ${name}`;
  return [
    all ? items : items.slice(0, limit),
    h("button.more", { type: "button", onclick }, label),
  ];
}

/** @param {string} label @param {string} hint @param {Attributes & { name: string }} input */
export function field(label, hint, input) {
  const id = `field-${input.name}`;
  return h(
    "div.field",
    h("label", { for: id }, label),
    h("input", { ...input, id, "aria-describedby": `${id}-hint` }),
    h("small", { id: `${id}-hint` }, hint),
  );
}

/**
 * A "not found" page.
 * @param {string} title
 * @param {string} reason
 * @param {Child[]} more
 */
export const missing = (title, reason, ...more) => [
  heading(title),
  h("div.card", empty("search", reason, more)),
];
