//! An attempt's one transaction: opened at its first statement, and ended only by the host.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{
    Database, KeepRows, QueryResult, Receipt, Value,
    error::{Result, SqlError},
    pool::Connection,
    receipts,
    session::{Session, with_timeout},
    statement::Statement,
};
use crate::model::{ErrorKind, Fault, HostError, Name};

pub struct Transaction {
    database: Option<Arc<Database>>,
    /// The job's queue, because the pool shares its connections fairly among queues.
    queue: Name,
    timeout: Duration,
    connection: Option<Connection>,
    /// A statement was sent and its answer was not read to the end.
    statement_in_flight: bool,
    /// The first failure since the last rollback.
    failure: Option<SqlError>,
    /// The last failure that was not the statement's own fault, even if it was rolled back.
    server_error: Option<SqlError>,
    connection_wait: Arc<ConnectionWait>,
}

/// The outcome of [`Transaction::commit`].
pub enum Commit {
    Done,
    /// Nothing was committed.
    Failed(SqlError),
    /// This attempt or an earlier one may have committed. Only settling can tell.
    InDoubt(SqlError),
}

impl Transaction {
    pub fn new(database: Option<Arc<Database>>, queue: Name, timeout: Duration) -> Self {
        let connection_wait = Arc::default();
        Self {
            database,
            queue,
            timeout,
            connection: None,
            statement_in_flight: false,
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
        std::mem::replace(self, Self::new(None, self.queue.clone(), Duration::ZERO))
    }

    /// The failure that keeps the transaction from committing.
    pub fn failure(&self) -> Option<&SqlError> {
        self.failure.as_ref()
    }

    /// Whether there is nothing to commit, and no failure that forbids success.
    pub fn is_unused(&self) -> bool {
        self.connection.is_none() && self.failure.is_none()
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
                closed.insert(
                    self.connection_wait.during(database.begin(&self.queue, self.timeout)).await?,
                )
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
        let statement = Statement::checked(sql, self.session().await?.dialect())?;
        params.iter().try_for_each(Value::check)?;

        self.statement_in_flight = true;
        let answer = self.session().await?.execute(&statement, params, keep).await;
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
        let Some((mut connection, database)) = self.connection.zip(self.database) else {
            return Commit::Done;
        };
        match with_timeout(receipts::write(&mut *connection.session, &database.tenant, &receipt))
            .await
        {
            Ok(true) if receipt.is_too_old() => {
                Commit::Failed(SqlError::Lost("the attempt outlived its receipts".into()))
            }
            Ok(true) => connection.commit().await.map_or_else(Commit::InDoubt, |()| Commit::Done),
            Ok(false) => {
                connection.rollback().await;
                Commit::InDoubt(SqlError::Lost("another attempt holds the receipt".into()))
            }
            // The staged effects exceed the server's size limit for one statement.
            Err(SqlError::Refused(error)) if error.kind == ErrorKind::Limit => {
                let message = format!("the job's staged effects do not fit its receipt: {error}");
                Commit::Failed(HostError { message, ..error }.into())
            }
            Err(SqlError::Refused(error) | SqlError::Suspect(error)) => {
                Commit::Failed(SqlError::Receipt(error))
            }
            Err(error) => {
                database.record_if_outage(&error);
                Commit::Failed(error)
            }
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
