//! Deletes what is past its retention: dead letters, receipts and idle connections. Every runner does so, and it
//! does no harm if two do at once.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::sleep;

use crate::{
    model::{JobId, Name},
    sql::{self, Database},
    tenant::Tenant,
};

const EVERY: Duration = Duration::from_secs(600);

pub(super) async fn run(tenant: &Tenant) {
    loop {
        if let Err(error) = sweep(tenant).await {
            tracing::debug!(tenant = %tenant.name, %error, "the sweep is put off");
        }
        sleep(EVERY.mul_f64(0.5 + rand::random::<f64>())).await;
        tenant.database.iter().for_each(|database| database.close_idle());
    }
}

async fn sweep(tenant: &Tenant) -> Result<()> {
    let mut now_ms = None;
    for name in tenant.store.catalog().await?.keys() {
        let queue = tenant.store.queue(name);
        queue.expire_dead().await?;
        now_ms = Some(queue.now_ms().await?);
    }
    match (&tenant.database, now_ms) {
        (Some(database), Some(now_ms)) => sweep_receipts(tenant, database, now_ms).await,
        _ => Ok(()),
    }
}

async fn sweep_receipts(tenant: &Tenant, database: &Arc<Database>, now_ms: u64) -> Result<()> {
    let before = JobId::first_due_at(now_ms - sql::RETENTION.as_millis() as u64);
    let mut sweep = database.sweep().await?;
    let mut after = JobId::first_due_at(0);
    loop {
        let mut by_queue: BTreeMap<Name, Vec<JobId>> = BTreeMap::new();
        for (id, queue) in sweep.old_receipts(after, before).await? {
            by_queue.entry(queue).or_default().push(id);
            after = id;
        }
        if by_queue.is_empty() {
            return Ok(());
        }
        for (queue, ids) in by_queue {
            sweep.delete(&tenant.store.queue(&queue).ended(&ids).await?).await?;
        }
    }
}
