//! The last steps of a deploy: store the component, switch to it, and release what is left over.

use std::sync::Arc;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;

use super::{DeployError, Deployment, History, Result, Switch, change};
use crate::store::{Canary, Components, Queue, Release, Version};

/// It runs as a task of its own, so that a client who leaves strands no component in Redis.
pub(super) struct Installation {
    pub components: Arc<Components>,
    pub queue: Queue,
    pub deployment: Deployment,
    /// Names the new version among the component's users.
    pub usage: String,
    pub max_versions: usize,
    /// Cancelled when the client has left.
    pub abandoned: CancellationToken,
}

impl Installation {
    pub async fn run(self) -> Result<Switch> {
        let Self {
            components, queue, deployment: Deployment { wasm, by_admin, .. }, usage, ..
        } = &self;
        components.retain(&wasm.digest, usage, &wasm.bytes, *by_admin).await?;
        let switched = self.switch().await;
        // After an error of Redis the switch may still have happened, so the use stays recorded.
        if let Err(DeployError::Refused(_)) = switched {
            components.release(&wasm.digest, usage).await?;
        }
        let (switch, unused) = switched?;
        for version in unused {
            components.release(&version.digest, &version.usage).await?;
            queue.forget_tally(version.number).await?;
        }
        Ok(switch)
    }

    /// Also gives the versions that are no longer needed.
    async fn switch(&self) -> Result<(Switch, Vec<Version>)> {
        let Self { queue, deployment, .. } = self;
        let active = queue.release().await?.1.active;
        let canary = match deployment.canary.zip(active) {
            Some((percent, active)) => {
                Some(Canary { version: 0, percent, baseline: queue.tally(active).await? })
            }
            None => None,
        };
        let add = |release: &mut Release| {
            ensure!(!self.abandoned.is_cancelled(), "the request was abandoned");
            let manifest = deployment.check(queue.name(), release)?;
            ensure!(
                canary.is_none() || release.active == active,
                "its active version has changed meanwhile, so nothing was done"
            );
            let version = Version {
                number: 0,
                digest: deployment.wasm.digest.clone(),
                size: deployment.wasm.bytes.len(),
                usage: self.usage.clone(),
                deployed_at: jiff::Timestamp::now(),
                manifest,
                withdrawn: None,
                unknown: Default::default(),
            };
            Ok(release.add(version, canary.clone(), self.max_versions))
        };
        change(queue, add).await
    }
}
