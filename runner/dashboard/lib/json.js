// Lays out JSON from its own tokens. Parsing and printing it again would round big numbers, drop
// repeated keys and reorder numeric ones, and the reader would not see what the handler saw.

/** @typedef {{ kind: "name" | "string" | "literal" | "layout", text: string }} Token */

const TOKEN = /"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[[\]{},:]|[^\s[\]{},:"]+/g;
const MAX_INDENT = 16;

/** @param {string} source @returns {Token[] | null} Null unless it is a JSON object or array. */
export function layOut(source) {
  if (!isDocument(source)) return null;
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  /** @param {string} text @returns {Token} */
  const layout = (text) => ({ kind: "layout", text });

  return (source.match(TOKEN) ?? []).map((text, index, all) => {
    switch (text) {
      case "{":
      case "[":
        depth += 1;
        return layout(text + newline());
      case "}":
      case "]":
        depth -= 1;
        return layout(newline() + text);
      case ",":
        return layout(text + newline());
      case ":":
        return layout(": ");
      default:
        if (!text.startsWith('"')) return { kind: "literal", text };
        return { kind: all[index + 1] === ":" ? "name" : "string", text };
    }
  });
}

/** @param {string} source */
function isDocument(source) {
  try {
    return JSON.parse(source) instanceof Object;
  } catch {
    return false;
  }
}
