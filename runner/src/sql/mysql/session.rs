//! One connection to MySQL or MariaDB.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, Column, ConnectOptions, Connection, Either, Executor,
    MySqlConnection, Row, SqlSafeStr, Statement as _, mysql::MySqlTypeInfo,
};
use tokio::time::sleep;

use super::{
    MySql,
    demarcation::Demarcation,
    errors::{self, classify},
    values,
};
use crate::{
    model::{ErrorKind, HostError},
    sql::{
        KeepRows, QueryResult, Value,
        error::{Result, SqlError},
        lexer::Dialect,
        session::{GRACE, Pipelined, Session, check_parameters},
        statement::Statement,
    },
};

/// Sets up a session. It returns a row for each read-only or Galera switch that is on, and then one
/// row about the server. The top bits of `UUID_SHORT()` are the server's start time.
const SET_UP: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET autocommit = 1; \
     SHOW VARIABLES WHERE value <> 'OFF' AND variable_name IN \
       ('read_only', 'tx_read_only', 'transaction_read_only', 'innodb_read_only', 'wsrep_on'); \
     SELECT CAST(CONNECTION_ID() AS SIGNED), CAST(UUID_SHORT() >> 24 AS SIGNED), VERSION(), \
       @@sql_mode, CAST(0 AS DECIMAL), CAST(@@max_allowed_packet AS SIGNED)";
/// Makes a Galera transaction see everything that any node committed before it began.
const READ_OTHER_NODES_WRITES: &str = "SET wsrep_sync_wait = @@wsrep_sync_wait | 1";

/// How long a transaction that was opened in advance stays fit for a job.
const FRESH: Duration = Duration::from_millis(100);
/// How long a statement retries while the server is at `max_prepared_stmt_count`, before that
/// counts as an outage.
const AWAIT_STATEMENT: Duration = Duration::from_secs(1);

pub(super) struct MySqlSession {
    connection: MySqlConnection,
    engine: MySql,
    /// The connection id, for `KILL`. A restarted server may reuse it, which `server_start` detects.
    id: i64,
    server_start: i64,
    mariadb: bool,
    backslashes: bool,
    /// The DECIMAL type, taken from a result because sqlx has no other way to name it. A decimal
    /// sent as text would pass through a float in arithmetic.
    decimal: MySqlTypeInfo,
    max_packet: usize,
    demarcation: Demarcation,
    /// When the last commit opened an empty transaction, to save the next job a round trip.
    opened_ahead: Option<Instant>,
    /// The attempt timeout that the session's server-side time limits are currently set for.
    timeout: Duration,
    /// The session is read-only, for statements outside a transaction.
    is_reading: bool,
    has_insert_id: bool,
    /// The session may hold user variables or named locks, which outlive a transaction, so it is
    /// not reused.
    tainted: bool,
}

impl MySqlSession {
    pub async fn open(engine: MySql) -> Result<Self> {
        let mut connection = engine.0.options.connect().await.map_err(classify)?;
        let mut switches = connection.fetch_all(SET_UP).await.map_err(classify)?;
        let row = switches.pop().ok_or_else(|| SqlError::Lost("the server sent no row".into()))?;
        let number = |index| row.try_get_unchecked::<i64, _>(index).map_err(classify);
        let text = |index| row.try_get_unchecked::<&str, _>(index).map_err(classify);
        let mut demarcation = Demarcation::Xa(0);
        for switch in switches {
            match switch.try_get_unchecked(0).map_err(classify)? {
                "wsrep_on" => {
                    connection.execute(READ_OTHER_NODES_WRITES).await.map_err(classify)?;
                    demarcation = Demarcation::Galera(0);
                }
                name => {
                    return Err(SqlError::misconfigured(format!(
                        "the server is read-only ({name})"
                    )));
                }
            }
        }
        Ok(Self {
            id: number(0)?,
            server_start: number(1)?,
            mariadb: text(2)?.contains("MariaDB"),
            backslashes: !text(3)?.contains("NO_BACKSLASH_ESCAPES"),
            decimal: row.column(4).type_info().clone(),
            max_packet: number(5)? as usize,
            connection,
            engine,
            demarcation,
            opened_ahead: None,
            timeout: Duration::ZERO,
            is_reading: false,
            has_insert_id: false,
            tainted: false,
        })
    }

