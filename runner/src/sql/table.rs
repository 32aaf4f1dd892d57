//! The SQL of a `table` source.

use std::time::Duration;

use bytesize::ByteSize;

use super::{
    Answer, Aside, Keep, Transaction, Value, database::patiently, error::Result, lexer::Dialect,
    session::Session,
};
use crate::{config::TableSource, model::ImportError};

/// A backlog is counted no further than this.
const MAX_COUNTED: usize = 100_000;

pub struct Table<'a> {
    pub source: &'a TableSource,
    /// Rows with a larger payload are left where they are.
    pub max_payload: ByteSize,
}

/// The source's names, quoted for one engine.
struct Names {
    dialect: Dialect,
    table: String,
    id: String,
    payload: String,
    due: Option<String>,
    size: String,
}

impl Table<'_> {
    /// Deletes due rows in the transaction and gives their payloads, oldest first. Rows that another
    /// transaction holds are skipped, so one that commits late is simply taken later.
    pub async fn take(
        &self,
        transaction: &mut Transaction,
        rows: usize,
        bytes: u64,
    ) -> Result<Vec<Vec<u8>>> {
        let session = transaction.session().await?;
        let names = self.names(session.dialect());
        let Names { table, id, payload, size, .. } = &names;
        let (due, lock) = (
            self.due(session, &names).await?,
            match names.dialect {
                Dialect::Sqlite => "",
                _ => " FOR UPDATE SKIP LOCKED",
            },
        );
        let keep = Keep::UpTo { rows, size: ByteSize::mib(256) };

        let locked = format!(
            "SELECT {id}, {size} FROM {table} WHERE {due} ORDER BY {id} LIMIT {rows}{lock}"
        );
        let (mut ids, mut total) = (Vec::new(), 0);
        for mut row in transaction.run(&locked, &[], keep).await?.rows {
            total += count(&row[1]);
            if total > bytes && !ids.is_empty() {
                break;
            }
            ids.push(row.swap_remove(0));
        }
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let chosen = format!("FROM {table} WHERE {id} IN ({})", vec!["?"; ids.len()].join(", "));
        let payloads = transaction
            .run(&format!("SELECT {payload} {chosen} ORDER BY {id}"), &ids, keep)
            .await?
            .rows;
        let deleted = transaction.run(&format!("DELETE {chosen}"), &ids, keep).await?.rows_affected;
        if [payloads.len(), deleted as usize] != [ids.len(); 2] {
            return Err(ImportError::invalid(format!("the `id-column` {id} is not unique")).into());
        }
        Ok(payloads.into_iter().flatten().map(payload_bytes).collect())
    }

    /// Whether a row is due. It takes no lock.
    pub async fn has_due(&self, aside: &mut Aside) -> Result<bool> {
        let session = &mut *aside.session;
        let names = self.names(session.dialect());
        // PostgreSQL has the tenant's time zone only inside a transaction.
        let wrap = names.dialect == Dialect::Postgres;
        patiently(async {
            if wrap {
                session.begin(Duration::from_secs(10)).await?;
            }
            let sql = format!(
                "SELECT 1 FROM {} WHERE {} LIMIT 1",
                names.table,
                self.due(session, &names).await?
            );
            let found = !session.host(&sql, &[]).await?.rows.is_empty();
            if wrap {
                session.rollback().await?;
            }
            Ok(found)
        })
        .await
    }

    /// How many rows there are, and how many of them are too large to take.
    pub async fn count(&self, aside: &mut Aside) -> Result<(u64, u64)> {
        let Names { table, id, due, size, .. } = self.names(aside.session.dialect());
        let (due, limit) = (due.unwrap_or("0".into()), self.max_payload.as_u64());
        let sql = format!(
            "SELECT COUNT(*), COUNT(CASE WHEN size > {limit} THEN 1 END) FROM \
             (SELECT {id} AS id, {due} AS due, {size} AS size FROM {table} LIMIT {MAX_COUNTED}) counted"
        );
        let row = first_row(patiently(aside.session.host(&sql, &[])).await?);
        Ok((row.first().map_or(0, count), row.get(1).map_or(0, count)))
    }

    /// The condition for rows to take. A due column holds times, or else Unix seconds.
    async fn due(&self, session: &mut (dyn Session + 'static), names: &Names) -> Result<String> {
        let Names { table, size, .. } = names;
        let fits = format!("{size} <= {}", self.max_payload.as_u64());
        let Some(due) = &names.due else { return Ok(fits) };
        let sample = format!("SELECT {due} FROM {table} WHERE {due} IS NOT NULL LIMIT 1");
        let passed = match (names.dialect, first_row(session.host(&sample, &[]).await?).first()) {
            (_, None) => "1 = 0".into(),
            (Dialect::Sqlite, _) => {
                format!("unixepoch({due}, 'auto', 'subsec') <= unixepoch('subsec')")
            }
            (Dialect::Postgres, Some(Value::Text(_))) => format!("{due} <= statement_timestamp()"),
            (Dialect::Postgres, _) => format!("{due} <= extract(epoch FROM statement_timestamp())"),
            (Dialect::MySql { .. }, Some(Value::Text(_))) => format!("{due} <= NOW(6)"),
            (Dialect::MySql { .. }, _) => {
                format!("{due} <= UNIX_TIMESTAMP() + MICROSECOND(NOW(6)) / 1000000")
            }
        };
        Ok(format!("({due} IS NULL OR {passed}) AND {fits}"))
    }

    fn names(&self, dialect: Dialect) -> Names {
        // In SQLite, an unknown name in double quotes would be taken for a string.
        let mark = if dialect == Dialect::Postgres { '"' } else { '`' };
        let quote =
            |name: &String| format!("{mark}{}{mark}", name.replace('.', &format!("{mark}.{mark}")));
        let TableSource { table, id_column, payload_column, due_column } = self.source;
        let payload = quote(payload_column);
        let size = match dialect {
            Dialect::MySql { .. } => format!("COALESCE(LENGTH({payload}), 0)"),
            Dialect::Postgres => format!("COALESCE(octet_length({payload}::text), 0)"),
            Dialect::Sqlite => format!("COALESCE(octet_length({payload}), 0)"),
        };
        Names {
            dialect,
            table: quote(table),
            id: quote(id_column),
            payload,
            due: due_column.as_ref().map(quote),
            size,
        }
    }
}

fn first_row(answer: Answer) -> Vec<Value> {
    answer.rows.into_iter().next().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    if let Value::Integer(count) = value { count.unsigned_abs() } else { 0 }
}

fn payload_bytes(value: Value) -> Vec<u8> {
    match value {
        Value::Null => Vec::new(),
        Value::Boolean(value) => value.to_string().into(),
        Value::Integer(value) => value.to_string().into(),
        Value::Real(value) => value.to_string().into(),
        Value::Decimal(text) | Value::Text(text) => text.into(),
        Value::Bytes(bytes) => bytes,
    }
}
