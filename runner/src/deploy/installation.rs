//! The last steps of a deploy: store the component, switch to it, and delete the versions no longer
//! kept.

use std::sync::Arc;

use anyhow::ensure;
use tokio_util::sync::CancellationToken;

use super::{DeployError, DeployRequest, Edits, Result, Switch, change};
use crate::store::{self, Canary, Components, Deployment, Queue, Version};

/// Runs as a task of its own, so that a client's disconnect cannot leave an unused component in Redis.
pub(super) struct Installation {
    pub components: Arc<Components>,
    pub queue: Queue,
    pub request: DeployRequest,
    /// The unique name under which the new version is recorded as a user of its component.
    pub usage: String,
    pub max_versions: usize,
    /// Cancelled when the client disconnects.
    pub abandoned: CancellationToken,
}

impl Installation {
    pub async fn run(self) -> Result<Switch> {
        let Self {
            components, queue, request: DeployRequest { wasm, by_admin, .. }, usage, ..
        } = &self;
        components.add_use(&wasm.digest, usage, &wasm.bytes, *by_admin).await?;
        let switched = self.switch().await;
        // After a Redis error the switch may still have happened, so only a refusal removes the use.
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

    /// Adds the version to the deployment. Also returns the versions that are no longer needed.
    async fn switch(&self) -> Result<(Switch, Vec<Version>)> {
        let Self { queue, request, .. } = self;
        let active = store::deployment::read(queue).await?.1.active;
        let canary = match request.canary.zip(active) {
            Some((percent, active)) => Some(Canary {
                unknown: Default::default(),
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
