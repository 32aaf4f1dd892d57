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
    access::{InQueue, InTenant},
    error::{ApiError, Result},
    read_body, views,
};
use crate::{
    config::Manifest,
    deploy::{Expected, Switch, Wasm},
    model::ImportError,
    store::{Queue, Release, Tally, Version},
};

pub async fn deploy(
    State(api): State<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    body: Body,
) -> Result<Json<Switch>> {
    let limit = tenant.config.max_component;
    let too_large = || ImportError::limit("the component", "max-component", limit);
    let _turn = tenant.uploads.acquire().await;
    let encoded = limit.as_u64() / 3 * 4 + views::Upload::MAX_MANIFEST as u64;
    let body = read_body(body, encoded, too_large).await?;
    let unpack = move || {
        let views::Upload { manifest, component, canary } =
            serde_json::from_slice(&body).map_err(ApiError::invalid)?;
        let bytes = BASE64_STANDARD
            .decode(component)
            .map_err(|e| ApiError::invalid(e).about("component"))?;
        Result::Ok((manifest, Wasm::new(bytes), canary))
    };
    let (manifest, wasm, canary) = spawn_blocking(unpack).await.map_err(ApiError::invalid)??;
    let name = queue.name().clone();
    let manifest = match manifest {
        Some(manifest) => Manifest { name, component: None, ..manifest },
        None => (queue.release().await?.1.active())
            .map_or_else(|| Manifest::named(name), |active| active.manifest.clone()),
    };
    Ok(Json(api.deployer.deploy(&tenant, manifest, wasm, canary).await?))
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
    let mut handlers = Vec::new();
    for name in tenant.store.catalog().await?.keys() {
        let queue = tenant.store.queue(name);
        let (_, release) = queue.release().await?;
        if let Some(version) = release.active() {
            handlers.push(view(&queue, &release, version).await?);
        }
    }
    Ok(Json(views::Handlers { handlers }))
}

pub async fn versions(target: InQueue) -> Result<Json<views::Versions>> {
    let queue = target.existing().await?;
    let (_, release) = queue.release().await?;
    let versions = release.versions.iter().rev().map(|version| view(&queue, &release, version));
    Ok(Json(views::Versions { versions: try_join_all(versions).await? }))
}

async fn view(queue: &Queue, release: &Release, version: &Version) -> Result<views::Version> {
    let Tally { done, failed, micros } = queue.tally(version.number).await?;
    let canary = release.canary.as_ref().filter(|canary| canary.version == version.number);
    Ok(views::Version {
        name: version.manifest.name.clone(),
        version: version.number,
        active: release.active == Some(version.number),
        previous: release.earlier.last() == Some(&version.number),
        canary: canary.map(|canary| canary.percent),
        withdrawn: version.withdrawn.clone(),
        done,
        failed,
        mean_ms: (done > 0).then(|| micros as f64 / done as f64 / 1000.0),
        digest: version.digest.clone(),
        size: version.size,
        deployed_at: version.deployed_at,
        manifest: version.manifest.clone(),
    })
}
