//! The SQL of a `table` source.

use std::time::Duration;

use bytesize::ByteSize;

use super::{
    HostConnection, KeepRows, QueryResult, Transaction, Value,
    due::Conditions,
    error::Result,
    lexer::Dialect,
    session::{Session, with_timeout},
};
use crate::{
    config::TableSource,
    model::{HostError, time::ONLY_MILLISECONDS},
};

/// A backlog is counted no further than this.
const MAX_COUNTED: usize = 100_000;

pub struct Table<'a> {
    pub source: &'a TableSource,
    /// Rows with a larger payload are left where they are.
    pub max_payload: ByteSize,
}

/// A table's row count, and what is wrong with any of its rows.
pub struct TableStats {
    pub rows: u64,
    /// A sentence for each kind of row that will never be taken.
    pub problems: Vec<String>,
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
    /// Deletes due rows in the transaction and returns their payloads, oldest first. Rows that
    /// another transaction holds are skipped, so a row that commits late is simply taken later.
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
        let keep = KeepRows::UpTo { rows, size: ByteSize::mib(256) };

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
        let found = transaction.run(&format!("SELECT COUNT(*) {chosen}"), &ids, keep).await?;
        if first_count(found) != ids.len() as u64 {
            let repeated = format!(
                "SELECT {id} {chosen} GROUP BY {id} HAVING COUNT(*) > 1 ORDER BY {id} LIMIT 1"
            );
            let repeated = transaction.run(&repeated, &ids, keep).await?.rows.concat();
            return Err(self.bad_id(repeated.first()).into());
        }
        let payloads = format!("SELECT {payload} {chosen} ORDER BY {id} LIMIT {rows}");
        let payloads = transaction.run(&payloads, &ids, keep).await?.rows;
        let deleted = transaction.run(&format!("DELETE {chosen}"), &ids, keep).await?.rows_affected;
        if [payloads.len(), deleted as usize] != [ids.len(); 2] {
            return Err(self.bad_id(None).into());
        }
        Ok(payloads.into_iter().flatten().map(payload_bytes).collect())
    }

    fn bad_id(&self, repeated: Option<&Value>) -> HostError {
        let why = match repeated {
            Some(id) => format!(": several rows have the id {}", shown(id)),
            None => ", or its values do not find their rows again".into(),
        };
        let column = &self.source.id_column;
        HostError::invalid(format!("the `id-column` {column} is not unique{why}"))
    }

    /// Whether any row is due. The query takes no lock.
    pub async fn has_due(&self, connection: &mut HostConnection) -> Result<bool> {
        Ok(self.count_due_up_to(1, connection).await? > 0)
    }

    /// How many rows could be taken now.
    pub async fn count_due(&self, connection: &mut HostConnection) -> Result<u64> {
        self.count_due_up_to(MAX_COUNTED, connection).await
    }

    pub async fn count_due_up_to(
        &self,
        most: usize,
        connection: &mut HostConnection,
    ) -> Result<u64> {
        let session = &mut *connection.session;
        let names = self.names(session.dialect());
        // PostgreSQL has the tenant's time zone only inside a transaction.
        let wrap = names.dialect == Dialect::Postgres;
        with_timeout(async {
            if wrap {
                session.begin(Duration::from_secs(10)).await?;
            }
            let (table, due) = (&names.table, self.due(session, &names).await?);
            let sql = format!(
                "SELECT COUNT(*) FROM (SELECT 1 FROM {table} WHERE {due} LIMIT {most}) due"
            );
            let found = first_count(session.run_trusted(&sql, &[]).await?);
            if wrap {
                session.rollback().await?;
            }
            Ok(found)
        })
        .await
    }

    /// Counts the rows, and those that will never be taken.
    pub async fn stats(&self, connection: &mut HostConnection) -> Result<TableStats> {
        let session = &mut *connection.session;
        let Names { table, id, due, size, .. } = self.names(session.dialect());
        let limit = self.max_payload.as_u64();
        let unreadable = match &due {
            Some(due) => {
                let readable = with_timeout(Conditions::of(session, &table, due)).await?.readable;
                format!("{due} IS NOT NULL AND ({readable}) IS NOT TRUE")
            }
            None => "1 = 0".into(),
        };
        let counts = format!(
            "SELECT COUNT(*), COUNT(too_large), COUNT(no_id), COUNT(no_time) FROM (SELECT \
             CASE WHEN {size} > {limit} THEN 1 END AS too_large, \
             CASE WHEN {id} IS NULL THEN 1 END AS no_id, \
             CASE WHEN {unreadable} THEN 1 END AS no_time FROM {table} LIMIT {MAX_COUNTED}) counted"
        );
        let counts = with_timeout(session.run_trusted(&counts, &[])).await?.rows.concat();
        let [rows, too_large, no_id, no_time] =
            std::array::from_fn(|n| counts.get(n).map_or(0, count));

        let mut problems = Vec::new();
        if too_large > 0 {
            let what = format!("the payload of {too_large} rows");
            problems.push(HostError::limit(&what, "max-payload", self.max_payload).message);
        }
        if no_id > 0 {
            let column = &self.source.id_column;
            problems.push(format!("the `id-column` {column} is NULL in {no_id} rows"));
        }
        if let (1.., Some(due), Some(column)) = (no_time, due, &self.source.due_column) {
            let example = format!("SELECT {id}, {due} FROM {table} WHERE {unreadable} LIMIT 1");
            if let [id, value] =
                &with_timeout(session.run_trusted(&example, &[])).await?.rows.concat()[..]
            {
                let (id, hint, value) = (shown(id), unit_hint(value), shown(value));
                problems.push(format!(
                    "the `due-column` {column} is neither a time nor Unix seconds in {no_time} \
                     rows, such as {value} in the row with the id {id}{hint}"
                ));
            }
        }
        Ok(TableStats { rows, problems })
    }

    /// The WHERE condition for rows that are due, have an id, and fit `max-payload`.
    async fn due(&self, session: &mut (dyn Session + 'static), names: &Names) -> Result<String> {
        let Names { table, id, size, .. } = names;
        let fits = format!("{id} IS NOT NULL AND {size} <= {}", self.max_payload.as_u64());
        let Some(due) = &names.due else { return Ok(fits) };
        let passed = Conditions::of(session, table, due).await?.passed;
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

fn first_count(answer: QueryResult) -> u64 {
    answer.rows.concat().first().map_or(0, count)
}

fn shown(value: &Value) -> String {
    let json = serde_json::Value::from(value).to_string();
    format!("{json:.80}")
}

fn unit_hint(value: &Value) -> &'static str {
    match String::from_utf8_lossy(&payload_bytes(value.clone())).trim().parse::<f64>() {
        Ok(ONLY_MILLISECONDS..1e13) => ": is it in milliseconds?",
        Ok(1e15..1e16) => ": is it in microseconds?",
        Ok(1e18..1e19) => ": is it in nanoseconds?",
        _ => "",
    }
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
