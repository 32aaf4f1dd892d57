//! MySQL and MariaDB.
//!
//! A job runs under `XA START` with a random id, not `BEGIN`: inside XA the server refuses
//! everything that would commit implicitly, and a statement after a deadlock cannot autocommit.

mod errors;
mod tables;
mod values;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, Column, ConnectOptions, Either, Executor, MySqlConnection, Row,
    SqlSafeStr, Statement as _,
    mysql::{MySqlConnectOptions, MySqlTypeInfo},
};

use self::{errors::classify, tables::Tables};
use super::{
    Answer, Keep, Value,
    error::{Result, SqlError},
    lexer::Dialect,
    session::{Engine, GRACE, Identity, Session, check_parameters},
    statement::Statement,
};
use crate::config::TenantConfig;

/// The top bits of `UUID_SHORT()` are the server's start time.
const EPOCH: &str = "CAST(UUID_SHORT() >> 24 AS SIGNED)";

/// How long a transaction that was opened in advance stays fit for a job.
const FRESH: Duration = Duration::from_millis(100);

pub struct MySql {
    options: MySqlConnectOptions,
    tables: Arc<Tables>,
}

impl MySql {
    pub fn new(url: &str, config: &TenantConfig) -> anyhow::Result<Self> {
        // The driver's own time zone and SQL modes would make a handler see other results than the
        // application does.
        let options = (url.parse::<MySqlConnectOptions>()?)
            .timezone(config.time_zone.clone())
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            .disable_statement_logging();
        Ok(Self { options, tables: Arc::new(Tables::new(&config.non_transactional_tables)) })
    }
}

#[async_trait]
impl Engine for MySql {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let mut connection = self.options.connect().await.map_err(classify)?;
        let setup = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET autocommit = 1; \
             SHOW VARIABLES WHERE value <> 'OFF' \
               AND variable_name IN ('read_only', 'tx_read_only', 'transaction_read_only'); \
             SELECT CAST(CONNECTION_ID() AS SIGNED), {EPOCH}, VERSION(), @@sql_mode, CAST(0 AS DECIMAL)"
        );
        let mut read_only = connection.fetch_all(AssertSqlSafe(setup)).await.map_err(classify)?;
        let row = read_only.pop();
        let row = row.ok_or_else(|| SqlError::Lost("the server sent no row".into()))?;
        let number = |index| row.try_get_unchecked::<i64, _>(index).map_err(classify);
        let text = |index| row.try_get_unchecked::<&str, _>(index).map_err(classify);
        if !read_only.is_empty() {
            return Err(SqlError::Down("the server is read-only".into()));
        }
        Ok(Box::new(MySqlSession {
            identity: Identity { id: number(0)?, epoch: number(1)? },
            mariadb: text(2)?.contains("MariaDB"),
            backslashes: !text(3)?.contains("NO_BACKSLASH_ESCAPES"),
            decimal: row.column(4).type_info().clone(),
            connection,
            tables: self.tables.clone(),
            xid: 0,
            opened_ahead: None,
            timeout: Duration::ZERO,
            has_insert_id: false,
            tainted: false,
        }))
    }
}

struct MySqlSession {
    connection: MySqlConnection,
    identity: Identity,
    mariadb: bool,
    backslashes: bool,
    /// The driver has no other way to name this type. A decimal sent as text would pass through a
    /// float in arithmetic.
    decimal: MySqlTypeInfo,
    tables: Arc<Tables>,
    xid: u128,
    /// When the last commit opened an empty transaction, to save the next job a round trip.
    opened_ahead: Option<Instant>,
    /// What the server's own time limits are set for.
    timeout: Duration,
    has_insert_id: bool,
    /// It may hold user variables or named locks, which outlive a transaction.
    tainted: bool,
}

impl MySqlSession {
    /// XA statements cannot be prepared, and several in one text save round trips.
    async fn send(&mut self, sql: String) -> Result<()> {
        self.connection.execute(AssertSqlSafe(sql)).await.map(drop).map_err(classify)
    }

    /// The statements that end the transaction, as they are sent.
    fn ending(&self, verb: &str, how: &str) -> String {
        format!("XA END '{0:x}'; XA {verb} '{0:x}' {how};", self.xid)
    }

