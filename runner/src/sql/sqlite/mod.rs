//! SQLite, which runs inside the runner's own process.

mod guard;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, Column, ConnectOptions, Connection, Either, Executor, Row,
    SqlSafeStr, SqliteConnection, Statement as _, TypeInfo, ValueRef,
    sqlite::{SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqliteRow},
};

use super::{
    KeepRows, QueryResult, Value,
    codes::{Codes, Reply},
    error::{Result, SqlError},
    lexer::Dialect,
    session::{Engine, Session},
    statement::Statement,
};
use crate::model::HostError;

pub struct Sqlite(SqliteConnectOptions);

impl Sqlite {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        let options = (url.parse::<SqliteConnectOptions>()?)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .disable_statement_logging();
        Ok(Self(options))
    }
}

#[async_trait]
impl Engine for Sqlite {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let mut connection = self.0.connect().await.map_err(classify)?;
        let closed = Arc::new(AtomicBool::new(false));
        guard::install(&mut connection.lock_handle().await.map_err(classify)?, closed.clone());
        Ok(Box::new(SqliteSession { connection, closed, has_insert_id: false, data_version: None }))
    }

    /// If the file does not exist yet, checks that its folder is writable and connects to memory
    /// instead.
    async fn connect_without_creating(&self) -> Result<Box<dyn Session>> {
        let file = std::path::absolute(self.0.get_filename())?;
        let Some(folder) = file.parent().filter(|_| !file.exists()) else {
            return self.connect().await;
        };
        tempfile::tempfile_in(folder).map_err(|error| {
            SqlError::misconfigured(format!("cannot make a file in {}: {error}", folder.display()))
        })?;
        Self(SqliteConnectOptions::new().in_memory(true)).connect().await
    }
}

struct SqliteSession {
    connection: SqliteConnection,
    /// Set on drop, to interrupt the statement that is running on the driver's thread.
    closed: Arc<AtomicBool>,
    has_insert_id: bool,
    /// The last `PRAGMA data_version` seen. It changes when another connection commits.
    data_version: Option<i64>,
}

impl SqliteSession {
    /// Resets the last insert id, which SQLite keeps reporting even for an upsert that inserted nothing.
    async fn forget_insert_id(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_insert_id) {
            guard::forget_insert_id(&mut self.connection.lock_handle().await.map_err(classify)?);
        }
        Ok(())
    }

    /// Drops cached statements if another connection has committed. After a schema change SQLite
    /// prepares a statement again, but sqlx keeps the old columns and then returns wrong names or
    /// panics. The caller has opened a transaction, in which the schema cannot change again.
    async fn catch_up_with_the_schema(&mut self) -> Result<()> {
        let version = sqlx::query_scalar("PRAGMA data_version").fetch_one(&mut self.connection);
        let version = Some(version.await.map_err(classify)?);
        if std::mem::replace(&mut self.data_version, version) != version {
            self.forget_statements().await?;
            // A read makes SQLite reload the schema, against which the next statement is prepared.
            self.send("SELECT 1 FROM sqlite_schema LIMIT 1").await?;
        }
        Ok(())
    }

    async fn send(&mut self, sql: &'static str) -> Result<()> {
        self.connection.execute(sql).await.map(drop).map_err(classify)
    }
}

impl Drop for SqliteSession {
    fn drop(&mut self) {
        self.closed.store(true, Relaxed);
    }
}

#[async_trait]
impl Session for SqliteSession {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn begin(&mut self, _timeout: Duration) -> Result<()> {
        self.forget_insert_id().await?;
        // A deferred transaction that reads first can fail to get the write lock, however long it waits.
        self.send("BEGIN IMMEDIATE").await?;
        self.catch_up_with_the_schema().await
    }

    /// SQLite has no function that writes, so a plain read needs no guard. It needs no write lock
    /// either: the snapshot keeps the schema from changing under it.
    async fn begin_read(&mut self, _timeout: Duration) -> Result<()> {
        self.send("BEGIN").await?;
        self.catch_up_with_the_schema().await
    }

    async fn end_read(&mut self) -> Result<()> {
        self.rollback().await
    }

