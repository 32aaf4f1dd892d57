//! Allows only one handler to read a list, sorted set or table, unless the source is `shared`.
//!
//! Each item reaches only one reader, so a second reader takes a part of the first one's jobs.

use anyhow::anyhow;

use super::Result;
use crate::{
    config::{Manifest, Source},
    store::{self, Deployment, Deployments, Queue},
};

/// Refuses a manifest that would begin to read another handler's source. `current` is the
/// deployment of the manifest's own handler. Returns the deployments that were consulted, if any,
/// so that publishing can check that they have not changed.
pub(super) async fn check(
    queue: &Queue,
    current: &Deployment,
    manifest: &Manifest,
) -> Result<Option<Deployments>> {
    let reads = |deployment: &Deployment, source: &Source| {
        deployment.sources().iter().any(|read| read.competes_with(source))
    };
    let new = Vec::from_iter(manifest.sources.exclusive().filter(|it| !reads(current, it)));
    if new.is_empty() {
        return Ok(None);
    }
    let deployments = store::deployment::read_all(queue.store()).await?;
    for (other, (_, deployment)) in deployments.iter().filter(|(name, _)| *name != queue.name()) {
        if let Some(source) = new.iter().find(|source| reads(deployment, source)) {
            let (name, kind, place) = (queue.name(), source.kind(), source.place());
            return Err(anyhow!(
                "the handler {other} already reads the {kind} source {place:?}, and each item \
                 would reach only one of the two: undeploy {other}, or deploy {name} with \
                 `shared = true` on that source"
            )
            .into());
        }
    }
    Ok(Some(deployments))
}
