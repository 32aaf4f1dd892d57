//! Deletes what is past its retention: dead letters, receipts and idle connections. Every runner
//! does so, and it does no harm if two do at once.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use tokio::{sync::Semaphore, time::sleep};

use crate::{
    model::{JobId, Name},
    sql::{self, Database},
    store,
    tenant::Tenant,
};

const EVERY: Duration = Duration::from_secs(600);
/// Under a `dead-retention` that is shorter.
const AT_MOST_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn run(tenant: &Tenant, turns: &Semaphore) {
    loop {
        let turn = turns.acquire().await;
        if let Err(error) = sweep(tenant).await {
            tracing::debug!(tenant = %tenant.name, %error, "the sweep is put off");
        }
        drop(turn);
        let every =
            tenant.config.dead_retention.map_or(EVERY, |it| it.0.clamp(AT_MOST_EVERY, EVERY));
        sleep(every.mul_f64(0.5 + rand::random::<f64>())).await;
        tenant.database.iter().for_each(|database| database.close_idle());
    }
}

async fn sweep(tenant: &Tenant) -> Result<()> {
    let catalog = tenant.store.catalog().await?;
    if let Some(retention) = tenant.config.dead_retention {
        for name in catalog.keys() {
            store::operate::expire_dead(&tenant.store.queue(name), retention.0).await?;
        }
    }
    match &tenant.database {
        Some(database) if !catalog.is_empty() => sweep_receipts(tenant, database).await,
        _ => Ok(()),
    }
}

async fn sweep_receipts(tenant: &Tenant, database: &Database) -> Result<()> {
    let now_ms = tenant.store.redis().jobs.now_ms().await?;
    let before = JobId::first_due_at(now_ms - sql::RETENTION.as_millis() as u64);
    let mut connection = database.connect().await?;
    let mut after = JobId::first_due_at(0);
    loop {
        let mut by_queue: BTreeMap<Name, Vec<JobId>> = BTreeMap::new();
        for (id, queue) in connection.old_receipts(after, before).await? {
            by_queue.entry(queue).or_default().push(id);
            after = id;
        }
        if by_queue.is_empty() {
            return Ok(());
        }
        for (queue, ids) in by_queue {
            connection
                .delete_receipts(&store::find::not_open(&tenant.store.queue(&queue), &ids).await?)
                .await?;
        }
    }
}
