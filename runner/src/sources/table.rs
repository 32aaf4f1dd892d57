//! The table source. Moving rows to Redis is itself a job, a table transfer: its transaction
//! deletes the rows, and its receipt holds them as follow-ups. So each row moves exactly once.

use std::{future::pending, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use crate::{
    config::{Source, TableSource},
    model::{Body, Effect, Effects, JobId, Name, NewJob, Record, State},
    sql::{SqlError, Table, Transaction},
    store::{self, JobInfo, Queue, SourceState},
    tenant::Tenant,
};

const POLL_WHEN_IDLE: Duration = Duration::from_millis(200);
const POLL_WHEN_BUSY: Duration = Duration::from_millis(50);
/// While more rows are due than one transfer takes.
const POLL_WHEN_BEHIND: Duration = Duration::from_millis(5);
const POLL_WHEN_FAILING: Duration = Duration::from_secs(2);
const ROWS_AT_ONCE: usize = 500;
const BLOCKED_AT_ONCE: usize = 100;
const STATUS_WITHIN: Duration = Duration::from_secs(2);

/// The payload of a job that moves rows from a table into a queue.
#[derive(Serialize, Deserialize)]
pub struct Transfer {
    queue: Name,
    source: Source,
}

fn table<'a>(source: &'a TableSource, tenant: &Tenant) -> Table<'a> {
    Table { source, max_payload: tenant.config.max_payload }
}

/// Enqueues a transfer whenever a row is due.
pub(super) async fn poll(
    rows: &TableSource,
    source: &Source,
    tenant: &Tenant,
    queue: &Queue,
) -> Result<()> {
    let database = tenant.database.as_ref().context("the tenant has no `database`")?;
    let transfers = tenant.store.queue(&Name::transfers());
    let payload =
        serde_json::to_vec(&Transfer { queue: queue.name().clone(), source: source.clone() })?;
    // The key keeps the runners from piling up transfers, and the lane keeps the rows in order.
    let label = Some(hex::encode(Sha256::digest(&payload)));
    let transfer = NewJob { key: label.clone(), lane: label, ..NewJob::new(payload) };
    let limit = tenant.config.max_waiting;
    loop {
        let mut pause = POLL_WHEN_IDLE;
        let table = table(rows, tenant);
        let due =
            database.poll(async |it| table.count_due_up_to(ROWS_AT_ONCE + 1, it).await).await?;
        if due > 0
            && !store::status::counts(queue).await?.paused
            && store::backlog::count(&tenant.store, limit).await?.total() < limit
        {
            store::enqueue::add_internal(&transfers, &transfer).await?;
            pause = if SourceState::new(queue, source).error().await?.is_some() {
                POLL_WHEN_FAILING
            } else if due > ROWS_AT_ONCE as u64 {
                POLL_WHEN_BEHIND
            } else {
                POLL_WHEN_BUSY
            };
        }
        sleep(pause).await;
    }
}

impl Transfer {
    pub fn from_payload(payload: &[u8]) -> Option<Self> {
        serde_json::from_slice(payload).ok()
    }

    /// Reads a transfer from its job's encoded body.
    pub fn decode(body: Bytes) -> Option<Self> {
        Self::from_payload(&Body::decode(body).ok()?.payload)
    }

    /// Deletes some rows in the transaction, and stages their jobs.
    pub async fn take(
        &self,
        tenant: &Tenant,
        transaction: &mut Transaction,
        now_ms: u64,
    ) -> Result<Effects, SqlError> {
        let mut effects = Effects::default();
        let Source::Table(rows) = &self.source else { return Ok(effects) };
        let limits = tenant.config.staging_limits();
        let (most, bytes) =
            (ROWS_AT_ONCE.min(limits.follow_ups).max(1), limits.staged.as_u64() / 8);
        for payload in table(rows, tenant).take(transaction, most, bytes).await? {
            let job = NewJob {
                body: Body { metadata: self.source.metadata(), payload: payload.into() },
                ..NewJob::new("")
            };
            effects.stage(
                &Effect::Enqueue { queue: self.queue.clone(), id: JobId::random(now_ms, 0), job },
                &limits,
            )?;
        }
        Ok(effects)
    }

