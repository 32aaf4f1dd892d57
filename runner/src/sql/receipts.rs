//! Receipts: the rows that say which jobs have committed, and with what effects.
//!
//! A row with effects proves a commit. A row without effects only records a fence: attempts with a
//! lower fence can no longer commit.

use std::time::{Duration, SystemTime};

use super::{
    error::{Result, SqlError},
    lexer::Dialect,
    session::Session,
    value::Value,
};
use crate::model::{Effects, ErrorKind, Fence, HostError, JobId, Name};

/// A receipt is kept at least this long after its last write, and until its job has ended.
pub const RETENTION: Duration = Duration::from_secs(24 * 3600);

/// The error codes of MySQL, PostgreSQL and SQLite.
const DUPLICATE_KEY: [&str; 3] = ["1062", "23505", "1555"];
/// A larger receipt is sent ahead of its COMMIT, since MySQL would get it as hex.
const MAX_PIPELINED: usize = 16 << 10;

/// What an attempt writes to `duly_receipts` as the last statement of its transaction.
pub struct Receipt<'a> {
    pub id: JobId,
    pub queue: &'a Name,
    pub fence: Fence,
    pub effects: &'a Effects,
    /// When the job was claimed, by the wall clock, which keeps counting while a machine is suspended.
    pub claimed_wall: SystemTime,
    /// The receipt may travel with the COMMIT. Any row of this job then fails the attempt, so this is
    /// for a job that is unlikely to have one, and that is harmless to run again.
    pub may_pipeline: bool,
}

impl Receipt<'_> {
    pub(super) fn is_pipelined(&self) -> bool {
        self.may_pipeline && self.effects.size() <= MAX_PIPELINED && !self.is_too_old()
    }

    /// The parameters of [`insert`].
    pub(super) fn row(&self, tenant: &Name) -> [Value; 5] {
        let (fence, effects) = (Value::Integer(self.fence.0), Value::Bytes(self.effects.encode()));
        [fence, effects, text(&self.id), text(tenant), text(self.queue)]
    }

    /// Whether the attempt is too old to commit, because a row that fences it out may have been deleted.
    pub(super) fn is_too_old(&self) -> bool {
        self.claimed_wall.elapsed().is_ok_and(|age| age > RETENTION - Duration::from_secs(3600))
    }
}

pub(super) fn create_table(dialect: Dialect, table: &str) -> String {
    let (text, blob, options) = match dialect {
        Dialect::MySql { .. } => {
            ("VARCHAR(64) CHARACTER SET ascii COLLATE ascii_bin", "LONGBLOB", " ENGINE=InnoDB")
        }
        Dialect::Postgres => ("TEXT COLLATE \"C\"", "BYTEA", ""),
        Dialect::Sqlite => ("TEXT", "BLOB", " WITHOUT ROWID"),
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {table} (job_id {text} PRIMARY KEY, tenant {text} NOT NULL, \
         queue {text} NOT NULL, fence BIGINT NOT NULL, effects {blob}, \
         written_at BIGINT NOT NULL){options}"
    )
}

/// Unix seconds by the database's clock.
pub(super) fn now(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::MySql { .. } => "UNIX_TIMESTAMP()",
        Dialect::Postgres => "extract(epoch FROM statement_timestamp())::bigint",
        Dialect::Sqlite => "unixepoch()",
    }
}

pub(super) fn insert(session: &dyn Session) -> String {
    format!(
        "INSERT INTO {} (fence, effects, job_id, tenant, queue, written_at) \
         VALUES (?, ?, ?, ?, ?, {})",
        session.receipts_table(),
        now(session.dialect())
    )
}

pub(super) fn text(value: &impl ToString) -> Value {
    Value::Text(value.to_string())
}

pub(super) fn probe(table: &str) -> String {
    format!("SELECT 1 FROM {table} WHERE 1 = 0")
}

/// Adds to an error the SQL that makes the table and the rights to grant, if those would fix it.
pub(super) fn with_setup_hint(session: &dyn Session, why: SqlError) -> SqlError {
    let (SqlError::Refused(error) | SqlError::Suspect(error) | SqlError::Receipt(error)) = &why
    else {
        return why;
    };
    if !matches!(error.kind, ErrorKind::Denied | ErrorKind::Invalid) {
        return why;
    }
    let ddl = create_table(session.dialect(), session.receipts_table());
    HostError::denied(format!(
        "the table duly_receipts cannot be used or made ({error}). Run this as an administrator, \
         and grant SELECT, INSERT, UPDATE and DELETE on it: {ddl}"
    ))
    .into()
}

