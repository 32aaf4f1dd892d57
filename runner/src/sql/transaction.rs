//! An attempt's one transaction: opened when it is first needed, and ended only by the host.
//!
//! Under READ COMMITTED, a plain read sees the same inside a transaction that has not written as outside
//! it. So where a queue's jobs usually only read, such reads run by themselves until a statement needs
//! the transaction, and hold no connection in between.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{
    Database, KeepRows, QueryResult, Receipt, Value,
    commit::{self, Commit},
    error::{Result, SqlError},
    pool::{Connection, Purpose},
    session::Session,
    statement::Statement,
};
use crate::{
    gate::Gate,
    model::{ErrorKind, Fault, HostError, Name},
};

pub struct Transaction {
    database: Option<Arc<Database>>,
    /// The job's queue, because the pool shares its connections fairly among queues.
    queue: Name,
    timeout: Duration,
    /// Passed before any statement but a plain read. A rollback does not give back a sequence's numbers.
    gate: Gate,
    connection: Option<Connection>,
    /// A statement was sent and its answer was not read to the end.
    statement_in_flight: bool,
    /// Every statement so far has been a plain read.
    only_reads: bool,
    /// A statement has run outside the transaction.
    has_read: bool,
    /// The first failure since the last rollback.
    failure: Option<SqlError>,
    /// The last failure that was not the statement's own fault, even if it was rolled back.
    server_error: Option<SqlError>,
    connection_wait: Arc<ConnectionWait>,
}

impl Transaction {
    pub fn new(
        database: Option<Arc<Database>>,
        queue: Name,
        timeout: Duration,
        gate: Gate,
    ) -> Self {
        let connection_wait = Arc::default();
        Self {
            database,
            queue,
            timeout,
            gate,
            connection: None,
            statement_in_flight: false,
            only_reads: true,
            has_read: false,
            failure: None,
            server_error: None,
            connection_wait,
        }
    }

    pub fn connection_wait(&self) -> Arc<ConnectionWait> {
        self.connection_wait.clone()
    }

    /// Moves the transaction out, and leaves in its place one that can run nothing.
    pub fn take(&mut self) -> Self {
        std::mem::replace(
            self,
            Self::new(None, self.queue.clone(), Duration::ZERO, Gate::default()),
        )
    }

    /// The failure that keeps the transaction from committing.
    pub fn failure(&self) -> Option<&SqlError> {
        self.failure.as_ref()
    }

    /// Whether there is nothing to commit, and no failure that forbids success.
    pub fn is_unused(&self) -> bool {
        self.connection.is_none() && self.failure.is_none() && !self.has_read
    }

    /// Rolls back after a failed attempt, and returns the faults that may be the database's.
    pub async fn abandon(mut self) -> Vec<Fault> {
        let refusal = self.failure.clone().filter(SqlError::is_refusal);
        // Stopping a statement takes a new connection, which fails if the server is gone.
        let unreachable = self.rollback().await.err();
        let unreachable =
            unreachable.filter(|it| matches!(it, SqlError::Lost(_) | SqlError::Down(_)));
        [unreachable, self.server_error, refusal]
            .iter()
            .flatten()
            .filter_map(SqlError::fault)
            .collect()
    }

    /// Runs a handler's statement. After a failure nothing more runs, and nothing can commit,
    /// until [`Self::rollback`]: engines differ in how much of a transaction an error undoes.
    pub async fn run(
        &mut self,
        sql: &str,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        if let Some(failure) = &self.failure {
            let earlier = HostError::from(failure.clone());
            let message = format!("an earlier statement failed, so call rollback first: {earlier}");
            return Err(HostError { message, ..earlier }.into());
        }
        self.try_run(sql, params, keep).await.inspect_err(|error| self.record_failure(error))
    }

    /// Records an error that forbids a commit. [`Self::run`] does this for its own errors.
    pub fn record_failure(&mut self, error: &SqlError) {
        self.database.iter().for_each(|database| database.record_if_outage(error));
        self.failure = Some(error.clone());
        if !error.is_refusal() {
            self.server_error = Some(error.clone());
        }
    }

