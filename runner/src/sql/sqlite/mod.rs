//! SQLite, which runs inside the runner's own process. Its calls block, so each connection has a thread.

mod guard;
mod query;
mod url;
mod writer;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::oneshot;

pub(super) use self::url::Address;
use self::{query::Query, writer::Writer};
use super::{
    KeepRows, QueryResult, Value,
    error::{Result, SqlError},
    lexer::Dialect,
    session::{Engine, Pipelined, Session},
    statement::Statement,
};

const CACHED_STATEMENTS: usize = 100;
/// How many of SQLite's instructions run between two looks at whether the session has been dropped.
const STEPS_BETWEEN_CHECKS: i32 = 1000;

pub struct Sqlite(Address);

impl Sqlite {
    pub fn new(url: &str) -> anyhow::Result<Self> {
        Address::parse(url).map(Self)
    }
}

#[async_trait]
impl Engine for Sqlite {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let (address, closed) = (self.0.clone(), Arc::<AtomicBool>::default());
        let ((calls, received), (opened, is_open)) = (mpsc::channel(), oneshot::channel());
        let session = SqliteSession { calls, closed: closed.clone(), is_shared: false };
        thread::Builder::new().name("sqlite".into()).spawn(move || {
            match open(&address, closed) {
                Ok(writer) => {
                    let _ = opened.send(Ok(()));
                    serve(writer, &received);
                }
                Err(error) => _ = opened.send(Err(error)),
            }
        })?;
        is_open.await.map_err(|_| thread_ended())??;
        Ok(Box::new(session))
    }

    /// If the file does not exist yet, checks that its folder is writable and connects to memory
    /// instead.
    async fn connect_without_creating(&self) -> Result<Box<dyn Session>> {
        let file = std::path::absolute(&self.0.file)?;
        let Some(folder) = file.parent().filter(|_| !file.exists()) else {
            return self.connect().await;
        };
        tempfile::tempfile_in(folder).map_err(|error| {
            SqlError::misconfigured(format!("cannot make a file in {}: {error}", folder.display()))
        })?;
        Self(Address::in_memory()).connect().await
    }
}

type Call = Box<dyn FnOnce(&mut Writer) + Send>;

fn open(address: &Address, closed: Arc<AtomicBool>) -> Result<Writer> {
    let mut connection = address.open()?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    let is_dropped = move || closed.load(Relaxed);
    connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(is_dropped))?;
    guard::install(&mut connection)?;
    Ok(Writer::new(connection))
}

fn serve(mut writer: Writer, calls: &mpsc::Receiver<Call>) {
    loop {
        match calls.recv_timeout(writer.patience()) {
            Ok(call) => call(&mut writer),
            Err(RecvTimeoutError::Timeout) => writer.stop_waiting(),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    // Jobs that have finished are still to be committed, and nothing may interrupt that.
    let _ = writer.connection.progress_handler(0, None::<fn() -> bool>);
    let _ = writer.rollback();
}

fn thread_ended() -> SqlError {
    SqlError::Lost("the connection's thread has ended".into())
}

struct SqliteSession {
    calls: mpsc::Sender<Call>,
    /// Set on drop, to interrupt the statement that is running.
    closed: Arc<AtomicBool>,
    /// The last job has left the transaction open for the next.
    is_shared: bool,
}

impl SqliteSession {
    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let _ = self.calls.send(Box::new(|writer| _ = sender.send(call(writer))));
        answer.await.map_err(|_| thread_ended())?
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
        if std::mem::take(&mut self.is_shared) { Ok(()) } else { self.call(Writer::begin).await }
    }

    /// SQLite has no function that writes, so a plain read needs no guard. It must only not see what
    /// is still to be committed.
    async fn begin_read(&mut self, _timeout: Duration) -> Result<()> {
        if std::mem::take(&mut self.is_shared) { self.call(Writer::rollback).await } else { Ok(()) }
    }

    async fn run(
        &mut self,
        statement: &Statement,
        params: &[Value],
        keep: KeepRows,
    ) -> Result<QueryResult> {
        let query = Query::new(statement, params, keep);
        self.call(move |writer| writer.run(&query)).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.call(Writer::commit).await
    }

    async fn insert_and_commit(
        &mut self,
        insert: &str,
        row: &[Value],
        for_next: bool,
    ) -> Option<Pipelined> {
        let insert = Statement::trusted(insert, Dialect::Sqlite).ok()?;
        let receipt = Query::new(&insert, row, KeepRows::Nothing);
        let ended = self.call(move |writer| Ok(writer.finish(&receipt, for_next))).await;
        self.is_shared = matches!(ended, Ok(Pipelined::Shared(_)));
        Some(ended.unwrap_or_else(Pipelined::Unknown))
    }

    async fn rollback(&mut self) -> Result<()> {
        self.call(Writer::rollback).await
    }

    /// Dropping the session is enough, because that interrupts its statement.
    async fn abort(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