    /// Sends SQL unprepared: XA statements cannot be prepared, and several in one text save round trips.
    async fn send(&mut self, sql: String) -> Result<()> {
        self.connection.execute(AssertSqlSafe(sql)).await.map(drop).map_err(classify)
    }

    /// The statements that open a transaction. The caller sends them, or drops the session.
    fn opening(&mut self, timeout: Duration) -> String {
        let mut sql = self.time_limits(timeout);
        if std::mem::take(&mut self.is_reading) {
            sql += "SET SESSION TRANSACTION READ WRITE;";
        }
        if std::mem::take(&mut self.has_insert_id) {
            sql += "DO LAST_INSERT_ID(0);";
        }
        self.demarcation = self.demarcation.renewed();
        sql + &self.demarcation.begin()
    }

    /// The statements that commit, and that open the next transaction if a job is waiting for one.
    fn committing(&mut self, for_next: bool) -> String {
        let commit = self.demarcation.commit();
        // Galera catches up with the other nodes when a transaction begins, so one that was opened
        // in advance could miss their latest writes.
        if !for_next || matches!(self.demarcation, Demarcation::Galera(_)) {
            return commit;
        }
        self.opened_ahead = Some(Instant::now());
        commit + &self.opening(self.timeout)
    }

    /// A commit can take long, so the age of a transaction that it opened counts from its end.
    fn restart_freshness(&mut self) {
        self.opened_ahead = self.opened_ahead.map(|_| Instant::now());
    }

    /// The statement that sets the server's time limits, unless they are set already.
    fn time_limits(&mut self, timeout: Duration) -> String {
        let seconds = (timeout + GRACE).as_secs();
        if std::mem::replace(&mut self.timeout, timeout) == timeout {
            String::new()
        } else if self.mariadb {
            format!("SET idle_transaction_timeout = {seconds}, max_statement_time = {seconds};")
        } else {
            format!("SET wait_timeout = {seconds}, max_execution_time = {seconds}000;")
        }
    }

    /// Refuses a statement over `max_allowed_packet`, which the server would answer by closing the
    /// connection. The text and the parameters each travel in a packet of their own.
    fn check_size(&self, text: &str, params: &[Value]) -> Result<(), HostError> {
        const HEADER: usize = 16;
        let size = HEADER + text.len().max(params.iter().map(values::size).sum());
        if size < self.max_packet {
            return Ok(());
        }
        let message = format!(
            "the statement takes {size} bytes, over the database's `max_allowed_packet` of {}",
            self.max_packet
        );
        Err(HostError::new(ErrorKind::Limit, message).with_code("1153"))
    }

    async fn fetch(
        &mut self,
        statement: &Statement<'_>,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        self.engine.0.tables.check(&mut self.connection, statement).await?;

        // Prepared first, because the driver hangs on a wrong number of parameters.
        let text = statement.with_boolean_literals(params);
        self.check_size(&text, params)?;
        let sql = AssertSqlSafe(&*text).into_sql_str();
        let prepared = match self.connection.prepare(sql).await.map_err(classify) {
            Err(error) if statement.is_trusted() && errors::is_unpreparable(&error) => {
                return self.send(text.into()).await.map(|()| QueryResult::default());
            }
            prepared => prepared?,
        };
        let arguments = values::encode(params, &self.decimal)?;
        let wanted = prepared.parameters().and_then(Either::right).unwrap_or(0);
        check_parameters(wanted, arguments.len())?;
        let query = prepared.query_with(arguments);

        let mut answer = QueryResult::default();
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
}

#[async_trait]
impl Session for MySqlSession {
    fn dialect(&self) -> Dialect {
        Dialect::MySql { backslashes: self.backslashes }
    }

    fn is_clean(&self) -> bool {
        !self.tainted
    }

