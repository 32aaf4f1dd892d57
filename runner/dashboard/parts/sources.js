/** @import { Source } from "../api/types.js" */
/** @import { Column } from "../ui/table.js" */
import { h } from "../lib/dom.js";
import { badge, figure } from "../ui/blocks.js";
import { table } from "../ui/table.js";
import { untrusted } from "../ui/text.js";

/** @template {Source} Row @param {Row[]} sources @param {Column<Row>[]} [more] */
export const sourceTable = (sources, more = []) =>
  table("sources", sources, (source) => sources.indexOf(source), [
    { title: "Source", cell: ({ name }) => h("code", untrusted(name)) },
    { title: "Kind", cell: ({ kind }) => badge("plain", kind) },
    ...more,
    {
      title: "Backlog",
      kind: "number",
      rank: ({ backlog }) => backlog,
      cell: ({ backlog }) => figure(backlog),
    },
    {
      title: "State",
      kind: "wide",
      cell: ({ error }) =>
        error === null ? badge("good", "working") : h("code.toned.bad", untrusted(error)),
    },
  ]);
