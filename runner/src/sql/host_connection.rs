//! A connection outside the pool, so that the runner's own statements take no connection from jobs.

use super::{
    error::Result,
    lexer::Dialect,
    receipts::{RETENTION, now, text},
    script,
    session::{Session, with_timeout},
    value::{QueryResult, Value},
};
use crate::model::{HostError, JobId, Name};

const PAGE: usize = 500;

pub struct HostConnection {
    pub(super) session: Box<dyn Session>,
    pub(super) tenant: Name,
}

impl HostConnection {
    /// Runs an operator's statements, each committed by itself unless they begin a transaction.
    pub async fn run_script(&mut self, script: &str) -> Result<Vec<QueryResult>> {
        let (dialect, mut results) = (self.session.dialect(), Vec::new());
        let statements = script::statements(script, dialect)?;
        for statement in &statements {
            results.push(self.session.run_trusted(statement, &[]).await?);
            self.session.forget_statements().await?;
        }
        if script::leave_writes_uncommitted(&statements, dialect)? {
            let why =
                "the statements end inside a transaction, so its writes are undone: add COMMIT";
            return Err(HostError::invalid(why).into());
        }
        Ok(results)
    }

    /// A page of the receipts that are past their retention, in the order of their ids. An id starts
    /// with its job's due time, so the ids bound the scan and no second index is needed.
    pub async fn old_receipts(
        &mut self,
        after: JobId,
        before: JobId,
    ) -> Result<Vec<(JobId, Name)>> {
        let sql = format!(
            "SELECT job_id, queue FROM {} WHERE job_id > ? AND job_id < ? AND tenant = ? AND {} \
             ORDER BY job_id LIMIT {PAGE}",
            self.session.receipts_table(),
            is_old(self.session.dialect())
        );
        let bounds = [text(&after), text(&before), text(&self.tenant)];
        let rows = with_timeout(self.session.run_trusted(&sql, &bounds)).await?.rows;
        let parse = |row: Vec<Value>| match &row[..] {
            [Value::Text(id), Value::Text(queue)] => {
                Some((id.parse().ok()?, Name::of_queue(queue)?))
            }
            _ => None,
        };
        Ok(rows.into_iter().filter_map(parse).collect())
    }

    /// Deletes the receipts of ended jobs, unless they were written again since they were listed.
    pub async fn delete_receipts(&mut self, ids: &[JobId]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "DELETE FROM {} WHERE job_id IN ({}) AND {}",
            self.session.receipts_table(),
            vec!["?"; ids.len()].join(", "),
            is_old(self.session.dialect())
        );
        let ids: Vec<_> = ids.iter().map(text).collect();
        with_timeout(self.session.run_trusted(&sql, &ids)).await.map(drop)
    }
}

fn is_old(dialect: Dialect) -> String {
    format!("written_at < {} - {}", now(dialect), RETENTION.as_secs())
}
