use std::sync::Arc;

use axum::{Json, body::Body, extract::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::task::spawn_blocking;

use super::{
    Api,
    access::{InQueue, InTenant},
    error::{ApiError, Result},
    read_body, views,
};
use crate::{
    config::Manifest,
    deploy::{Switch, Wasm},
    model::ImportError,
    store::{Release, Version},
};

const MANIFEST_ROOM: u64 = 1 << 20;

pub async fn deploy(
    State(api): State<Arc<Api>>,
    InQueue(tenant, queue): InQueue,
    body: Body,
) -> Result<Json<Switch>> {
    let limit = tenant.config.max_component;
    let too_large = || ImportError::limit("the component", "max-component", limit);
    let body = read_body(body, limit.as_u64() / 3 * 4 + MANIFEST_ROOM, too_large).await?;
    let (mut manifest, wasm) =
        spawn_blocking(move || unpack(&body)).await.map_err(ApiError::invalid)??;
    manifest.name = queue.name().clone();
    manifest.component = None;
    Ok(Json(api.deployer.deploy(&tenant, manifest, wasm).await?))
}

fn unpack(body: &[u8]) -> Result<(Manifest, Wasm)> {
    let views::Upload { manifest, component } =
        serde_json::from_slice(body).map_err(ApiError::invalid)?;
    let bytes =
        BASE64_STANDARD.decode(component).map_err(|e| ApiError::invalid(e).about("component"))?;
    Ok((manifest, Wasm::new(bytes)))
}

pub async fn rollback(State(api): State<Arc<Api>>, target: InQueue) -> Result<Json<Switch>> {
    Ok(Json(api.deployer.rollback(&target.existing().await?).await?))
}

pub async fn undeploy(State(api): State<Arc<Api>>, target: InQueue) -> Result<Json<Switch>> {
    Ok(Json(api.deployer.undeploy(&target.existing().await?).await?))
}

pub async fn list(InTenant(tenant): InTenant) -> Result<Json<views::Handlers>> {
    let mut handlers = Vec::new();
    for name in tenant.store.catalog().await?.keys() {
        let (_, release) = tenant.store.queue(name).release().await?;
        handlers.extend(release.active().map(|version| view(&release, version)));
    }
    Ok(Json(views::Handlers { handlers }))
}

pub async fn versions(target: InQueue) -> Result<Json<views::Versions>> {
    let (_, release) = target.existing().await?.release().await?;
    let versions = release.versions.iter().rev().map(|version| view(&release, version)).collect();
    Ok(Json(views::Versions { versions }))
}

fn view(release: &Release, version: &Version) -> views::Version {
    views::Version {
        name: version.manifest.name.clone(),
        version: version.number,
        active: release.active == Some(version.number),
        digest: version.digest.clone(),
        size: version.size,
        deployed_at: version.deployed_at,
        manifest: version.manifest.clone(),
    }
}