    async fn run(
        &mut self,
        statement: &Statement,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        if statement.inserts() && !statement.mentions(&["last_insert_rowid"]) {
            self.forget_insert_id().await?;
        }
        let sql = AssertSqlSafe(&*statement.text).into_sql_str();
        let mut answer = QueryResult::default();
        let mut results =
            self.connection.fetch_many(sqlx::query_with(sql.clone(), encode(params)?));
        while let Some(result) = results.try_next().await.map_err(classify)? {
            match result {
                Either::Left(done) => {
                    let id = done.last_insert_rowid();
                    self.has_insert_id |= id != 0;
                    answer.rows_affected = done.rows_affected();
                    answer.last_insert_id = u64::try_from(id)
                        .ok()
                        .filter(|&id| id != 0 && statement.inserts() && done.rows_affected() > 0);
                }
                Either::Right(row) => {
                    answer.push(keep, || decode(&row))?;
                    if answer.columns.is_empty() {
                        answer.columns = row.columns().iter().map(|c| c.name().into()).collect();
                    }
                }
            }
        }
        drop(results);
        if answer.columns.is_empty() && matches!(keep, KeepRows::UpTo { .. }) && !statement.writes()
        {
            let prepared = self.connection.prepare(sql).await.map_err(classify)?;
            answer.columns = prepared.columns().iter().map(|c| c.name().into()).collect();
        }
        Ok(answer)
    }

    async fn forget_statements(&mut self) -> Result<()> {
        self.connection.clear_cached_statements().await.map_err(classify)
    }

    async fn commit(&mut self) -> Result<()> {
        self.send("COMMIT").await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.send("ROLLBACK").await
    }

    /// Dropping the session is enough, because that interrupts its statement.
    async fn abort(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

fn encode(params: &[Value]) -> Result<SqliteArguments> {
    let mut arguments = SqliteArguments::default();
    for param in params {
        let added = match param {
            Value::Null => arguments.add(None::<i64>),
            Value::Boolean(value) => arguments.add(value),
            Value::Integer(value) => arguments.add(value),
            Value::Real(value) if value.is_nan() => Err("SQLite would store NaN as NULL".into()),
            Value::Real(value) => arguments.add(value),
            // SQLite has no decimal type, and sorts all text above all numbers. So a decimal is
            // bound as a number if that loses no digit.
            Value::Decimal(digits) if let Ok(integer) = digits.parse::<i64>() => {
                arguments.add(integer)
            }
            Value::Decimal(digits) if let Some(real) = as_exact_real(digits) => arguments.add(real),
            Value::Decimal(text) | Value::Text(text) => arguments.add(text),
            Value::Bytes(bytes) => arguments.add(bytes),
        };
        added.map_err(|error| HostError::invalid(error.to_string()))?;
    }
    Ok(arguments)
}

fn as_exact_real(digits: &str) -> Option<f64> {
    let significant = digits.replace(['-', '+', '.'], "").trim_matches('0').len();
    let is_in_range = |real: &f64| real.is_normal() || significant == 0;
    digits.parse().ok().filter(|real| significant <= f64::DIGITS as usize && is_in_range(real))
}

fn decode(row: &SqliteRow) -> Result<Vec<Value>> {
    // Each value has a type of its own, whatever its column declares.
    let cell = |index: usize| -> sqlx::Result<Value> {
        let value = row.try_get_raw(index)?;
        Ok(match value.type_info().name() {
            _ if value.is_null() => Value::Null,
            "INTEGER" => Value::Integer(row.try_get_unchecked(index)?),
            "REAL" => Value::Real(row.try_get_unchecked(index)?),
            "TEXT" => Value::Text(row.try_get_unchecked(index)?),
            _ => Value::Bytes(row.try_get_unchecked(index)?),
        })
    };
    let decode = |column: &sqlx::sqlite::SqliteColumn| {
        let name = column.name();
        cell(column.ordinal())
            .map_err(|why| SqlError::unreadable(name, why, &format!("CAST({name} AS BLOB)")))
    };
    row.columns().iter().map(decode).collect()
}

fn classify(error: sqlx::Error) -> SqlError {
    let Some(error) = error.as_database_error() else { return SqlError::Lost(error.to_string()) };
    let (code, message) = (error.code().unwrap_or_default(), error.message());
    let primary = (code.parse::<i32>().unwrap_or(0) & 0xff).to_string();
    let reply = Reply { code: &primary, state: "", words: message };
    reply.into_error(Codes::Sqlite, &code, message.into())
}