    /// Whether the transfer should still run: its source is deployed and its queue is not paused.
    pub async fn is_wanted(&self, tenant: &Tenant) -> redis::RedisResult<bool> {
        let queue = tenant.store.queue(&self.queue);
        let ((_, deployment), counts) =
            tokio::try_join!(store::deployment::read(&queue), store::status::counts(&queue))?;
        Ok(!counts.paused && deployment.sources().contains(&self.source))
    }

    /// Stores the transfer's error for `status`, or clears the last one.
    pub async fn report(&self, tenant: &Tenant, error: Option<&str>) {
        let _ =
            SourceState::new(&tenant.store.queue(&self.queue), &self.source).set_error(error).await;
    }
}

/// Describes a blocked transfer that holds rows for this queue. `status` does not list the queue of
/// transfers, so it shows this as the source's error.
pub(super) async fn blocked_transfer(
    tenant: &Tenant,
    queue: &Name,
) -> redis::RedisResult<Option<String>> {
    let blocked =
        store::find::list(&tenant.store.queue(&Name::transfers()), State::Blocked, BLOCKED_AT_ONCE)
            .await?;
    let is_ours = |job: &JobInfo| {
        Transfer::decode(job.record.body.clone()).is_some_and(|it| it.queue == *queue)
    };
    Ok(blocked.into_iter().find(is_ours).map(|JobInfo { record: Record { id, .. }, .. }| {
        format!(
            "rows that have left the table are held by the blocked job {id}: see `duly job {id}`"
        )
    }))
}

/// Returns the table's backlog and its problems. `failure` is the last transfer's error, which is
/// shown only while rows are due.
pub(super) async fn status(
    rows: &TableSource,
    tenant: &Tenant,
    failure: Option<String>,
) -> (u64, Option<String>) {
    let Some(database) = &tenant.database else { return (0, None) };
    let look = database.poll(async |connection| {
        let mut stats = table(rows, tenant).stats(connection).await?;
        if failure.is_some() && table(rows, tenant).has_due(connection).await? {
            stats.problems.extend(failure);
        }
        Ok(stats)
    });
    match timeout(STATUS_WITHIN, look).await {
        Ok(Ok(stats)) if stats.problems.is_empty() => (stats.rows, None),
        Ok(Ok(stats)) => (stats.rows, Some(stats.problems.join("; "))),
        Ok(Err(error)) => (0, Some(error.to_string())),
        Err(_) => (0, Some("the database did not answer in time".into())),
    }
}

/// The rows of a queue's table sources that could run now.
pub struct DueRows<'a> {
    tenant: &'a Tenant,
    tables: Vec<&'a TableSource>,
}

impl<'a> DueRows<'a> {
    pub fn new(tenant: &'a Tenant, sources: &'a [Source]) -> Self {
        let rows =
            |source: &'a Source| if let Source::Table(rows) = source { Some(rows) } else { None };
        Self { tenant, tables: sources.iter().filter_map(rows).collect() }
    }

    /// Counts the due rows. A table that cannot be read counts as zero, and [`status`] says why.
    pub async fn count(&self) -> u64 {
        let Some(database) = &self.tenant.database else { return 0 };
        let mut total = 0;
        for rows in &self.tables {
            let table = table(rows, self.tenant);
            let due = database.poll(async |connection| table.count_due(connection).await);
            total += timeout(STATUS_WITHIN, due).await.ok().and_then(Result::ok).unwrap_or(0);
        }
        total
    }

    /// Returns when the count differs from `last`. It polls, because a database announces no changes.
    pub async fn changed(&self, last: u64, every: Duration) {
        if self.tables.is_empty() {
            return pending().await;
        }
        loop {
            sleep(every).await;
            if self.count().await != last {
                return;
            }
        }
    }
}
