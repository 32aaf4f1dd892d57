//! Checks, stores and activates handlers' versions.

mod admission;
mod cache;
mod canary;
mod compiler;
mod history;

use std::{collections::HashSet, sync::Arc};

use anyhow::{anyhow, ensure};
use redis::RedisError;

pub use cache::Cache;
pub use canary::{Share, judge_canary};
pub use compiler::{Compile, Wasm};
use history::History;

use crate::{
    config::Manifest,
    model::Name,
    store::{Canary, Components, Queue, Release, Setting, Version},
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
#[derive(Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Switch {
    pub name: Name,
    /// The version that is active now.
    pub version: Option<u32>,
    /// The one that was active before.
    pub previous: Option<u32>,
    /// The canary, if there is one now.
    pub canary: Option<Share>,
    pub changed: bool,
}

/// The versions that a change is meant for, with 0 for none. A canary can withdraw itself at any
/// moment, and a rollback that was meant for it would then undo the active version.
#[derive(Clone, Copy, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    /// Do nothing unless this version is active. 0 means none.
    active: Option<u32>,
    /// Do nothing unless this version is the canary. 0 means none.
    canary: Option<u32>,
}

impl Expected {
    fn check(self, release: &mut Release) -> anyhow::Result<&mut Release> {
        let canary = release.canary.as_ref().map(|canary| canary.version);
        let holds = |expected: Option<u32>, found: Option<u32>| {
            expected.is_none_or(|it| it == found.unwrap_or(0))
        };
        ensure!(
            holds(self.active, release.active) && holds(self.canary, canary),
            "its versions have changed meanwhile, so nothing was done"
        );
        Ok(release)
    }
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
    pub async fn deploy(
        &self,
        tenant: &Tenant,
        manifest: Manifest,
        wasm: Wasm,
        canary: Option<u8>,
    ) -> Result<Switch> {
        admission::check(tenant, &manifest, &wasm).await?;
        let queue = tenant.store.queue(&manifest.name);
        let active = queue.release().await?.1.active;
        match canary {
            Some(0 | 101..) => return Err(anyhow!("a canary's share is 1 to 100 percent").into()),
            Some(_) if active.is_none() => {
                return Err(anyhow!("a canary needs an active version beside it").into());
            }
            _ => {}
        }
        let _loaded = self.cache.compile(tenant, &wasm).await?;

        // If publishing fails it may still have happened, so the use stays recorded.
        let usage = format!("{}/{}/{:016x}", tenant.name, manifest.name, rand::random::<u64>());
        self.components.retain(&wasm.digest, &usage, &wasm.bytes, false).await?;
        let version = Version {
            number: 0,
            digest: wasm.digest,
            size: wasm.bytes.len(),
            usage,
            deployed_at: jiff::Timestamp::now(),
            manifest,
            withdrawn: None,
            unknown: Default::default(),
        };
        let canary = match (canary, active) {
            (Some(percent), Some(active)) => {
                Some(Canary { version: 0, percent, baseline: queue.tally(active).await? })
            }
            _ => None,
        };
        let keep = tenant.config.max_versions;
        let add = |release: &mut Release| Ok(release.add(version.clone(), canary.clone(), keep));
        let (switch, unused) = change(&queue, add).await?;
        for version in unused {
            self.components.release(&version.digest, &version.usage).await?;
            queue.forget_tally(version.number).await?;
        }
        Ok(switch)
    }

    pub async fn promote(&self, queue: &Queue, expected: Expected) -> Result<Switch> {
        Ok(change(queue, |release| expected.check(release)?.promote()).await?.0)
    }

    pub async fn rollback(&self, queue: &Queue, expected: Expected) -> Result<Switch> {
        Ok(change(queue, |release| expected.check(release)?.roll_back()).await?.0)
    }

    /// Sets a setting, or unsets it. A handler can be configured before its first deploy.
    pub async fn configure(
        &self,
        tenant: &Tenant,
        queue: &Queue,
        key: &str,
        setting: Option<Setting>,
    ) -> Result<()> {
        admission::check_room(tenant, &tenant.store.catalog().await?, queue.name())?;
        change(queue, |release| release.configure(key, setting.clone())).await.map(drop)
    }

    /// The queue's jobs and the handler's versions stay.
    pub async fn undeploy(&self, queue: &Queue) -> Result<Switch> {
        Ok(change(queue, Release::deactivate).await?.0)
    }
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
            // An undeployed handler's sources keep their timers, for its return.
            let known = before.versions.iter().flat_map(|version| &version.manifest.sources);
            let gone =
                known.filter(|source| after.active.is_some() && !after.sources().contains(source));
            for source in gone.collect::<HashSet<_>>() {
                queue.source(source).forget().await?;
            }
            let name = queue.name().clone();
            let canary = Share::of(&after);
            let changed = after != before;
            return Ok((
                Switch { name, version: after.active, previous: before.active, canary, changed },
                output,
            ));
        }
    }
}
