//! The routes that deploy, promote, roll back, undeploy and list handlers.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::{Query, State},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

use super::{
    Api,
    access::{Admin, InQueue, InTenant},
    body::Incoming,
    error::{ApiError, Result},
    views,
};
use crate::{
    deploy::{DeployRequest, Expected, Switch, Wasm},
    model::HostError,
    store::{self, Deployment, Queue, Version},
};

pub async fn deploy(
    State(api): State<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    admin: Option<Admin>,
    Query(expected): Query<Expected>,
    body: Body,
) -> Result<Json<Switch>> {
    let limit = tenant.config.max_component;
    let too_large = HostError::limit("the component", "max-component", limit);
    let encoded = limit.as_u64() / 3 * 4 + views::Upload::MAX_MANIFEST as u64;
    let (body, _reserved) =
        api.spool.read(Incoming::new(body, encoded, too_large)?, &tenant).await?;
    let unpack = move || {
        let views::Upload { manifest, component, canary } =
            views::Upload::parse(&body).map_err(ApiError::invalid)?;
        let bytes = BASE64_STANDARD
            .decode(component)
            .map_err(|e| ApiError::invalid(e).about("component"))?;
        Result::Ok(DeployRequest {
            manifest,
            wasm: Wasm::new(bytes),
            canary,
            expected,
            by_admin: admin.is_some(),
        })
    };
    let request = spawn_blocking(unpack).await.map_err(ApiError::invalid)??;
    Ok(Json(api.deployer.deploy(&tenant, queue, request).await?))
}

pub async fn promote(
    State(api): State<Arc<Api>>,
    target: InQueue,
    Query(expected): Query<Expected>,
) -> Result<Json<Switch>> {
    Ok(Json(api.deployer.promote(&target.existing().await?, expected).await?))
}

pub async fn rollback(
    State(api): State<Arc<Api>>,
    target: InQueue,
    Query(expected): Query<Expected>,
) -> Result<Json<Switch>> {
    Ok(Json(api.deployer.rollback(&target.existing().await?, expected).await?))
}

pub async fn undeploy(State(api): State<Arc<Api>>, target: InQueue) -> Result<Json<Switch>> {
    Ok(Json(api.deployer.undeploy(&target.existing().await?).await?))
}

pub async fn list(InTenant(tenant): InTenant) -> Result<Json<views::Handlers>> {
    let (mut handlers, mut undeployed) = (Vec::new(), Vec::new());
    for (name, (_, deployment)) in store::deployment::read_all(&tenant.store).await? {
        let queue = tenant.store.queue(&name);
        match (deployment.active(), deployment.versions.last()) {
            (Some(active), _) => handlers.push(view(&queue, &deployment, active).await?),
            (None, Some(newest)) => undeployed.push(view(&queue, &deployment, newest).await?),
            (None, None) => {}
        }
    }
    Ok(Json(views::Handlers { handlers, undeployed }))
}

pub async fn versions(target: InQueue) -> Result<Json<views::Versions>> {
    let queue = target.existing().await?;
    let (_, deployment) = store::deployment::read(&queue).await?;
    let versions =
        deployment.versions.iter().rev().map(|version| view(&queue, &deployment, version));
    Ok(Json(views::Versions { versions: try_join_all(versions).await? }))
}

async fn view(queue: &Queue, deployment: &Deployment, version: &Version) -> Result<views::Version> {
    let version_stats = store::version_stats::read(queue, version.number).await?;
    let active = deployment.active == Some(version.number);
    let trial = match &deployment.canary {
        Some(canary) if active => Some(version_stats.since(canary.baseline)),
        Some(canary) if canary.version == version.number => Some(version_stats),
        _ => None,
    };
    let canary = deployment.canary.as_ref().filter(|canary| canary.version == version.number);
    Ok(views::Version {
        name: version.manifest.name.clone(),
        version: version.number,
        active,
        previous: deployment.earlier.last() == Some(&version.number),
        canary: canary.map(|canary| canary.percent),
        withdrawn: version.withdrawn.clone(),
        done: version_stats.done,
        failed: version_stats.failed,
        mean_ms: version_stats.mean_ms(),
        trial: trial.map(Into::into),
        digest: version.digest.clone(),
        size: version.size,
        deployed_at: version.deployed_at,
        manifest: version.manifest.clone(),
    })
}
