//! Checks, stores and activates handlers' versions.

mod cache;
mod compiler;
mod history;

use std::sync::Arc;

use anyhow::anyhow;
use redis::RedisError;

pub use cache::Cache;
pub use compiler::{Compile, Wasm};
use history::History;

use crate::{
    config::Manifest,
    model::{ImportError, Name},
    store::{Components, Feed, Queue, Release, Version},
    tenant::Tenant,
};

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    /// The request is at fault, and nothing has changed.
    #[error("{0:#}")]
    Refused(#[from] anyhow::Error),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

type Result<T> = std::result::Result<T, DeployError>;

/// What a deploy, rollback or undeploy did.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Switch {
    pub name: Name,
    /// The version that is active now.
    pub version: Option<u32>,
    /// The one that was active before.
    pub previous: Option<u32>,
}

pub struct Deployer {
    components: Arc<Components>,
    cache: Arc<Cache>,
}

impl Deployer {
    pub fn new(components: Arc<Components>, cache: Arc<Cache>) -> Self {
        Self { components, cache }
    }

    /// The component is compiled and stored before the pointer moves, so a failure at any step
    /// leaves the active version as it was.
    pub async fn deploy(&self, tenant: &Tenant, manifest: Manifest, wasm: Wasm) -> Result<Switch> {
        check(tenant, &manifest, &wasm)?;
        let _loaded = self.cache.compile(tenant, &wasm).await?;

        let queue = tenant.store.queue(&manifest.name);
        let usage = format!("{}/{}/{:016x}", tenant.name, manifest.name, rand::random::<u64>());
        self.components.retain(&wasm.digest, &usage, &wasm.bytes).await?;
        let version = Version {
            number: 0,
            digest: wasm.digest,
            size: wasm.bytes.len(),
            usage,
            deployed_at: jiff::Timestamp::now(),
            manifest,
        };
        let keep = tenant.config.max_versions;
        let (switch, unused) =
            change(&queue, |release| Ok(release.add(version.clone(), keep))).await?;
        for version in unused {
            self.components.release(&version.digest, &version.usage).await?;
        }
        Ok(switch)
    }

    pub async fn rollback(&self, queue: &Queue) -> Result<Switch> {
        Ok(change(queue, Release::roll_back).await?.0)
    }

    /// The queue's jobs and the handler's versions stay.
    pub async fn undeploy(&self, queue: &Queue) -> Result<Switch> {
        Ok(change(queue, Release::deactivate).await?.0)
    }
}

fn check(tenant: &Tenant, manifest: &Manifest, wasm: &Wasm) -> anyhow::Result<()> {
    let limit = tenant.config.max_component;
    if wasm.bytes.len() as u64 > limit.as_u64() {
        return Err(ImportError::limit("the component", "max-component", limit).into());
    }
    manifest.check(&tenant.config)?;
    for source in &manifest.sources {
        Feed::new(source, &tenant.keys())
            .map_err(|error| anyhow!("a source is refused: {error}"))?;
    }
    Ok(())
}

/// Edits the release, and starts again if another change got in between.
async fn change<T>(
    queue: &Queue,
    edit: impl Fn(&mut Release) -> anyhow::Result<T>,
) -> Result<(Switch, T)> {
    loop {
        let (revision, before) = queue.release().await?;
        let mut after = before.clone();
        let output = edit(&mut after).map_err(|error| error.context(queue.name().clone()))?;
        if after == before || queue.publish(&revision, &after).await? {
            let name = queue.name().clone();
            return Ok((Switch { name, version: after.active, previous: before.active }, output));
        }
    }
}
