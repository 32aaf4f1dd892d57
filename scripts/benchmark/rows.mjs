// The rows of the comparison. A row's `work` starts the servers that it needs, the first time.

import { bullmq } from "./bullmq.mjs";
import { graphile } from "./graphile.mjs";
import { php } from "./php.mjs";
import { startMailReceiver, startWebhookReceiver } from "./receivers.mjs";
import { folder, startDelayProxy, startMariaDb, startPostgres } from "./servers.mjs";
import { cancelOrder, insert, seckillFulfil, sendMessage } from "./shop.mjs";
import { sidekiq } from "./sidekiq.mjs";
import { inOrder, mail, noop, oneLane, plainNoop, push, webhook } from "./workloads.mjs";

function lazy(make) {
  let made;
  return () => (made ??= make());
}

const mariaDb = lazy(startMariaDb);
const postgres = lazy(startPostgres);
const sqlite = () => ({ url: `sqlite://${folder()}/shop.db` });

const SQL_WORK = {
  "send-message": sendMessage,
  insert,
  "cancel-order": cancelOrder,
  "seckill-fulfil": seckillFulfil,
};

const sqlRows = (suffix, engine, database, peers) =>
  Object.entries(SQL_WORK).map(([name, work]) => ({
    id: name + suffix,
    title: `${name} on ${engine}`,
    work: async () => work(await database()),
    peers,
  }));

/** `peerWork` stands in for `work` where the row varies something that only duly has. */
export const rows = [
  {
    id: "noop",
    title: "no-op",
    work: () => noop,
    peers: [bullmq, sidekiq, php],
    isSynthetic: true,
  },
  {
    id: "plain-noop",
    title: "no-op built without the SDK",
    work: () => plainNoop,
    peerWork: noop,
    peers: [bullmq, sidekiq, php],
    isSynthetic: true,
  },
  {
    id: "push",
    title: "one RPUSH",
    work: () => push,
    peers: [bullmq, sidekiq, php],
    isSynthetic: true,
  },
  ...sqlRows("", "MariaDB", mariaDb, [bullmq, sidekiq, php]),
  {
    id: "cancel-order-far",
    title: "cancel-order on MariaDB, 1 ms away",
    work: async () => cancelOrder(await startDelayProxy(await mariaDb(), 1000)),
    peers: [bullmq, sidekiq, php],
  },
  { id: "in-order", title: "no-op, in order", work: () => inOrder, peers: [bullmq, sidekiq] },
  {
    id: "one-lane",
    title: "no-op, in one lane",
    work: () => oneLane,
    peerWork: inOrder,
    peers: [bullmq, sidekiq],
  },
  {
    id: "webhook",
    title: "HTTPS POST, 64 at once",
    work: async () => webhook(await startWebhookReceiver()),
    peers: [bullmq],
  },
  {
    id: "mail",
    title: "mail over STARTTLS, 8 at once",
    work: async () => mail(await startMailReceiver()),
    peers: [bullmq],
  },
  ...sqlRows("-postgres", "PostgreSQL", postgres, [bullmq, graphile]),
  ...sqlRows("-sqlite", "SQLite", sqlite, []),
];
