//! Rows of a table. Moving them to Redis is itself a job, in the tenant's queue of imports: its
//! transaction deletes the rows, and its receipt holds them as follow-ups. So each moves once.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use crate::{
    config::{Source, TableSource},
    model::{Body, Effect, Effects, ImportError, JobId, Name, NewJob},
    sql::{SqlError, Table, Transaction},
    store::Queue,
    tenant::Tenant,
};

const POLL_WHEN_IDLE: Duration = Duration::from_millis(200);
const POLL_WHEN_BUSY: Duration = Duration::from_millis(50);
const POLL_WHEN_FAILING: Duration = Duration::from_secs(2);
const ROWS_AT_ONCE: usize = 500;
const STATUS_WITHIN: Duration = Duration::from_secs(2);

/// The payload of an import.
#[derive(Serialize, Deserialize)]
pub struct Import {
    queue: Name,
    source: Source,
}

fn table<'a>(source: &'a TableSource, tenant: &Tenant) -> Table<'a> {
    Table { source, max_payload: tenant.config.max_payload }
}

/// Asks for an import whenever a row is due.
pub(super) async fn poll(
    rows: &TableSource,
    source: &Source,
    tenant: &Tenant,
    queue: &Queue,
) -> Result<()> {
    let database = tenant.database.as_ref().context("the tenant has no `database`")?;
    let imports = tenant.store.queue(&Name::imports());
    let payload =
        serde_json::to_vec(&Import { queue: queue.name().clone(), source: source.clone() })?;
    // The key keeps the runners from piling up imports, and the lane keeps the rows in order.
    let label = Some(hex::encode(Sha256::digest(&payload)));
    let import = [NewJob { key: label.clone(), lane: label, ..NewJob::new(payload) }];
    let limit = tenant.config.max_waiting;
    loop {
        let mut pause = POLL_WHEN_IDLE;
        if database.look(async |aside| table(rows, tenant).has_due(aside).await).await?
            && !queue.counts().await?.paused
            && tenant.store.backlog(limit).await?.total() < limit
        {
            imports.enqueue(&import, None, u64::MAX).await?;
            pause = if queue.source(source).error().await?.is_some() {
                POLL_WHEN_FAILING
            } else {
                POLL_WHEN_BUSY
            };
        }
        sleep(pause).await;
    }
}

impl Import {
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

    /// Whether the source is still there to be taken from.
    pub async fn is_wanted(&self, tenant: &Tenant) -> redis::RedisResult<bool> {
        let queue = tenant.store.queue(&self.queue);
        let ((_, release), counts) = tokio::try_join!(queue.release(), queue.counts())?;
        Ok(!counts.paused && release.sources().contains(&self.source))
    }

    /// Keeps the error for `status`, or clears the last one.
    pub async fn report(&self, tenant: &Tenant, error: Option<&str>) {
        let _ = tenant.store.queue(&self.queue).source(&self.source).set_error(error).await;
    }
}

/// The table's backlog, and what is wrong with it.
pub(super) async fn status(rows: &TableSource, tenant: &Tenant) -> (u64, Option<String>) {
    let Some(database) = &tenant.database else { return (0, None) };
    let count = database.look(async |aside| table(rows, tenant).count(aside).await);
    match timeout(STATUS_WITHIN, count).await {
        Ok(Ok((rows, 0))) => (rows, None),
        Ok(Ok((rows, large))) => {
            let what = format!("the payload of {large} rows");
            (
                rows,
                Some(ImportError::limit(&what, "max-payload", tenant.config.max_payload).message),
            )
        }
        Ok(Err(error)) => (0, Some(error.to_string())),
        Err(_) => (0, Some("the database did not answer in time".into())),
    }
}
