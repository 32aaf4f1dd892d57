//! The routes that show the status of queues, and pause and resume them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{Json, extract::State};
use futures_util::{
    StreamExt,
    future::{join_all, try_join_all},
    stream,
};
use tokio::time::timeout;

use super::{
    Api,
    access::{Admin, InQueue, InTenant},
    error::Result,
    views,
};
use crate::{
    deploy::Share,
    model::Name,
    sources,
    store::{self, HoldReason, RedisSource},
    tenant::Tenant,
};

const TENANTS_AT_ONCE: usize = 16;
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub async fn status(InTenant(tenant): InTenant) -> Result<Json<views::Status>> {
    of_tenant(tenant).await.map(Json)
}

pub async fn of_all(_: Admin, State(api): State<Arc<Api>>) -> Json<views::Statuses> {
    Json(views::Statuses { tenants: of_each(api.tenants.all()).await })
}

/// The status of each tenant. An unreachable shard costs one short timeout, and does not affect
/// tenants on other shards.
pub async fn of_each(tenants: Vec<Arc<Tenant>>) -> Vec<views::Status> {
    let shards: HashMap<_, _> =
        tenants.iter().map(|tenant| (tenant.store.redis().place(), tenant.clone())).collect();
    let away = join_all(shards.into_values().map(place_if_away)).await;
    let status = |tenant: Arc<Tenant>| {
        let is_away = away.contains(&Some(tenant.store.redis().place()));
        async move {
            let found = match is_away {
                true => Err("Redis does not answer".into()),
                false => of_tenant(tenant.clone()).await.map_err(|error| error.message),
            };
            found.unwrap_or_else(|why| views::Status { redis_error: Some(why), ..bare(&tenant) })
        }
    };
    stream::iter(tenants).map(status).buffered(TENANTS_AT_ONCE).collect().await
}

async fn place_if_away(tenant: Arc<Tenant>) -> Option<String> {
    let redis = tenant.store.redis();
    let ping = timeout(ANSWER_WITHIN, redis.control.ping()).await;
    (!matches!(ping, Ok(Ok(())))).then(|| redis.place())
}

/// The parts of a tenant's status that need no Redis.
fn bare(tenant: &Tenant) -> views::Status {
    views::Status {
        tenant: tenant.name.clone(),
        queues: Vec::new(),
        database_error: tenant.database_error(),
        relay_error: tenant.relay.as_ref().and_then(|relay| relay.outage()),
        redis_error: None,
    }
}

async fn of_tenant(tenant: Arc<Tenant>) -> Result<views::Status> {
    let catalog = tenant.store.catalog().await?;
    let mut queues = try_join_all(catalog.keys().map(|name| queue(&tenant, name))).await?;
    // An undeployed queue is listed for as long as it holds jobs.
    queues
        .retain(|queue| queue.version.is_some() || queue.counts.kept() + queue.counts.running > 0);
    if queues.iter().map(|queue| queue.counts.kept()).sum::<u64>() >= tenant.config.max_waiting {
        let is_stopped = |kind: &str| matches!(kind, "list" | "sorted-set" | "table");
        for queue in queues.iter_mut().filter(|it| it.sources.iter().any(|it| is_stopped(&it.kind)))
        {
            queue.counts.held.get_or_insert_with(|| HoldReason::MaxWaiting.to_string());
        }
    }
    Ok(views::Status { queues, ..bare(&tenant) })
}

async fn queue(tenant: &Tenant, name: &Name) -> Result<views::Queue> {
    let queue = tenant.store.queue(name);
    let ((_, deployment), counts) =
        tokio::try_join!(store::deployment::read(&queue), store::status::counts(&queue))?;
    let sources = deployment.sources().iter().map(|source| sources::status(source, tenant, &queue));
    let redis_source = |source| RedisSource::new(source, &tenant.keys()).ok()?;
    let redis_sources: Vec<_> = deployment.sources().iter().filter_map(redis_source).collect();
    let (sources, mut due_counts) =
        tokio::try_join!(try_join_all(sources), store::status::due_counts(&queue, &redis_sources))?;
    due_counts.due += sources::table::DueRows::new(tenant, deployment.sources()).count().await;
    let withdrawn = deployment.versions.last().and_then(|newest| {
        Some(views::Withdrawn { version: newest.number, why: newest.withdrawn.clone()? })
    });
    let canary = Share::of(&deployment);
    Ok(views::Queue {
        name: name.clone(),
        version: deployment.active,
        canary,
        withdrawn,
        counts,
        due_counts,
        sources,
        recent: store::chart::recent(&queue).await?,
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
    store::operate::set_paused(&queue, paused).await?;
    Ok(Json(views::Paused { name: queue.name().clone(), paused }))
}
