//! The sources that need a task of their own. Lists and sorted sets are drained by the claim script.
//!
//! Every runner runs every source, with no leader: a script or a receipt makes each step happen
//! only once.

mod cron;
mod expiry;
pub mod table;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use redis::RedisResult;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub use self::expiry::test_notifications;
use crate::{
    config::Source,
    store::{self, Queue, RedisSource, SourceState, SourceStatus},
    tenant::Tenant,
};

const AFTER_ERROR: Duration = Duration::from_secs(1);
const FULL_REDIS: &str = "Redis is full, so the rows stay in the table: raise its maxmemory";

/// One queue's sources on this runner. They stop when this is dropped.
#[derive(Default)]
pub struct Sources(HashMap<Source, AbortOnDropHandle<()>>);

impl Sources {
    /// Starts and stops tasks to match `sources`. An unchanged source keeps running across a
    /// deploy, and so misses nothing.
    pub fn set(&mut self, sources: &[Source], tenant: &Arc<Tenant>, queue: &Arc<Queue>) {
        self.0.retain(|source, _| sources.contains(source));
        for source in sources {
            let start = || tokio::spawn(run(source.clone(), tenant.clone(), queue.clone()));
            self.0.entry(source.clone()).or_insert_with(|| AbortOnDropHandle::new(start()));
        }
    }
}

async fn run(source: Source, tenant: Arc<Tenant>, queue: Arc<Queue>) {
    let mut last_error = String::new();
    loop {
        let ran = match &source {
            Source::SortedSet { .. } | Source::List { .. } => return,
            Source::Cron(cron) => cron::run(cron, &SourceState::new(&queue, &source)).await,
            Source::Expiry(expiry) => {
                expiry::run(expiry, &SourceState::new(&queue, &source), &tenant).await
            }
            Source::Table(table) => table::poll(table, &source, &tenant, &queue).await,
        };
        let Err(error) = ran else { return };
        let error = format!("{error:#}");
        // A table source's error is not stored here, because `status` queries the table itself.
        if !matches!(source, Source::Table(_)) {
            let _ = SourceState::new(&queue, &source).set_error(Some(&error)).await;
        }
        if error != last_error {
            let (tenant, queue, source) = (&tenant.name, queue.name(), source.place());
            tracing::warn!(%tenant, %queue, source, error, "a source is held up");
            last_error = error;
        }
        sleep(AFTER_ERROR).await;
    }
}

/// Refuses to deploy a source that cannot work for this tenant.
pub async fn admit(source: &Source, tenant: &Tenant) -> Result<()> {
    check(source, tenant).await?;
    match source {
        Source::Expiry(_) => expiry::probe(tenant).await,
        _ => Ok(()),
    }
}

/// The checks that are cheap enough for every `status`.
async fn check(source: &Source, tenant: &Tenant) -> Result<()> {
    match source {
        Source::SortedSet { .. } | Source::List { .. } => {
            drop(RedisSource::new(source, &tenant.keys())?)
        }
        Source::Table(_) => ensure!(tenant.database.is_some(), "the tenant has no `database`"),
        Source::Expiry(expiry) => expiry::check(expiry, tenant).await?,
        Source::Cron(cron) => cron::check(cron, tenant)?,
    }
    Ok(())
}

pub async fn status(source: &Source, tenant: &Tenant, queue: &Queue) -> RedisResult<SourceStatus> {
    let mut status = SourceStatus::empty(source);
    if let Err(error) = check(source, tenant).await {
        return Ok(SourceStatus { error: Some(format!("{error:#}")), ..status });
    }
    match source {
        Source::SortedSet { .. } | Source::List { .. } => {
            if let Ok(Some(redis_source)) = RedisSource::new(source, &tenant.keys()) {
                status = store::status::of_redis_source(queue, &redis_source).await?;
            }
        }
        Source::Table(table) => {
            let failure = match store::claim::probe(queue).await {
                Err(error) if error.code() == Some("OOM") => Some(FULL_REDIS.into()),
                _ => SourceState::new(queue, source).error().await?,
            };
            let (backlog, error) = table::status(table, tenant, failure).await;
            let error = table::blocked_transfer(tenant, queue.name()).await?.or(error);
            return Ok(SourceStatus { backlog, error, ..status });
        }
        Source::Expiry(_) => status.backlog = SourceState::new(queue, source).timers().await?,
        Source::Cron(_) => {}
    }
    Ok(SourceStatus {
        error: SourceState::new(queue, source).error().await?.or(status.error),
        ..status
    })
}
