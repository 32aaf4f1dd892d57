// Payloads, errors, logs and keys are untrusted text. Markup in them is harmless, because it is
// never parsed, but characters that hide or reorder text must be made visible.

/** @import { Data } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { layOut } from "../lib/json.js";
import { icon } from "./icon.js";

// Control and invisible characters, except line breaks, tabs and the joiners some languages need.
const UNSEEN = /((?!\r?\n|\t|\u200c|\u200d)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;
const MAX_SHOWN = 20_000;
const MAX_EXCERPT = 300;
const MAX_DUMPED = 1024;

/** @param {string} text */
function reveal(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return h("span.unseen", `U+${code}`);
  });
}

/** @param {string} text @param {number} [limit] */
export const untrusted = (text, limit = MAX_SHOWN) =>
  h("bdi", { dir: "ltr" }, reveal(text.slice(0, limit)), text.length > limit && "…");

/**
 * A one-line excerpt of a payload, key or error, for use in a list.
 * @param {Data} data
 */
export const excerpt = (data) =>
  h("code.excerpt", typeof data === "string" ? untrusted(data, MAX_EXCERPT) : "(binary)");

/**
 * Formats an API message, which starts in lower case and may quote untrusted text, as a sentence. A
 * leading name, as in "handler.toml, line 2" or "greet: it is not deployed", is not capitalised.
 * @param {string} message
 */
export const sentence = (message) =>
  untrusted(
    message
      .replace(/^[a-z](?=[a-z']* )/, (first) => first.toUpperCase())
      .replace(/(?<![.?])$/, "."),
  );

/** @param {Data} data */
export const toBytes = (data) =>
  typeof data === "string"
    ? new TextEncoder().encode(data)
    : Uint8Array.from(atob(data.base64), (char) => char.charCodeAt(0));

/**
 * Shows data in a block, with JSON pretty-printed and binary data as a hex dump.
 * @param {Data} data
 */
export function dataBlock(data) {
  if (data === "") return h("p.note", "Empty.");
  const isText = typeof data === "string";
  const [size, limit] = isText ? [data.length, MAX_SHOWN] : [atob(data.base64).length, MAX_DUMPED];
  return [
    h("pre.block", { tabindex: 0 }, isText ? highlight(data) : dump(data.base64)),
    size > limit && h("p.note", "Only the start is shown. Download it to see the rest."),
  ];
}

/** @param {string} text */
function highlight(text) {
  const tokens = text.length <= MAX_SHOWN && layOut(text);
  if (!tokens) return untrusted(text);
  return tokens.map(({ kind, text }) =>
    kind === "layout" ? text : h(`bdi.json-${kind}`, { dir: "ltr" }, reveal(text)),
  );
}

/** @param {string} base64 */
function dump(base64) {
  const chars = [...atob(base64).slice(0, MAX_DUMPED)];
  const hex = chars.map((char) => char.charCodeAt(0).toString(16).padStart(2, "0"));
  return hex.join(" ").replace(/(.{47}) /g, "$1\n");
}

/** @param {Data} data @param {string} fileName */
export function downloadButton(data, fileName) {
  const onclick = () => {
    const href = URL.createObjectURL(
      new Blob([toBytes(data)], { type: "application/octet-stream" }),
    );
    Object.assign(document.createElement("a"), { href, download: fileName }).click();
    URL.revokeObjectURL(href);
  };
  return h("button.button.quiet", { type: "button", onclick }, icon("download"), "Download");
}