    /// Returns the session, first taking a connection and opening the transaction if need be.
    pub(super) async fn session(&mut self) -> Result<&mut (dyn Session + 'static)> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            closed => {
                let database = self.database.as_ref().ok_or_else(|| {
                    HostError::denied("this tenant has no database: set `database` in duly.toml")
                })?;
                let begin = database.begin(&self.queue, Purpose::Transaction, self.timeout);
                closed.insert(self.connection_wait.during(begin).await?)
            }
        };
        Ok(&mut *connection.session)
    }

    async fn try_run(
        &mut self,
        sql: &str,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        if let Some(result) = self.try_plain_read(sql, params, keep).await? {
            return Ok(result);
        }
        let statement = Statement::checked(sql, self.session().await?.dialect())?;
        if self.only_reads && !statement.is_plain_read() {
            self.gate.pass().await;
            self.note_writer();
            // The last read ran on some other connection. The job runs again, all on one.
            if self.has_read && statement.mentions(&["FOUND_ROWS"]) {
                let error =
                    HostError::new(ErrorKind::Transient, "FOUND_ROWS() needs a transaction");
                return Err(SqlError::Conflict(error));
            }
        }
        self.execute(&statement, params, keep).await
    }

    /// Runs the statement outside the transaction, if it can. One that fails there has changed nothing,
    /// so the caller runs it again: it may write through a view, or its connection may have been stale.
    async fn try_plain_read(
        &mut self,
        sql: &str,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<Option<QueryResult>> {
        let Some(database) =
            self.database.clone().filter(|_| self.only_reads && self.connection.is_none())
        else {
            return Ok(None);
        };
        let dialect =
            database.dialect_for_reads().filter(|_| database.readers(&self.queue).are_expected());
        let statement = dialect.and_then(|dialect| Statement::checked(sql, dialect).ok());
        let Some(statement) = statement.filter(Statement::is_plain_read) else { return Ok(None) };

        let begin = database.begin(&self.queue, Purpose::Read, self.timeout);
        let connection = self.connection.insert(self.connection_wait.during(begin).await?);
        let result = match Some(connection.session.dialect()) == dialect {
            true => self.execute(&statement, params, keep).await.ok(),
            false => None,
        };
        match (self.connection.take(), &result) {
            (Some(connection), Some(_)) => connection.return_to_pool(),
            (Some(connection), None) if std::mem::take(&mut self.statement_in_flight) => {
                let _ = connection.abort().await;
            }
            _ => {}
        }
        self.has_read = true;
        if result.is_none() {
            self.gate.pass().await;
            self.note_writer();
        }
        Ok(result)
    }

    fn note_writer(&mut self) {
        self.only_reads = false;
        self.database.iter().for_each(|database| database.readers(&self.queue).count_writer());
    }

    async fn execute(
        &mut self,
        statement: &Statement<'_>,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        params.iter().try_for_each(Value::check)?;
        self.statement_in_flight = true;
        let answer = self.session().await?.execute(statement, params, keep).await;
        // At a limit on rows or bytes, the rest of the answer is left unread.
        self.statement_in_flight =
            matches!(&answer, Err(SqlError::Refused(e)) if e.kind == ErrorKind::Limit);
        answer
    }

    /// Undoes all statements so far, and stops one that is still running. Fails only if that takes
    /// a new connection and the server cannot be reached.
    pub async fn rollback(&mut self) -> Result<()> {
        let failure = self.failure.take();
        let statement_in_flight = std::mem::take(&mut self.statement_in_flight);
        match (self.connection.take(), failure) {
            (Some(connection), _) if statement_in_flight => return connection.abort().await,
            (None, _) | (_, Some(SqlError::Lost(_) | SqlError::Down(_))) => {}
            (Some(connection), _) => connection.rollback().await,
        }
        Ok(())
    }

    /// Commits, with the receipt as the last statement.
    pub async fn commit(mut self, receipt: Receipt<'_>) -> Commit {
        if let Some(failure) = self.failure.clone() {
            let _ = self.rollback().await;
            return Commit::Failed(failure);
        }
        let Some(database) = &self.database else { return Commit::Done };
        if self.only_reads {
            database.readers(&self.queue).count_reader();
        }
        match self.connection {
            Some(connection) => commit::with_receipt(connection, database, &receipt).await,
            None if self.has_read => commit::after_reads(database, &receipt, self.timeout).await,
            None => Commit::Done,
        }
    }
}

/// Time that an attempt has spent waiting for a connection. The handler is not the cause, so this
/// does not count against its timeout.
#[derive(Default)]
pub struct ConnectionWait(Mutex<(Duration, Option<Instant>)>);

impl ConnectionWait {
    pub fn total(&self) -> Duration {
        let (ended, since) = *self.0.lock().unwrap();
        ended + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// How long the present wait has lasted.
    pub fn current(&self) -> Duration {
        self.0.lock().unwrap().1.map_or(Duration::ZERO, |since| since.elapsed())
    }

    async fn during<T>(&self, wait: impl Future<Output = T>) -> T {
        self.0.lock().unwrap().1 = Some(Instant::now());
        let output = wait.await;
        let total = self.total();
        *self.0.lock().unwrap() = (total, None);
        output
    }
}
