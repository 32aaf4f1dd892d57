// The same handlers as duly runs, for BullMQ.

import { Worker } from "bullmq";
import Redis from "ioredis";
import mysql from "mysql2/promise";

const [handler, redisPort, databasePort, concurrency] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(redisPort) };
const redis = new Redis({ ...connection, enableAutoPipelining: true });
const pool = mysql.createPool({
  host: "127.0.0.1",
  port: Number(databasePort),
  user: "root",
  database: "shop",
  connectionLimit: Number(concurrency),
});

async function cancelOrder({ data: order }) {
  const sql = await pool.getConnection();
  try {
    await sql.query("BEGIN");
    const [cancelled] = await sql.execute(
      "UPDATE orders SET status = 'cancelled' WHERE order_id = ? AND status = 'unpaid'",
      [order],
    );
    if (cancelled.affectedRows > 0) {
      const [items] = await sql.execute(
        "SELECT quantity, product_id FROM order_items WHERE order_id = ? ORDER BY product_id",
        [order],
      );
      for (const item of items) {
        await sql.execute("UPDATE stock SET quantity = quantity + ? WHERE product_id = ?", [
          item.quantity,
          item.product_id,
        ]);
      }
    }
    await sql.query("COMMIT");
  } finally {
    sql.release();
  }
}

const handlers = {
  noop: async () => {},
  push: async ({ data }) => void (await redis.rpush("pushed", data)),
  lateness: async ({ data }) =>
    void (await redis.rpush("pushed", performance.timeOrigin + performance.now() - Number(data))),
  "cancel-order": cancelOrder,
};

await new Worker("work", handlers[handler], {
  connection,
  concurrency: Number(concurrency),
}).waitUntilReady();
await redis.incr("ready");
