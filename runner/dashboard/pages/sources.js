/** @import { Tenant } from "../api/tenant.js" */
import { h } from "../lib/dom.js";
import { queueBadges } from "../parts/queues.js";
import { sourceTable } from "../parts/sources.js";
import { empty, heading, link, when } from "../ui/blocks.js";
import { filter } from "../ui/table.js";

/** @param {Tenant} tenant */
export function sourcesPage(tenant) {
  return when(tenant.status(), ({ queues }) => {
    const sources = queues
      .flatMap((queue) => queue.sources.map((source) => ({ ...source, queue })))
      .sort((a, b) => Number(a.error === null) - Number(b.error === null));
    const [rows, box] = filter("sources", sources, ({ name, queue }) => `${name} ${queue.name}`);
    const body =
      sources.length === 0
        ? empty(
            "source",
            "No handler has a source",
            h("p", "A source in handler.toml takes jobs from Redis, a table or a schedule."),
          )
        : [
            sourceTable(rows, [
              {
                title: "Queue",
                cell: ({ queue }) =>
                  h(
                    "div.name",
                    link(tenant.href(`queues/${queue.name}`), queue.name),
                    queueBadges(queue),
                  ),
              },
            ]),
            h("p.note", "A backlog counts the items that have not been taken yet, due or not."),
          ];
    return [heading("Sources", { tools: box }), h("div.card", body)];
  });
}