    /// The statements that open one. The caller sends them, or drops the session.
    fn opening(&mut self, timeout: Duration) -> String {
        let mut sql = String::new();
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            sql += &self.time_limits(timeout);
        }
        if std::mem::take(&mut self.has_insert_id) {
            sql += "DO LAST_INSERT_ID(0);";
        }
        self.xid = rand::random();
        format!("{sql}XA START '{:x}'", self.xid)
    }

    fn time_limits(&self, timeout: Duration) -> String {
        let seconds = (timeout + GRACE).as_secs();
        if self.mariadb {
            format!("SET idle_transaction_timeout = {seconds}, max_statement_time = {seconds};")
        } else {
            format!("SET wait_timeout = {seconds}, max_execution_time = {seconds}000;")
        }
    }
}

#[async_trait]
impl Session for MySqlSession {
    fn dialect(&self) -> Dialect {
        Dialect::MySql { backslashes: self.backslashes }
    }

    fn identity(&self) -> Identity {
        self.identity
    }

    fn is_clean(&self) -> bool {
        !self.tainted
    }

    async fn begin(&mut self, timeout: Duration) -> Result<()> {
        let stale = match self.opened_ahead.take() {
            Some(at) if at.elapsed() < FRESH && self.timeout == timeout => return Ok(()),
            Some(_) => self.ending("ROLLBACK", ""),
            None => String::new(),
        };
        let sql = stale + &self.opening(timeout);
        self.send(sql).await
    }

    async fn run(&mut self, statement: &Statement, params: &[Value], keep: Keep) -> Result<Answer> {
        self.tainted |= statement.mentions(&["@", "GET_LOCK"]);
        self.has_insert_id |= statement.mentions(&["LAST_INSERT_ID"]);
        self.tables.check(&mut self.connection, statement).await?;

        // Prepared first, because the driver hangs on a wrong number of parameters.
        let text = statement.with_boolean_literals(params);
        let sql = AssertSqlSafe(&*text).into_sql_str();
        let prepared = match self.connection.prepare(sql).await.map_err(classify) {
            Err(error) if statement.is_trusted() && errors::is_unpreparable(&error) => {
                return self.send(text.into()).await.map(|()| Answer::default());
            }
            prepared => prepared?,
        };
        let arguments = values::encode(params, &self.decimal)?;
        let wanted = prepared.parameters().and_then(Either::right).unwrap_or(0);
        check_parameters(wanted, arguments.len())?;
        let query = prepared.query_with(arguments);

        let mut answer = Answer::default();
        let mut returned = 0;
        let mut results = self.connection.fetch_many(query);
        while let Some(result) = results.try_next().await.map_err(classify)? {
            match result {
                Either::Left(done) => {
                    // With RETURNING, MariaDB reports the rows and no count.
                    answer.rows_affected = done.rows_affected().max(returned);
                    answer.last_insert_id = Some(done.last_insert_id()).filter(|&id| id != 0);
                }
                Either::Right(row) => {
                    returned += 1;
                    answer.push(keep, || values::decode(&row, self.mariadb))?;
                    if returned == 1 {
                        answer.columns = row.columns().iter().map(|c| c.name().into()).collect();
                    }
                }
            }
        }
        if returned == 0 {
            answer.columns = prepared.columns().iter().map(|c| c.name().into()).collect();
        }
        self.has_insert_id |=
            answer.last_insert_id.is_some() || (returned > 0 && statement.inserts());
        Ok(answer)
    }

    async fn commit(&mut self) -> Result<()> {
        self.send(self.ending("COMMIT", "ONE PHASE")).await
    }

    async fn commit_for_next(&mut self) -> Result<()> {
        let sql = self.ending("COMMIT", "ONE PHASE") + &self.opening(self.timeout);
        self.send(sql).await?;
        self.opened_ahead = Some(Instant::now());
        Ok(())
    }

    async fn rollback(&mut self) -> Result<()> {
        // After a deadlock the branch has ended already, and only the rollback is accepted.
        if let Err(lost @ SqlError::Lost(_)) = self.send(format!("XA END '{:x}'", self.xid)).await {
            return Err(lost);
        }
        self.send(format!("XA ROLLBACK '{:x}'", self.xid)).await
    }

    async fn terminate(&mut self, other: Identity) -> Result<()> {
        if other.epoch != self.identity.epoch {
            return Ok(());
        }
        self.send(format!("KILL {}", other.id)).await
    }
}
