use axum::Json;
use futures_util::future::try_join_all;

use super::{
    access::{InQueue, InTenant},
    error::Result,
    views,
};
use crate::{
    model::Name,
    store::{Feed, SourceStatus},
    tenant::Tenant,
};

pub async fn status(InTenant(tenant): InTenant) -> Result<Json<views::Status>> {
    let catalog = tenant.store.catalog().await?;
    let mut queues = try_join_all(catalog.keys().map(|name| queue(&tenant, name))).await?;
    // An undeployed queue is listed for as long as it holds jobs.
    queues.retain(|queue| {
        let counts = &queue.counts;
        queue.version.is_some() || counts.waiting + counts.running + counts.dead > 0
    });
    let database_error = tenant.database.as_ref().and_then(|database| database.outage());
    Ok(Json(views::Status { tenant: tenant.name.clone(), queues, database_error }))
}

async fn queue(tenant: &Tenant, name: &Name) -> Result<views::Queue> {
    let queue = tenant.store.queue(name);
    let ((_, release), counts) = tokio::try_join!(queue.release(), queue.counts())?;
    let mut sources = Vec::new();
    for source in release.active().iter().flat_map(|version| &version.manifest.sources) {
        sources.push(match Feed::new(source, &tenant.keys()) {
            Ok(feed) => queue.feed_status(&feed).await?,
            Err(error) => {
                SourceStatus { error: Some(error.message), ..SourceStatus::empty(source) }
            }
        });
    }
    Ok(views::Queue { name: name.clone(), version: release.active, counts, sources })
}

pub async fn pause(target: InQueue) -> Result<Json<views::Paused>> {
    set_paused(target, true).await
}

pub async fn resume(target: InQueue) -> Result<Json<views::Paused>> {
    set_paused(target, false).await
}

async fn set_paused(target: InQueue, paused: bool) -> Result<Json<views::Paused>> {
    let queue = target.existing().await?;
    queue.set_paused(paused).await?;
    Ok(Json(views::Paused { name: queue.name().clone(), paused }))
}
