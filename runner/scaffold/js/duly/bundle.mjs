// Runs in Node, during the build: joins the handler, its packages and the SDK in one module.

import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { relative, resolve } from "node:path";
import { rolldown } from "rolldown";
import { reportAsyncCalls } from "./async-calls.mjs";

const sources = ["handler.ts", "handler.js"].filter((name) => existsSync(name));
if (sources.length !== 1) {
  fail("there must be either a handler.ts or a handler.js");
}

mkdirSync(".build", { recursive: true });
writeFileSync(
  ".build/entry.js",
  `import { run } from "../duly/run.ts";
import { handle as handler } from "../${sources[0]}";
export const handle = (job) => run(handler, job, DULY_PLACES);
`,
);

try {
  const bundle = await rolldown({
    input: resolve(".build/entry.js"),
    platform: "browser",
    external: /^duly:/,
    resolve: { symlinks: false },
    // Resolve "duly" before tsconfig's paths do. They may reach a symlinked SDK by another path,
    // which would bundle it twice.
    plugins: [
      { name: "duly", resolveId: (id) => (id === "duly" ? resolve("duly/index.ts") : null) },
      { name: "async-calls", renderChunk: reportAsyncCalls },
    ],
    onLog(level, log, report) {
      report(log.code === "UNRESOLVED_IMPORT" ? "error" : level, log);
    },
  });
  const { output } = await bundle.generate({
    dir: ".build",
    codeSplitting: false,
    sourcemap: "hidden",
  });
  const [{ code, map }] = output;
  const table = JSON.stringify(places(code, new SourceMap(JSON.parse(map.toString()))));
  writeFileSync(".build/bundle.js", `${code}\nconst DULY_PLACES = ${table};\n`);
} catch (error) {
  fail(error.message);
}

/**
 * Builds the table that maps bundle positions to the handler's own source lines, for stack traces.
 * The component carries this table because the engine reads no source maps.
 */
function places(code, map) {
  const table = {};
  for (const [line, text] of code.split("\n").entries()) {
    const spans = [];
    for (const { index } of text.matchAll(/\w+|\S/g)) {
      const entry = map.findEntry(line, index);
      if (entry.generatedLine !== line || !entry.originalSource) continue;
      const file = relative(".", resolve(".build", entry.originalSource));
      if (/^(duly|\.build|node_modules)\//.test(file)) break;
      const place = `${file}:${entry.originalLine + 1}`;
      if (spans.at(-1)?.[1] !== place) spans.push([index + 1, place]);
    }
    if (spans.length > 0) table[line + 1] = spans;
  }
  return table;
}

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(1);
}
