// Connection pools for the peers on Node. Both prepare each statement once for each connection.

// Two workers with this many stay within PostgreSQL's default limit of 100 connections.
const MAX_CONNECTIONS = 32;

async function mysqlDriver(uri, connectionLimit) {
  const { createPool } = await import("mysql2/promise");
  // `trace` captures a stack for every query, which mysql2 advises against where speed matters.
  const pool = createPool({ uri, connectionLimit, trace: false });
  return {
    pool,
    connect: () => pool.getConnection(),
    async execute(connection, text, values) {
      const [result] = await connection.execute(text, values);
      return { rows: result, changed: result.affectedRows };
    },
  };
}

async function postgresDriver(connectionString, max) {
  const { default: pg } = await import("pg");
  const pool = new pg.Pool({ connectionString, max });
  const statements = new Map();
  const numbered = (text) => text.split("?").reduce((head, tail, n) => `${head}$${n}${tail}`);
  return {
    pool,
    connect: () => pool.connect(),
    async execute(connection, text, values) {
      if (!statements.has(text)) {
        statements.set(text, { name: `s${statements.size}`, text: numbered(text) });
      }
      const { rows, rowCount } = await connection.query({ ...statements.get(text), values });
      return { rows, changed: rowCount };
    },
  };
}

/** Returns `sql`, which runs one statement and commits it, and `transaction`. */
export async function openDatabase(url, concurrency) {
  const driver = url.startsWith("mysql") ? mysqlDriver : postgresDriver;
  const { pool, connect, execute } = await driver(url, Math.min(concurrency, MAX_CONNECTIONS));
  return {
    sql: (text, ...values) => execute(pool, text, values),
    async transaction(body) {
      const connection = await connect();
      try {
        await connection.query("BEGIN");
        const result = await body((text, ...values) => execute(connection, text, values));
        await connection.query("COMMIT");
        return result;
      } catch (error) {
        await connection.query("ROLLBACK");
        throw error;
      } finally {
        connection.release();
      }
    },
  };
}