    async fn begin(&mut self, timeout: Duration) -> Result<()> {
        let stale = match self.opened_ahead.take() {
            Some(at) if at.elapsed() < FRESH && self.timeout == timeout => return Ok(()),
            Some(_) => self.demarcation.rollback().concat(),
            None => String::new(),
        };
        let sql = stale + &self.opening(timeout);
        self.send(sql).await
    }

    async fn begin_read(&mut self, timeout: Duration) -> Result<()> {
        let mut sql = self
            .opened_ahead
            .take()
            .map_or(String::new(), |_| self.demarcation.rollback().concat());
        sql += &self.time_limits(timeout);
        if !std::mem::replace(&mut self.is_reading, true) {
            sql += "SET SESSION TRANSACTION READ ONLY;";
        }
        if sql.is_empty() { Ok(()) } else { self.send(sql).await }
    }

    fn is_reading(&self) -> bool {
        self.is_reading
    }

    async fn run(
        &mut self,
        statement: &Statement,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        self.tainted |= statement.mentions(&["@", "GET_LOCK"]);
        self.has_insert_id |= statement.mentions(&["LAST_INSERT_ID"]);
        let mut first_refusal = None;
        loop {
            let answer = self.fetch(statement, params, keep).await;
            // Only preparing fails in this way, so nothing has run.
            let is_refused = answer.as_ref().is_err_and(errors::is_out_of_statements);
            let at_prepared_limit = &self.engine.0.at_prepared_limit;
            if is_refused && !at_prepared_limit.swap(true, Relaxed) {
                tracing::warn!(
                    "the database is at `max_prepared_stmt_count`; none is kept any more"
                );
            }
            if at_prepared_limit.load(Relaxed) && (is_refused || answer.is_ok()) {
                self.connection.clear_cached_statements().await.map_err(classify)?;
            }
            if !is_refused
                || first_refusal.get_or_insert_with(Instant::now).elapsed() > AWAIT_STATEMENT
            {
                return answer;
            }
            sleep(AWAIT_STATEMENT / 100).await;
        }
    }

    async fn commit(&mut self) -> Result<()> {
        let sql = self.committing(false);
        self.send(sql).await
    }

    async fn commit_for_next(&mut self) -> Result<()> {
        let sql = self.committing(true);
        self.send(sql).await?;
        self.restart_freshness();
        Ok(())
    }

    /// A prepared statement cannot travel with others, so the row is written out. The server runs no
    /// statement after one that fails.
    async fn insert_and_commit(
        &mut self,
        insert: &str,
        row: &[Value],
        for_next: bool,
    ) -> Option<Pipelined> {
        const COMMIT_BYTES: usize = 512;
        let insert = values::with_literals(insert, row)?;
        if insert.len() + COMMIT_BYTES > self.max_packet {
            return None;
        }
        let (demarcation, sql) =
            (self.demarcation, format!("{insert};{}", self.committing(for_next)));
        let mut results = self.connection.execute_many(AssertSqlSafe(sql));
        let inserted = results.try_next().await.map_err(classify);
        let committed = match inserted {
            Ok(_) => results.try_for_each(async |_| Ok(())).await.map_err(classify),
            Err(lost @ SqlError::Lost(_)) => return Some(Pipelined::Unknown(lost)),
            Err(refused) => {
                drop(results);
                // What was meant for the next transaction has not run, so the session is not reused.
                (self.demarcation, self.tainted) = (demarcation, true);
                return Some(Pipelined::InsertRefused(refused));
            }
        };
        self.restart_freshness();
        Some(committed.map_or_else(Pipelined::Unknown, |()| Pipelined::Committed))
    }

    async fn rollback(&mut self) -> Result<()> {
        let [first, second] = self.demarcation.rollback();
        if let Err(lost @ SqlError::Lost(_)) = self.send(first).await {
            return Err(lost);
        }
        self.send(second).await
    }

    async fn abort(self: Box<Self>) -> Result<()> {
        let Self { connection, engine, id, server_start, .. } = *self;
        drop(connection);
        let mut other = Self::open(engine).await?;
        match other.server_start == server_start {
            true => other.send(format!("KILL {id}")).await,
            false => Ok(()),
        }
    }
}
