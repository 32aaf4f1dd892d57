//! The traits that each SQL engine implements.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::oneshot;

use super::{
    KeepRows, QueryResult, Value,
    error::{Result, SqlError},
    lexer::Dialect,
    statement::Statement,
};
use crate::model::HostError;

/// How long past an attempt's timeout the server itself ends a statement or an idle transaction.
/// The runner normally gets there first; this is for a runner that has frozen.
pub const GRACE: Duration = Duration::from_secs(2);

/// How long a step of the runner's own may take before the connection counts as lost.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn with_timeout<T>(step: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| SqlError::Lost(format!("no answer in {STEP_TIMEOUT:?}"));
    tokio::time::timeout(STEP_TIMEOUT, step).await.map_err(silent)?
}

#[async_trait]
pub trait Engine: Send + Sync {
    async fn connect(&self) -> Result<Box<dyn Session>>;

    /// Connects without creating a database file, for `duly doctor`.
    async fn connect_without_creating(&self) -> Result<Box<dyn Session>> {
        self.connect().await
    }
}

/// How an INSERT and a COMMIT went that were sent together.
pub enum Pipelined {
    Committed,
    /// The transaction stays open for the next job. This tells how its commit goes.
    Shared(oneshot::Receiver<Result<()>>),
    /// The server refused the INSERT, and so did not commit.
    InsertRefused(SqlError),
    /// The transaction may or may not have committed.
    Unknown(SqlError),
}

/// One connection. If a call is dropped midway, the session must be dropped too.
#[async_trait]
pub trait Session: Send {
    fn dialect(&self) -> Dialect;

    /// The name of the receipts table, in a form that no statement can redirect.
    fn receipts_table(&self) -> &str {
        "duly_receipts"
    }

    /// Whether a pooler, such as PgBouncer, stands between the session and the server.
    fn is_pooled(&self) -> bool {
        false
    }

    /// Whether the session can be reused: no variable, setting or lock of the last job remains on it.
    fn is_clean(&self) -> bool {
        true
    }

    /// Opens a READ COMMITTED transaction, which the server ends by itself after `timeout`.
    async fn begin(&mut self, timeout: Duration) -> Result<()>;
    /// Like [`Self::begin`], for a job that has waited for a connection since that time.
    async fn begin_for_waiter(&mut self, timeout: Duration, _since: Instant) -> Result<()> {
        self.begin(timeout).await
    }
    /// Prepares for one statement outside any job's transaction. The server refuses it if it writes,
    /// and ends it after `timeout`.
    async fn begin_read(&mut self, timeout: Duration) -> Result<()>;
    /// Whether [`Self::begin_read`] was the last to be called, and so costs no round trip now.
    fn is_reading(&self) -> bool {
        false
    }
    /// Runs a statement. The caller has checked the number of parameters.
    async fn run(
        &mut self,
        statement: &Statement,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult>;
    /// Drops prepared statements that would not notice a change of the schema by themselves.
    async fn forget_statements(&mut self) -> Result<()> {
        Ok(())
    }
    async fn commit(&mut self) -> Result<()>;
    /// Commits, knowing that [`Self::begin`] is about to be called again.
    async fn commit_for_next(&mut self) -> Result<()> {
        self.commit().await
    }
    /// Sends one of the host's own INSERTs and the COMMIT in one round trip. `None` if the engine
    /// cannot, and has sent nothing. `for_next` is as in [`Self::commit_for_next`].
    async fn insert_and_commit(
        &mut self,
        _insert: &str,
        _row: &[Value],
        _for_next: bool,
    ) -> Option<Pipelined> {
        None
    }
    async fn rollback(&mut self) -> Result<()>;
    /// Ends the session and its statement, which closing the socket would leave running.
    async fn abort(self: Box<Self>) -> Result<()>;
}

impl dyn Session {
    /// Runs one of the host's own statements.
    pub async fn run_trusted(&mut self, sql: &str, params: &[Value]) -> Result<QueryResult> {
        self.execute(&Statement::trusted(sql, self.dialect())?, params, KeepRows::FOR_HOST).await
    }

    /// Runs one of the host's own statements, and returns the cells of all its rows as text.
    pub async fn query_strings(&mut self, sql: &str) -> Result<Vec<String>> {
        let text = |value| match value {
            Value::Text(text) | Value::Decimal(text) => text,
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
            other => serde_json::Value::from(&other).to_string(),
        };
        Ok(self.run_trusted(sql, &[]).await?.rows.into_iter().flatten().map(text).collect())
    }

    /// Checks the number of parameters and runs a statement. A read affects 0 rows on every engine.
    pub async fn execute(
        &mut self,
        statement: &Statement<'_>,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        check_parameters(statement.parameters, params.len())?;
        let mut answer = self.run(statement, params, keep).await?;
        if !statement.writes() {
            answer.rows_affected = 0;
        }
        Ok(answer)
    }
}

pub fn check_parameters(wanted: usize, given: usize) -> Result<(), HostError> {
    if wanted == given {
        return Ok(());
    }
    Err(HostError::invalid(format!("the statement has {wanted} parameters but got {given}")))
}
