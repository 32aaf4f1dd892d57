//! One connection's transactions, of which several jobs can share one.
//!
//! SQLite has one writer, and a commit waits for the disk. So while jobs queue for the connection, a
//! job that has finished leaves its writes and its receipt in the open transaction, and waits for a
//! later job to commit them. Each job works inside a savepoint, so a failure undoes only its own part.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ffi};
use tokio::sync::oneshot;

use super::query::{self, Query};
use crate::{
    model::{ErrorKind, HostError},
    sql::{
        QueryResult,
        error::{Result, SqlError},
        session::Pipelined,
    },
};

/// A transaction that is older takes no further job. So a slow job never waits for another.
const SHARE_WITHIN: Duration = Duration::from_millis(5);
/// How long finished jobs wait for the next one's first statement.
const AWAIT_NEXT_JOB: Duration = Duration::from_millis(1);

pub(super) struct Writer {
    pub connection: Connection,
    job: Job,
    began: Instant,
    /// The jobs that have finished in the open transaction.
    finished: Vec<oneshot::Sender<Result<()>>>,
    /// Its name is random, so that no handler can roll back to it or release it.
    savepoint: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Job {
    /// Statements run by themselves.
    None,
    /// A job has been promised the transaction, and has not used it yet.
    Expected,
    Working,
}

impl Writer {
    pub fn new(connection: Connection) -> Self {
        let savepoint = format!("SAVEPOINT duly_{:x}", rand::random::<u128>());
        Self { connection, job: Job::None, began: Instant::now(), finished: Vec::new(), savepoint }
    }

    pub fn begin(&mut self) -> Result<()> {
        if self.connection.is_autocommit() {
            // A deferred transaction that reads first can fail to get the write lock, however long it waits.
            self.execute("BEGIN IMMEDIATE")?;
            self.began = Instant::now();
        }
        query::forget_insert_id(&self.connection);
        self.execute(&self.savepoint)?;
        self.job = Job::Working;
        Ok(())
    }

    pub fn run(&mut self, query: &Query) -> Result<QueryResult> {
        if self.job == Job::Expected {
            self.begin()?;
        }
        query.run(&self.connection)
    }

    /// Ends a job with its receipt. `for_next` says that another job is waiting for the connection.
    pub fn finish(&mut self, receipt: &Query, for_next: bool) -> Pipelined {
        if let Err(error) = self.run(receipt) {
            return Pipelined::InsertRefused(error);
        }
        if for_next
            && self.began.elapsed() < SHARE_WITHIN
            && !self.breaks_a_deferred_key()
            && self.execute(&format!("RELEASE {}", self.savepoint)).is_ok()
        {
            let (sender, committed) = oneshot::channel();
            self.finished.push(sender);
            self.job = Job::Expected;
            return Pipelined::Shared(committed);
        }
        self.commit().map_or_else(Pipelined::Unknown, |()| Pipelined::Committed)
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.job == Job::Expected {
            self.begin()?;
        }
        let committed = self.execute("COMMIT");
        match committed {
            Ok(()) => self.conclude(Ok(())),
            // After a deferred foreign key has failed, the transaction is still open for the others.
            Err(_) => _ = self.rollback(),
        }
        committed
    }

    /// Undoes the present job's part. The earlier jobs' are committed first, because its failure may rest
    /// on what it has read of them.
    pub fn rollback(&mut self) -> Result<()> {
        let keep_finished = || match self.job {
            // Some errors, and an interrupted write, roll the whole transaction back.
            _ if self.connection.is_autocommit() => Err(SqlError::Conflict(HostError::new(
                ErrorKind::Transient,
                "another job's failure undid the transaction that they shared",
            ))),
            Job::Working => self
                .execute(&format!("ROLLBACK TO {}", self.savepoint))
                .and_then(|()| self.execute("COMMIT")),
            Job::Expected | Job::None => self.execute("COMMIT"),
        };
        let outcome = if self.finished.is_empty() { Ok(()) } else { keep_finished() };
        self.conclude(outcome);
        if self.connection.is_autocommit() { Ok(()) } else { self.execute("ROLLBACK") }
    }

    /// How long the connection may stay unused before [`Self::stop_waiting`].
    pub fn patience(&self) -> Duration {
        let is_waiting = self.job == Job::Expected && !self.finished.is_empty();
        if is_waiting { AWAIT_NEXT_JOB } else { Duration::MAX }
    }

