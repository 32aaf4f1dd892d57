// The workloads that use the example shop's tables. workloads.mjs describes their fields.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { chunks, range } from "./measure.mjs";
import { cli } from "./runner.mjs";
import { folder } from "./servers.mjs";
import { payload } from "./workloads.mjs";

const [PRODUCTS, USERS] = [1000, 1000];
const TABLES = ["stock", "orders", "order_items", "messages", "duly_receipts"];
const SCHEMA = readFileSync(`${process.env.ROOT}/guest-handlers/shop.sql`, "utf8");

/** Sets up and inspects a database through `duly sql`, which speaks to all three engines. */
function shop(database) {
  const url = database.directUrl ?? database.url;
  const engine = url.split(":")[0];
  const [cwd, config] = [
    folder(),
    `redis = "redis://unused"\n[tenants.default]\ndatabase = "${url}"`,
  ];
  const sql = (statements) => cli(cwd, config, ["sql", "-", "--json"], statements.join(";\n"));
  return {
    engine,
    reset(...statements) {
      const drops = TABLES.map((table) => `DROP TABLE IF EXISTS ${table};`).join("");
      sql([drops + SCHEMA.trim().replace(/;$/, ""), ...statements.flat()]);
    },
    /** The statements that add `row(n)` for each n below `count`. */
    fill: (table, columns, count, row) => [
      ...chunks(range(count), 5000).map(
        (batch) => `INSERT INTO ${table} (${columns}) VALUES ${batch.map(row).join(", ")}`,
      ),
      // PostgreSQL plans by statistics, which a table in use would have.
      ...(engine === "postgres" ? [`ANALYZE ${table}`] : []),
    ],
    /** Asserts that each query returns the number beside it. */
    expect(...pairs) {
      const answers = [JSON.parse(sql(pairs.map(([query]) => query)))].flat();
      assert.deepEqual(
        pairs.map(([query], n) => [query, Number(answers[n].rows[0][0])]),
        pairs,
      );
    },
  };
}

const sumBelow = (count) => (count * (count - 1)) / 2;

export function sendMessage(database) {
  const { reset, fill } = shop(database);
  const message = (n) => `(${n}, ${n % USERS}, 'Message ${n}')`;
  return {
    handler: "send-message",
    firstCount: 3000,
    database,
    prepare: (count) => reset(fill("messages", "message_id, user_id, content", count, message)),
    async check(count, redis) {
      for (const user of range(Math.min(USERS, count))) {
        const inbox = await redis.lrange(`user:${user}:messages`, 0, -1);
        const sent = range(Math.ceil((count - user) / USERS)).map((n) => user + n * USERS);
        assert.deepEqual(inbox.sort(), sent.map((n) => `Message ${n}`).sort());
      }
    },
  };
}

export function insert(database) {
  const { reset, expect } = shop(database);
  return {
    handler: "insert",
    firstCount: 2000,
    database,
    prepare: () => reset(),
    check: (count) =>
      expect(
        ["SELECT COUNT(*) FROM messages", count],
        ["SELECT SUM(message_id) FROM messages", sumBelow(count)],
      ),
  };
}

/** Each order has two items, out of a thousand products. */
export function cancelOrder(database) {
  const { reset, fill, expect } = shop(database);
  const items = (n) => [0, 1].map((i) => `('${payload(n)}', ${(n * 7 + i * 501) % PRODUCTS}, 1)`);
  return {
    handler: "cancel-order",
    firstCount: database.directUrl ? 300 : 1200,
    database,
    prepare: (count) =>
      reset(
        fill("stock", "product_id, quantity", PRODUCTS, (n) => `(${n}, 0)`),
        fill("orders", "order_id, status", count, (n) => `('${payload(n)}', 'unpaid')`),
        fill("order_items", "order_id, product_id, quantity", count, (n) => items(n).join(", ")),
      ),
    check: (count) =>
      expect(
        ["SELECT SUM(quantity) FROM stock", 2 * count],
        ["SELECT COUNT(*) FROM orders WHERE status = 'cancelled'", count],
      ),
  };
}

// A column that shows the order of the inserts without the cost of an index. SQLite has its rowid.
const PLACED = {
  mysql: ["ALTER TABLE orders ADD placed DATETIME(6) DEFAULT NOW(6)"],
  postgres: ["ALTER TABLE orders ADD placed BIGSERIAL"],
  sqlite: [],
};

/** Every winner takes one of product 1, first come, first served. */
export function seckillFulfil(database) {
  const { engine, reset, fill, expect } = shop(database);
  const placed = engine === "sqlite" ? "rowid" : "placed";
  const overtaken = `SELECT COUNT(*) FROM (
    SELECT user_id, LAG(user_id) OVER (ORDER BY ${placed}) AS previous FROM orders
  ) AS pairs WHERE user_id < previous`;
  return {
    handler: "seckill-fulfil",
    firstCount: 400,
    atOnce: 1,
    database,
    followUp: "cancel-order",
    prepare: (count) =>
      reset(
        PLACED[engine],
        fill("stock", "product_id, quantity", PRODUCTS, (n) => `(${n}, ${count})`),
      ),
    async check(count, _redis, queue) {
      expect(
        ["SELECT quantity FROM stock WHERE product_id = 1", 0],
        ["SELECT COUNT(*) FROM orders", count],
        ["SELECT SUM(user_id) FROM orders", sumBelow(count)],
        ["SELECT SUM(quantity) FROM order_items", count],
        [overtaken, 0],
      );
      assert.equal(await queue.followUps(), count, "the number of follow-ups");
    },
  };
}
