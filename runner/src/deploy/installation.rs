//! The last steps of a deploy: store the component, switch to it, and release what is left over.

use std::sync::Arc;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;

use super::{DeployError, DeployRequest, Edits, Result, Switch, change};
use crate::store::{self, Canary, Components, Deployment, Queue, Version};

/// It runs as a task of its own, so that a client who leaves strands no component in Redis.
pub(super) struct Installation {
    pub components: Arc<Components>,
    pub queue: Queue,
    pub request: DeployRequest,
    /// Names the new version among the component's users.
    pub usage: String,
    pub max_versions: usize,
    /// Cancelled when the client has left.
    pub abandoned: CancellationToken,
}

impl Installation {
    pub async fn run(self) -> Result<Switch> {
        let Self {
            components, queue, request: DeployRequest { wasm, by_admin, .. }, usage, ..
        } = &self;
        components.add_use(&wasm.digest, usage, &wasm.bytes, *by_admin).await?;
        let switched = self.switch().await;
        // After an error of Redis the switch may still have happened, so the use stays recorded.
        if let Err(DeployError::Refused(_)) = switched {
            components.remove_use(&wasm.digest, usage).await?;
        }
        let (switch, unused) = switched?;
        for version in unused {
            components.remove_use(&version.digest, &version.usage).await?;
            store::version_stats::delete(queue, version.number).await?;
        }
        Ok(switch)
    }

    /// Also gives the versions that are no longer needed.
    async fn switch(&self) -> Result<(Switch, Vec<Version>)> {
        let Self { queue, request, .. } = self;
        let active = store::deployment::read(queue).await?.1.active;
        let canary = match request.canary.zip(active) {
            Some((percent, active)) => Some(Canary {
                version: 0,
                percent,
                baseline: store::version_stats::read(queue, active).await?,
            }),
            None => None,
        };
        let add = |deployment: &mut Deployment| {
            ensure!(!self.abandoned.is_cancelled(), "the request was abandoned");
            let manifest = request.check(queue.name(), deployment)?;
            ensure!(
                canary.is_none() || deployment.active == active,
                "its active version has changed meanwhile, so nothing was done"
            );
            let version = Version {
                number: 0,
                digest: request.wasm.digest.clone(),
                size: request.wasm.bytes.len(),
                usage: self.usage.clone(),
                deployed_at: jiff::Timestamp::now(),
                manifest,
                withdrawn: None,
                unknown: Default::default(),
            };
            Ok(deployment.add(version, canary.clone(), self.max_versions))
        };
        change(queue, add).await
    }
}