    /// Commits the finished jobs. If the expected one comes after all, it gets a new transaction.
    pub fn stop_waiting(&mut self) {
        let _ = self.rollback();
        self.job = Job::Expected;
    }

    fn conclude(&mut self, outcome: Result<()>) {
        self.job = Job::None;
        self.finished.drain(..).for_each(|job| _ = job.send(outcome.clone()));
    }

    /// Such a job would fail the commit for every job that shares it.
    fn breaks_a_deferred_key(&self) -> bool {
        let (status, mut broken, mut highest) = (ffi::SQLITE_DBSTATUS_DEFERRED_FKS, 0, 0);
        // SAFETY: the handle is open, and the pointers outlive the call.
        unsafe {
            ffi::sqlite3_db_status(self.connection.handle(), status, &mut broken, &mut highest, 0)
        };
        broken != 0
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.connection.prepare_cached(sql)?.raw_execute()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::{KeepRows, lexer::Dialect, sqlite::Address, statement::Statement};

    fn query(sql: &str) -> Query {
        Query::new(&Statement::trusted(sql, Dialect::Sqlite).unwrap(), &[], KeepRows::Nothing)
    }

    /// A writer in which job 1 has finished, and another connection's view of the table.
    fn after_one_job() -> (Writer, oneshot::Receiver<Result<()>>, impl Fn() -> String) {
        let folder = tempfile::tempdir().unwrap();
        let address = Address::parse(&format!("sqlite://{}/db", folder.path().display())).unwrap();
        let (other, mut writer) = (address.open().unwrap(), Writer::new(address.open().unwrap()));
        let table = "CREATE TABLE t (id INTEGER PRIMARY KEY, \
                     parent REFERENCES t DEFERRABLE INITIALLY DEFERRED)";
        other.execute_batch(table).unwrap();
        writer.begin().unwrap();
        writer.began += Duration::from_secs(3600);
        let Pipelined::Shared(first) = writer.finish(&query("INSERT INTO t (id) VALUES (1)"), true)
        else {
            panic!("the job did not wait for the next");
        };
        let committed = move || {
            let (_kept, ids) = (&folder, "SELECT coalesce(group_concat(id), '') FROM t");
            other.query_row(ids, [], |row| row.get(0)).unwrap()
        };
        (writer, first, committed)
    }

    #[test]
    fn the_last_job_commits_for_all_and_none_hears_of_it_before() {
        let (mut writer, mut first, committed) = after_one_job();
        assert!(first.is_empty() && committed().is_empty());

        let last = writer.finish(&query("INSERT INTO t (id) VALUES (2)"), false);

        assert!(matches!((first.try_recv(), last), (Ok(Ok(())), Pipelined::Committed)));
        assert_eq!(committed(), "1,2");
    }

    #[test]
    fn a_rollback_undoes_only_its_own_job() {
        let (mut writer, mut first, committed) = after_one_job();
        writer.run(&query("INSERT INTO t (id) VALUES (2)")).unwrap();

        writer.rollback().unwrap();

        assert!(matches!(first.try_recv(), Ok(Ok(()))));
        assert_eq!(committed(), "1");
    }

    #[test]
    fn a_broken_deferred_key_fails_only_its_own_job() {
        let (mut writer, mut first, committed) = after_one_job();

        let second = writer.finish(&query("INSERT INTO t VALUES (2, 99)"), true);

        assert!(matches!((first.try_recv(), second), (Ok(Ok(())), Pipelined::Unknown(_))));
        assert_eq!(committed(), "1");
    }

    #[test]
    fn an_error_that_ends_the_transaction_is_a_conflict_for_the_others() {
        let (mut writer, mut first, committed) = after_one_job();
        writer.run(&query("INSERT OR ROLLBACK INTO t (id) VALUES (1)")).unwrap_err();

        writer.rollback().unwrap();

        assert!(matches!(first.try_recv(), Ok(Err(SqlError::Conflict(_)))));
        assert_eq!(committed(), "");
    }

    #[test]
    fn a_job_that_comes_late_gets_a_transaction_of_its_own() {
        let (mut writer, mut first, committed) = after_one_job();

        writer.stop_waiting();
        writer.run(&query("INSERT INTO t (id) VALUES (2)")).unwrap();

        assert!(matches!(first.try_recv(), Ok(Ok(()))));
        assert_eq!(committed(), "1");
    }
}
