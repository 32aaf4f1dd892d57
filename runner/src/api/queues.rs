use std::sync::Arc;

use axum::{Json, extract::State};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::{
    Api,
    access::{Admin, InQueue, InTenant},
    error::Result,
    views,
};
use crate::{model::Name, sources, store::Feed, tenant::Tenant};

pub const TENANTS_AT_ONCE: usize = 16;

pub async fn status(InTenant(tenant): InTenant) -> Result<Json<views::Status>> {
    of_tenant(tenant).await.map(Json)
}

pub async fn of_all(_: Admin, State(api): State<Arc<Api>>) -> Result<Json<views::Statuses>> {
    let statuses = stream::iter(api.tenants.all()).map(of_tenant).buffered(TENANTS_AT_ONCE);
    Ok(Json(views::Statuses { tenants: statuses.try_collect().await? }))
}

pub async fn of_tenant(tenant: Arc<Tenant>) -> Result<views::Status> {
    let catalog = tenant.store.catalog().await?;
    let mut queues = try_join_all(catalog.keys().map(|name| queue(&tenant, name))).await?;
    // An undeployed queue is listed for as long as it holds jobs.
    queues.retain(|queue| {
        let counts = &queue.counts;
        queue.version.is_some() || counts.waiting + counts.running + counts.dead > 0
    });
    let database_error = tenant.database.as_ref().and_then(|database| database.outage());
    Ok(views::Status { tenant: tenant.name.clone(), queues, database_error })
}

async fn queue(tenant: &Tenant, name: &Name) -> Result<views::Queue> {
    let queue = tenant.store.queue(name);
    let ((_, release), counts) = tokio::try_join!(queue.release(), queue.counts())?;
    let sources = release.sources().iter().map(|source| sources::status(source, tenant, &queue));
    let feed = |source| Feed::new(source, &tenant.keys()).ok()?;
    let feeds: Vec<_> = release.sources().iter().filter_map(feed).collect();
    let (sources, survey) = tokio::try_join!(try_join_all(sources), queue.survey(&feeds))?;
    let withdrawn = release.versions.last().and_then(|newest| {
        Some(views::Withdrawn { version: newest.number, why: newest.withdrawn.clone()? })
    });
    let canary =
        release.canary.map(|it| views::Canary { version: it.version, percent: it.percent });
    Ok(views::Queue {
        name: name.clone(),
        version: release.active,
        canary,
        withdrawn,
        counts,
        survey,
        sources,
    })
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
