// The same handlers as duly runs, for the peers on Node. Each entry sets up what its handler needs,
// and returns the handler.

import { Agent, request } from "node:https";
import { connect } from "node:net";
import { openDatabase } from "./node-sql.mjs";

export const PAY_WITHIN_MS = 30 * 60_000;

async function cancelOrder(sql, order) {
  const { changed } = await sql(
    "UPDATE orders SET status = 'cancelled' WHERE order_id = ? AND status = 'unpaid'",
    order,
  );
  if (changed === 0) return;
  const { rows } = await sql(
    "SELECT quantity, product_id FROM order_items WHERE order_id = ? ORDER BY product_id",
    order,
  );
  for (const { quantity, product_id } of rows) {
    await sql(
      "UPDATE stock SET quantity = quantity + ? WHERE product_id = ?",
      quantity,
      product_id,
    );
  }
}

/** Returns whether the order was placed. */
async function placeOrder(sql, order, user, product) {
  const { rows } = await sql("SELECT 1 FROM orders WHERE order_id = ?", order);
  if (rows.length > 0) return false;
  const { changed } = await sql(
    "UPDATE stock SET quantity = quantity - 1 WHERE product_id = ? AND quantity > 0",
    product,
  );
  if (changed === 0) return false;
  await sql("INSERT INTO orders (order_id, user_id, status) VALUES (?, ?, 'unpaid')", order, user);
  await sql(
    "INSERT INTO order_items (order_id, product_id, quantity) VALUES (?, ?, 1)",
    order,
    product,
  );
  return true;
}

const handlers = {
  noop: () => async () => {},

  push:
    ({ redis }) =>
    async (payload) => {
      await redis.rpush("pushed", payload);
    },

  lateness:
    ({ redis }) =>
    async (due) => {
      await redis.rpush("pushed", performance.timeOrigin + performance.now() - Number(due));
    },

  "send-message":
    ({ redis, sql }) =>
    async (id) => {
      const { rows } = await sql(
        "SELECT user_id, content FROM messages WHERE message_id = ?",
        Number(id),
      );
      await redis.rpush(`user:${rows[0].user_id}:messages`, rows[0].content);
    },

  insert:
    ({ sql }) =>
    async (payload) => {
      const id = Number(payload);
      await sql("INSERT INTO messages VALUES (?, ?, 'Your order has shipped')", id, id % 1000);
    },

  "cancel-order":
    ({ transaction }) =>
    (order) =>
      transaction((sql) => cancelOrder(sql, order)),

  // A queue in the database adds the follow-up in the transaction. One in Redis must wait for the
  // commit, or it could hold a job for an order that does not exist.
  "seckill-fulfil":
    ({ transaction, followUpInTransaction, followUpAfterCommit }) =>
    async (payload) => {
      const user = Number(payload);
      const order = `seckill-1-${user}`;
      const isPlaced = await transaction(async (sql) => {
        if (!(await placeOrder(sql, order, user, 1))) return false;
        await followUpInTransaction?.(sql, order);
        return true;
      });
      if (isPlaced) await followUpAfterCommit?.(order);
    },

  webhook({ receiverUrl, concurrency }) {
    const agent = new Agent({ keepAlive: true, maxSockets: concurrency });
    const options = { agent, method: "POST", headers: { "content-type": "application/json" } };
    return (body) =>
      new Promise((resolve, reject) => {
        const answered = (response) =>
          response.resume().on("end", () => {
            if (response.statusCode === 200) resolve();
            else reject(new Error(`the receiver answered ${response.statusCode}`));
          });
        request(receiverUrl, options, answered).on("error", reject).end(body);
      });
  },

  async "send-email"({ receiverUrl, concurrency }) {
    const { default: nodemailer } = await import("nodemailer");
    const { hostname: host, port } = new URL(receiverUrl);
    const transport = nodemailer.createTransport({
      host,
      port,
      requireTLS: true,
      pool: true,
      maxConnections: concurrency,
      maxMessages: Infinity,
      // With Nagle's algorithm, the end of each mail would wait 40 ms for a delayed ACK.
      getSocket(_options, done) {
        const connection = connect({ host, port, noDelay: true }, () => done(null, { connection }));
      },
    });
    return async (payload) => {
      const { to, subject, body } = JSON.parse(payload);
      await transport.sendMail({ from: "shop@example.com", to, subject, text: body });
    };
  },
};

/** Returns the function from a payload to a promise that `options.handler` names. */
export async function makeHandler(options) {
  const { handler, databaseUrl, concurrency } = options;
  const database = databaseUrl && (await openDatabase(databaseUrl, concurrency));
  return handlers[handler]({ ...options, ...database });
}
