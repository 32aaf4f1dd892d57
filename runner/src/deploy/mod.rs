//! Checks, stores and activates handlers' versions.

mod admission;
mod cache;
mod canary;
mod compiler;
mod edits;
mod installation;
mod readers;

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, bail, ensure};
use redis::RedisError;
use tokio_util::sync::CancellationToken;

pub use cache::Cache;
pub use canary::{Share, check_canary};
pub use compiler::{Compile, Wasm};
use edits::Edits;
use installation::Installation;

use crate::{
    config::{Manifest, Source},
    model::Name,
    store::{self, Components, Deployment, Fleet, Queue, Setting, SourceState},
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
    fn check(self, deployment: &mut Deployment) -> anyhow::Result<&mut Deployment> {
        if let (Some(0), Some(active)) = (self.active, deployment.active) {
            bail!("version {active} is already active under this name, so nothing was done");
        }
        let canary = deployment.canary.as_ref().map(|canary| canary.version);
        let holds = |expected: Option<u32>, found: Option<u32>| {
            expected.is_none_or(|it| it == found.unwrap_or(0))
        };
        ensure!(
            holds(self.active, deployment.active) && holds(self.canary, canary),
            "its versions have changed meanwhile, so nothing was done"
        );
        Ok(deployment)
    }
}

/// A request to deploy a component.
pub struct DeployRequest {
    /// With `None`, the manifest of the last active version is kept.
    pub manifest: Option<Manifest>,
    pub wasm: Wasm,
    /// Deploys the version as a canary that gets this percentage of the attempts.
    pub canary: Option<u8>,
    pub expected: Expected,
    /// The admin may deploy even to a full Redis.
    pub by_admin: bool,
}

impl DeployRequest {
    /// Checks the request against the handler's deployment, and returns the manifest to deploy.
    fn check(&self, name: &Name, deployment: &mut Deployment) -> anyhow::Result<Manifest> {
        self.expected.check(deployment)?;
        if let Some(percent) = self.canary {
            ensure!((1..=100).contains(&percent), "a canary's share is 1 to 100 percent");
            ensure!(deployment.active.is_some(), "a canary needs an active version beside it");
        }
        let kept = deployment.last_active().map(|version| &version.manifest);
        let Some(manifest) = self.manifest.as_ref().or(kept) else {
            return Ok(Manifest::named(name.clone()));
        };
        let other = &manifest.name;
        ensure!(
            other == name,
            "the manifest is that of the handler {other}: deploy it as {other}, or change its `name`"
        );
        Ok(Manifest { component: None, ..manifest.clone() })
    }
}

pub struct Deployer {
    components: Arc<Components>,
    cache: Arc<Cache>,
    fleet: Arc<Fleet>,
}

impl Deployer {
    pub fn new(components: Arc<Components>, cache: Arc<Cache>, fleet: Arc<Fleet>) -> Self {
        Self { components, cache, fleet }
    }

    /// Deploys a version. The component is compiled and stored before the switch, so a failure at any
    /// step leaves the active version as it was. So does dropping this future before the switch.
    pub async fn deploy(
        &self,
        tenant: &Tenant,
        queue: Queue,
        request: DeployRequest,
    ) -> Result<Switch> {
        // The cheap checks come first, so that no one waits for a compilation only to be refused.
        let (name, (_, mut deployment)) = (queue.name(), store::deployment::read(&queue).await?);
        let manifest = request.check(name, &mut deployment).with_context(|| name.clone())?;
        admission::check(tenant, &manifest, &request.wasm).await?;
        readers::check(&queue, &deployment, &manifest).await?;
        let handler = self.cache.compile(tenant, &request.wasm).await?;
        admission::check_layout(&self.fleet, &manifest, &handler).await?;

        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let installation = Installation {
            components: self.components.clone(),
            usage: format!("{}/{name}/{:016x}", tenant.name, rand::random::<u64>()),
            max_versions: tenant.config.max_versions,
            queue,
            request,
            abandoned,
        };
        tokio::spawn(installation.run()).await.map_err(anyhow::Error::from)?
    }

    pub async fn promote(&self, queue: &Queue, expected: Expected) -> Result<Switch> {
        Ok(change(queue, |deployment| expected.check(deployment)?.promote()).await?.0)
    }

    pub async fn rollback(&self, queue: &Queue, expected: Expected) -> Result<Switch> {
        Ok(change(queue, |deployment| expected.check(deployment)?.roll_back()).await?.0)
    }

    /// Sets a setting, or unsets it. A handler can be configured before its first deploy.
    pub async fn configure(
        &self,
        tenant: &Tenant,
        queue: &Queue,
        key: &str,
        setting: Option<Setting>,
    ) -> Result<()> {
        admission::check_max_handlers(tenant, &tenant.store.catalog().await?, queue.name())?;
        change(queue, |deployment| deployment.configure(key, setting.clone())).await.map(drop)
    }

    /// Stops serving the queue. Its jobs and the handler's versions are kept.
    pub async fn undeploy(&self, queue: &Queue) -> Result<Switch> {
        Ok(change(queue, Deployment::deactivate).await?.0)
    }
}

/// Applies `edit` to the deployment with compare-and-swap, and retries if another change got in
/// between.
async fn change<T>(
    queue: &Queue,
    edit: impl Fn(&mut Deployment) -> anyhow::Result<T>,
) -> Result<(Switch, T)> {
    loop {
        let (revision, before) = store::deployment::read(queue).await?;
        let mut after = before.clone();
        let output = edit(&mut after).map_err(|error| error.context(queue.name().clone()))?;
        let checked_against = match after.active() {
            Some(active) => readers::check(queue, &before, &active.manifest).await?,
            None => None,
        };
        // A newly active schedule starts from now. Its old cursor would make it run a missed tick.
        for source in after.sources().iter().filter(|source| !before.sources().contains(source)) {
            if let Source::Cron(_) = source {
                SourceState::new(queue, source).forget_cursor().await?;
            }
        }
        if after == before
            || store::deployment::publish(queue, &revision, &after, checked_against.as_ref())
                .await?
        {
            // Delete the state of removed sources. An undeployed handler keeps its timers, in case
            // it returns.
            let known = before.versions.iter().flat_map(|version| version.manifest.sources.iter());
            let gone =
                known.filter(|source| after.active.is_some() && !after.sources().contains(source));
            for source in gone.collect::<HashSet<_>>() {
                SourceState::new(queue, source).forget().await?;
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
