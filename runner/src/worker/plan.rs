//! A queue's release, made ready to run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{RedisError, RedisResult};

use super::{Context, settings::Settings};
use crate::{
    config::Manifest,
    model::{KeySpace, Nonce, RetryPolicy},
    sandbox::Handler,
    store::{Claim, Feed, Release, Revision, Version},
};

/// How long until a version that did not load is tried again.
const RETRY_LOAD: Duration = Duration::from_secs(15);

/// An attempt keeps the plan that it was claimed under, so it finishes on the version it began with.
pub(super) struct Plan {
    revision: Revision,
    pub release: Release,
    /// The queue holds the host's own jobs, and has no release.
    pub is_imports: bool,
    /// Missing if the handler is undeployed, or does not load on this runner.
    pub active: Option<Loaded>,
    pub feeds: Vec<Feed>,
    keys: Arc<KeySpace>,
    made: Instant,
}

pub(super) struct Loaded {
    pub version: Version,
    pub handler: Arc<Handler>,
    pub settings: Settings,
}

impl Plan {
    /// Compiles the active version if need be. That is done before claiming, never under a lease.
    pub async fn load(context: &Context) -> RedisResult<Self> {
        let (revision, release) = context.queue.release().await?;
        let (keys, made) = (context.tenant.keys(), Instant::now());
        let is_imports = context.queue.name().is_imports();
        let mut plan =
            Self { revision, release, is_imports, active: None, feeds: Vec::new(), keys, made };
        let Some(version) = plan.release.active().cloned() else { return Ok(plan) };

        let (tenant, queue) = (&context.tenant.name, context.queue.name());
        for source in &version.manifest.sources {
            match Feed::new(source, &plan.keys) {
                Ok(feed) => plan.feeds.extend(feed),
                Err(error) => tracing::error!(%tenant, %queue, %error, "a source is left out"),
            }
        }
        let number = version.number;
        match context.worker.cache.load(&context.tenant, &version.digest).await {
            Ok(handler) => {
                tracing::info!(%tenant, %queue, version = number, "serving");
                let settings = Settings::new(&plan.release, &version);
                plan.active = Some(Loaded { version, handler, settings });
            }
            Err(error) => {
                let error = format!("{:#}", error.downcast::<RedisError>().map_or_else(Ok, Err)?);
                tracing::error!(%tenant, %queue, version = number, error, "cannot load the handler");
            }
        }
        Ok(plan)
    }

    /// How long it may be used even if the release stays the same.
    pub fn time_left(&self, context: &Context) -> Option<Duration> {
        if !Arc::ptr_eq(&self.keys, &context.tenant.keys()) {
            return Some(Duration::ZERO);
        }
        let failed = self.active.is_none() && self.release.active.is_some();
        failed.then(|| RETRY_LOAD.saturating_sub(self.made.elapsed()))
    }

    pub fn claim(&self, token: Nonce, room: usize, lease: Duration) -> Claim<'_> {
        let version = self.active.as_ref().map(|active| &active.version);
        let manifest = version.map(|version| &version.manifest);
        Claim {
            revision: &self.revision,
            token,
            room,
            lease,
            version: version.map(|version| version.number).or(self.is_imports.then_some(1)),
            concurrency: manifest.and_then(|manifest| manifest.concurrency).map(Into::into),
            interval: manifest.and_then(|manifest| manifest.rate).map(|rate| rate.interval()),
            feeds: &self.feeds,
        }
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        match self.release.active().or(self.release.versions.last()) {
            Some(version) => version.manifest.retry_policy(),
            None => Manifest::DEFAULT_RETRIES,
        }
    }
}