pub(super) async fn ensure_table(session: &mut (dyn Session + 'static)) -> Result<()> {
    let probe = probe(session.receipts_table());
    match session.run_trusted(&probe, &[]).await {
        Err(why) if why.is_refusal() => {}
        found => return found.map(drop),
    }
    let created =
        session.run_trusted(&create_table(session.dialect(), session.receipts_table()), &[]).await;
    // Check again even if CREATE failed: another connection may have made the table at the same moment.
    match session.run_trusted(&probe, &[]).await {
        Err(why) if why.is_refusal() => Err(with_setup_hint(session, created.err().unwrap_or(why))),
        found => found.map(drop),
    }
}

/// Writes the receipt in the job's transaction. Returns `false` if the job has committed already,
/// or an attempt with a higher fence owns it.
pub(super) async fn write(
    session: &mut (dyn Session + 'static),
    tenant: &Name,
    receipt: &Receipt<'_>,
) -> Result<bool> {
    let (table, now) = (session.receipts_table().to_owned(), now(session.dialect()));
    let (row, fence) = (receipt.row(tenant), Value::Integer(receipt.fence.0));
    // MySQL's upsert reports one row for an insert and a conflict alike, so there a plain INSERT is
    // used and its duplicate-key error is caught.
    let mut sql = insert(session);
    if !matches!(session.dialect(), Dialect::MySql { .. }) {
        sql += " ON CONFLICT (job_id) DO NOTHING";
    }
    match session.run_trusted(&sql, &row).await {
        Ok(answer) if answer.rows_affected == 1 => return Ok(true),
        Ok(_) => {}
        Err(error) if is_duplicate(&error) => {}
        Err(error) => return Err(error),
    }
    let take_over = format!(
        "UPDATE {table} SET fence = ?, effects = ?, written_at = {now} \
         WHERE job_id = ? AND effects IS NULL AND fence <= ?"
    );
    Ok(session.run_trusted(&take_over, &[&row[..3], &[fence]].concat()).await?.rows_affected == 1)
}

pub(super) fn is_duplicate(error: &SqlError) -> bool {
    let SqlError::Refused(error) = error else { return false };
    error.code.as_deref().is_some_and(|code| DUPLICATE_KEY.contains(&code))
}

/// Returns those of the jobs that have committed.
pub(super) async fn committed_among(
    session: &mut (dyn Session + 'static),
    ids: &[JobId],
) -> Result<Vec<JobId>> {
    // The last id is repeated up to a power of two, so that few statements need preparing.
    let padding = ids.last().into_iter().cycle();
    let padded = ids.iter().chain(padding).take(ids.len().next_power_of_two());
    let params = Vec::from_iter(padded.map(text));
    let mut sql = format!(
        "SELECT job_id FROM {} WHERE job_id IN ({}) AND effects IS NOT NULL",
        session.receipts_table(),
        vec!["?"; params.len()].join(", ")
    );
    // A former primary keeps its connections, and jobs that only read would never notice.
    if let Dialect::MySql { .. } = session.dialect() {
        sql += " UNION ALL SELECT NULL FROM DUAL WHERE CONCAT(@@read_only) NOT IN ('0', 'OFF')";
    }
    let id = |value| match value {
        Value::Text(id) => {
            id.parse().map_err(|_| SqlError::Lost("a receipt has no job's id".into()))
        }
        _ => Err(SqlError::misconfigured("the server is read-only (read_only)")),
    };
    session.run_trusted(&sql, &params).await?.rows.into_iter().flatten().map(id).collect()
}

/// Inserts and updates a dummy receipt, to test the rights that a commit needs. The caller rolls back.
pub(super) async fn try_write(session: &mut (dyn Session + 'static), tenant: &Name) -> Result<()> {
    let id = text(&JobId::random(0, 0));
    let row = [Value::Integer(0), Value::Null, id.clone(), text(tenant), text(tenant)];
    let update = format!("UPDATE {} SET fence = 1 WHERE job_id = ?", session.receipts_table());
    let tried = async {
        session.run_trusted(&insert(session), &row).await?;
        session.run_trusted(&update, &[id]).await
    };
    tried.await.map(drop).map_err(|error| match error {
        SqlError::Refused(error) | SqlError::Suspect(error) => SqlError::Receipt(error),
        other => other,
    })
}

/// Raises the job's fence in an open transaction, and reads its effects if it has committed. Once
/// the caller has committed, no attempt with a lower fence can.
pub(super) async fn settle(
    session: &mut (dyn Session + 'static),
    tenant: &Name,
    queue: &Name,
    id: JobId,
    fence: Fence,
) -> Result<Option<Vec<u8>>> {
    let (table, now) = (session.receipts_table(), now(session.dialect()));
    let (on_duplicate, greatest) = match session.dialect() {
        Dialect::MySql { .. } => ("ON DUPLICATE KEY UPDATE", "GREATEST"),
        Dialect::Postgres => ("ON CONFLICT (job_id) DO UPDATE SET", "GREATEST"),
        Dialect::Sqlite => ("ON CONFLICT (job_id) DO UPDATE SET", "MAX"),
    };
    let raise = format!(
        "{} {on_duplicate} fence = {greatest}(duly_receipts.fence, ?), written_at = {now}",
        insert(session)
    );
    let read = format!("SELECT effects FROM {table} WHERE job_id = ?");
    let fence = Value::Integer(fence.0);
    let row = [fence.clone(), Value::Null, text(&id), text(tenant), text(queue), fence];
    // The upsert waits for any transaction that has written the receipt and not yet ended.
    session.run_trusted(&raise, &row).await?;
    let mut rows = session.run_trusted(&read, &[text(&id)]).await?.rows;
    Ok(match rows.pop().and_then(|mut row| row.pop()) {
        Some(Value::Bytes(effects)) => Some(effects),
        Some(Value::Null) => None,
        // The runner did not write this value, but it cannot be taken for "not committed" either.
        // Empty effects will fail to decode.
        _ => Some(Vec::new()),
    })
}
